//! Where we depart from ureq's way of opening a connection.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};
use ureq::{Error, Proxy, ProxyProtocol};

/// Shared, because it keeps the trusted certificates once it has read them.
#[derive(Clone, Debug)]
pub struct SharedConnector {
    inner: Arc<DefaultConnector>,
    /// It names no proxy.
    config: Config,
}

impl SharedConnector {
    pub fn new(config: Config) -> Self {
        Self {
            inner: Arc::default(),
            config,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }
}

impl Connector for SharedConnector {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        asked: &ConnectionDetails,
        chained: Option<()>,
    ) -> Result<Option<Self::Out>, Error> {
        let mut details = ConnectionDetails {
            // No request changes the TLS settings, so they may be cached.
            request_level: false,
            addrs: asked.addrs.clone(),
            current_time: Arc::clone(&asked.current_time),
            run_connector: Arc::clone(&asked.run_connector),
            register_shutdown: Arc::clone(&asked.register_shutdown),
            ..*asked
        };
        let speaks_http =
            |proxy: &&Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        let proxy = match asked.config.proxy().filter(speaks_http) {
            Some(proxy) if !asked.needs_tls() => proxy,
            _ => return self.inner.connect(&details, chained),
        };
        (details.uri, details.config) = (proxy.uri(), &self.config);
        details.addrs = asked
            .resolver
            .resolve(proxy.uri(), &self.config, asked.timeout)?;
        let connected = self.inner.connect(&details, chained)?;
        Ok(connected.map(|to_proxy| Forwarded::new(to_proxy, proxy, asked.uri).boxed()))
    }
}

/// Plain HTTP through a proxy. As curl does, it names the whole URL in each request. ureq would ask
/// for a tunnel, which most proxies allow only to port 443.
#[derive(Debug)]
struct Forwarded {
    to_proxy: Box<dyn Transport>,
    origin: String,
    /// The header with the proxy's password, or nothing.
    authorization: String,
    is_between_requests: bool,
}

impl Forwarded {
    fn new(to_proxy: Box<dyn Transport>, proxy: &Proxy, server: &Uri) -> Self {
        let authorization = proxy.username().map(|user| {
            let pair = format!("{user}:{}", proxy.password().unwrap_or_default());
            format!(
                "\r\nproxy-authorization: Basic {}",
                BASE64_STANDARD.encode(pair)
            )
        });
        let authority = server.authority().map_or("", |it| it.as_str());
        Self {
            to_proxy,
            origin: format!("http://{authority}"),
            authorization: authorization.unwrap_or_default(),
            is_between_requests: true,
        }
    }

    /// The start of a request, with its first line rewritten.
    fn rewrite(&mut self, amount: usize) -> Option<Vec<u8>> {
        let rest = self.to_proxy.buffers().output()[..amount].strip_prefix(b"POST ")?;
        let (line, headers) = rest.split_at(rest.iter().position(|byte| *byte == b'\r')?);
        let [origin, authorization] = [&self.origin, &self.authorization].map(String::as_bytes);
        Some([b"POST ", origin, line, authorization, headers].concat())
    }
}

impl Transport for Forwarded {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.to_proxy.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if std::mem::take(&mut self.is_between_requests)
            && let Some(rewritten) = self.rewrite(amount)
        {
            for piece in rewritten.chunks(self.buffers().output().len()) {
                self.buffers().output()[..piece.len()].copy_from_slice(piece);
                self.to_proxy.transmit_output(piece.len(), timeout)?;
            }
            return Ok(());
        }
        self.to_proxy.transmit_output(amount, timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.is_between_requests = true;
        self.to_proxy.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.to_proxy.is_open()
    }
}

/// To time a lookup, ureq starts a thread, and panics if it cannot. The system's resolver has
/// timeouts of its own, and the request's thread can be abandoned anyway.
#[derive(Debug, Default)]
pub struct SameThreadResolver(DefaultResolver);

impl Resolver for SameThreadResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        self.0.resolve(uri, config, NextTimeout::default())
    }
}
