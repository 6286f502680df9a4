//! One POST to a model server. Connections are reused across the whole process.

use std::io::Read;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ureq::config::Config;
use ureq::http::{HeaderMap, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};
use ureq::{Agent, Proxy};

use super::endpoint::Endpoint;
use crate::effects::http::{HttpReply, TransportFault};
use crate::env::variable;
use crate::failure::Failure;
use crate::journal::millis_between;

const MAX_REPLY_BYTES: u64 = 64 << 20;
const MAX_ATTEMPT: Duration = Duration::from_secs(600);
const MAX_CONNECT: Duration = Duration::from_secs(30);

static HTTP: LazyLock<Result<Client, String>> = LazyLock::new(|| Client::new("http"));
static HTTPS: LazyLock<Result<Client, String>> = LazyLock::new(|| Client::new("https"));

pub type PostResult = Result<Result<HttpReply, TransportFault>, Failure>;

/// ureq can only shut down all of an agent's connections at once, so each request in flight has
/// an agent to itself.
struct Client {
    config: Config,
    connector: SharedConnector,
    idle: Mutex<Vec<Agent>>,
}

/// Shared, because it keeps the trusted certificates once it has read them.
#[derive(Clone, Debug, Default)]
struct SharedConnector(Arc<DefaultConnector>);

impl Connector for SharedConnector {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        chained: Option<()>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        self.0.connect(details, chained)
    }
}

/// To time a lookup, ureq starts a thread, and panics if it cannot. The system's resolver has
/// timeouts of its own, and the request's thread can be abandoned anyway.
#[derive(Debug, Default)]
struct SameThreadResolver(DefaultResolver);

impl Resolver for SameThreadResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        self.0.resolve(uri, config, NextTimeout::default())
    }
}

impl Client {
    fn new(scheme: &str) -> Result<Self, String> {
        Ok(Self {
            config: config(scheme)?,
            connector: SharedConnector::default(),
            idle: Mutex::default(),
        })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Agent>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_agent(&self) -> Agent {
        let idle = self.idle().pop();
        idle.unwrap_or_else(|| {
            Agent::with_parts(
                self.config.clone(),
                self.connector.clone(),
                SameThreadResolver::default(),
            )
        })
    }
}

/// Dropping it closes the socket, which tells the server to stop generating.
pub struct Connection {
    client: &'static Client,
    agent: Option<Agent>,
}

impl Connection {
    pub fn keep_for_reuse(mut self) {
        self.client.idle().extend(self.agent.take());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(agent) = self.agent.take() {
            agent.shutdown();
        }
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; its successor adds a long C build"
)]
fn config(scheme: &str) -> Result<Config, String> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy(scheme)?)
        .http_status_as_error(false)
        // A redirect would carry the key and the conversation to a host that nobody granted.
        .max_redirects(0)
        .timeout_connect(Some(MAX_CONNECT))
        .timeout_global(Some(MAX_ATTEMPT))
        .user_agent(concat!("nexus/", env!("CARGO_PKG_VERSION")));
    Ok(config.build())
}

/// ureq's own lookup would send plain HTTP through `HTTPS_PROXY`, and the reverse.
fn proxy(scheme: &str) -> Result<Option<Proxy>, String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let Some(url) = either_case(&format!("{scheme}_proxy")).or_else(|| either_case("all_proxy"))
    else {
        return Ok(None);
    };
    let build = |plain: Proxy| {
        let mut proxy = Proxy::builder(plain.protocol())
            .host(plain.host())
            .port(plain.port());
        if let Some(username) = plain.username() {
            proxy = proxy
                .username(username)
                .password(plain.password().unwrap_or_default());
        }
        either_case("no_proxy")
            .unwrap_or_default()
            .split(',')
            .fold(proxy, |proxy, host| proxy.no_proxy(host.trim()))
            .build()
    };
    Proxy::new(&url)
        .and_then(build)
        .map(Some)
        .map_err(|_| format!("the {scheme}_proxy or all_proxy variable is not a proxy URL"))
}

pub struct Post {
    client: &'static Client,
    request: Request<String>,
    server: String,
}

pub fn prepare(endpoint: &Endpoint, model: &str, body: String) -> Result<Post, String> {
    let url = endpoint.url(model)?;
    let client = if url.starts_with("https:") {
        &HTTPS
    } else {
        &HTTP
    }
    .as_ref()?;
    let request = endpoint
        .headers()
        .fold(Request::post(url), |request, (name, value)| {
            request.header(name, value)
        });
    let request = request
        .body(body)
        .map_err(|_| "the API key holds a character that a header cannot carry")?;
    Ok(Post {
        client,
        request,
        server: endpoint.server(),
    })
}

impl Post {
    /// The connection, and the blocking call that sends the request over it.
    pub fn into_parts(self) -> (Connection, impl FnOnce() -> PostResult + Send) {
        let Self {
            client,
            request,
            server,
        } = self;
        let agent = client.take_agent();
        let connection = Connection {
            client,
            agent: Some(agent.clone()),
        };
        let send = move || match send(&agent, request) {
            Ok(reply) => Ok(Ok(reply)),
            Err(error) => {
                if let ureq::Error::Io(error) = &error {
                    Failure::check_host(format_args!("cannot connect to {server}"), error)?;
                }
                Ok(Err(fault(&server, &error)))
            }
        };
        (connection, send)
    }
}

fn send(agent: &Agent, request: Request<String>) -> Result<HttpReply, ureq::Error> {
    let (head, body) = agent.run(request)?.into_parts();
    if body
        .content_length()
        .is_some_and(|length| length > MAX_REPLY_BYTES)
    {
        return Err(ureq::Error::BodyExceedsLimit(MAX_REPLY_BYTES));
    }
    let mut bytes = Vec::new();
    body.into_with_config()
        .limit(MAX_REPLY_BYTES)
        .reader()
        .read_to_end(&mut bytes)?;
    Ok(HttpReply {
        status: head.status.as_u16(),
        retry_after_ms: retry_after(&head.headers),
        should_retry: header(&head.headers, "x-should-retry")
            .and_then(|advice| advice.parse().ok()),
        body: String::from_utf8_lossy(&bytes).into_owned(),
    })
}

fn fault(server: &str, error: &ureq::Error) -> TransportFault {
    let is_tls = match error {
        ureq::Error::Io(io) => io
            .get_ref()
            .is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, ureq::Error::Tls(_) | ureq::Error::Rustls(_)),
    };
    let (message, retryable) = match error {
        ureq::Error::BodyExceedsLimit(_) => (
            format!("the reply from {server} is over the limit of 64 MiB"),
            false,
        ),
        _ if is_tls => (
            format!("TLS with {server} failed: {error}; for a private CA, set SSL_CERT_FILE"),
            false,
        ),
        _ => (format!("the connection to {server} failed: {error}"), true),
    };
    TransportFault { message, retryable }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn retry_after(headers: &HeaderMap) -> Option<u64> {
    let number = |name| {
        header(headers, name)?
            .parse::<f64>()
            .ok()
            .filter(|number| *number >= 0.0)
    };
    let date = || {
        let at = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(header(headers, "retry-after")?)
            .ok()?;
        Some(millis_between(jiff::Timestamp::now(), at))
    };
    number("retry-after-ms")
        .or(number("retry-after").map(|seconds| seconds * 1000.0))
        .map(|ms| ms.ceil() as u64)
        .or_else(date)
}
