//! Sends a request. Connections are reused across the whole process.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ureq::config::Config;
use ureq::http::{Request, Uri};
use ureq::tls::TlsConfig;
use ureq::{Agent, AsSendBody};

use super::connector::{SameThreadResolver, SharedConnector};
use super::dialled::{Dial, Dialler};
use super::heard::LastHeard;
use super::incoming::Incoming;
use super::{HttpError, Peer, proxy, roots};
use crate::effects::http::TransportFault;

const MAX_CONNECT: Duration = Duration::from_secs(30);
/// Any run has ended by then, and adding it to the time cannot overflow.
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

static CONNECTOR: LazyLock<SharedConnector> = LazyLock::new(|| SharedConnector::new(config()));
/// ureq can only shut down all of an agent's connections at once, so each request in flight has
/// an agent to itself.
static IDLE: Mutex<Vec<Agent>> = Mutex::new(Vec::new());

fn idle() -> MutexGuard<'static, Vec<Agent>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; its successor adds a long C build"
)]
fn config() -> Config {
    let tls = TlsConfig::builder()
        .root_certs(roots::trusted())
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .http_status_as_error(false)
        // A redirect would carry the key and the conversation to a host that nobody granted.
        .max_redirects(0)
        .timeout_connect(Some(MAX_CONNECT))
        .accept_encoding("gzip")
        .user_agent(concat!("nexus/", env!("CARGO_PKG_VERSION")))
        .build()
}

/// Dropping it closes the client's socket, which tells the server to stop generating.
pub struct Connection(Option<Agent>);

impl Connection {
    pub fn open() -> (Self, Client) {
        let reused = idle().pop();
        let agent = reused.unwrap_or_else(|| {
            let (config, resolver) = (CONNECTOR.config().clone(), SameThreadResolver::default());
            Agent::with_parts(config, CONNECTOR.clone(), resolver)
        });
        (
            Self(Some(agent.clone())),
            Client {
                agent,
                uses_proxies: true,
                last_heard: LastHeard::now(),
            },
        )
    }

    /// For plain HTTP over the streams that `dial` opens. None is reused.
    pub fn through(dial: Dial) -> (Self, Client) {
        let agent = Agent::with_parts(
            CONNECTOR.config().clone(),
            Dialler(dial),
            SameThreadResolver::default(),
        );
        (
            Self(None),
            Client {
                agent,
                uses_proxies: false,
                last_heard: LastHeard::now(),
            },
        )
    }

    pub fn keep_for_reuse(&mut self) {
        idle().extend(self.0.take());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(agent) = self.0.take() {
            agent.shutdown();
        }
    }
}

pub struct Client {
    agent: Agent,
    uses_proxies: bool,
    pub last_heard: LastHeard,
}

impl Client {
    /// Blocks until the reply's head is in.
    pub fn send(
        &self,
        request: Request<impl AsSendBody>,
        idle_timeout: Duration,
    ) -> Result<Incoming, HttpError> {
        let proxy = self
            .uses_proxies
            .then(|| proxy::choose(request.uri()))
            .transpose();
        let proxy = proxy.map_err(TransportFault::permanent)?.flatten();
        let mut name = server_of(request.uri());
        if let Some(proxy) = &proxy {
            name += &format!(" (through the proxy {}:{})", proxy.host(), proxy.port());
        }
        let peer = Peer { name, idle_timeout };
        let limit = Some(idle_timeout.min(MAX_IDLE_TIMEOUT));
        let request = self
            .agent
            .configure_request(request)
            .proxy(proxy)
            .timeout_per_read(limit)
            .timeout_per_write(limit)
            .build();
        match self.agent.run(request) {
            Ok(response) => Ok(Incoming {
                response,
                peer,
                last_heard: self.last_heard.clone(),
            }),
            Err(error) => Err(peer.explain(error)),
        }
    }
}

fn server_of(uri: &Uri) -> String {
    format!("{}:{}", uri.host().unwrap_or_default(), proxy::port_of(uri))
}
