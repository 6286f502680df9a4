//! Looks names up and connects from the host, as the policy allows, and logs what came of it.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nexus_base::lock;
use nexus_record::connections::{Destination, Outcome};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};

use super::log::Log;
use super::policy::{Policy, is_own};
use crate::client::OperatorsProxy;

/// Each takes a thread from a pool that model calls need too.
const MAX_LOOKUPS: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const RELAY_BYTES: usize = 128 << 10;

pub struct Dialer {
    pub policy: watch::Sender<Policy>,
    pub log: Mutex<Log>,
    lookups: Arc<Semaphore>,
}

pub type Refusal = (Destination, Outcome);

/// An open connection.
pub struct Link {
    pub to: Destination,
    pub stream: TcpStream,
    /// The proxy that the stream ends at, if the request must name its whole URL.
    pub web_proxy: Option<OperatorsProxy>,
}

impl Dialer {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy: watch::Sender::new(policy),
            log: Mutex::default(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }

    pub fn note(&self, to: Destination, outcome: Outcome) {
        tracing::debug!("a command {}", outcome.explain(&to));
        lock(&self.log).add(to, outcome, 1);
    }

    /// The host's addresses for a name, with IPv4 first. The policy must have admitted the lookup.
    pub async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        let (turn, name) = (
            Arc::clone(&self.lookups).acquire_owned().await,
            name.to_owned(),
        );
        let found = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (name, 0).to_socket_addrs()
        });
        let found = found.await.into_iter().flatten().flatten();
        let mut addresses = Vec::from_iter(found.map(|it| it.ip().to_canonical()));
        addresses.sort_by_key(IpAddr::is_ipv6);
        addresses
    }

    /// The places that may be tried for it, of which there is at least one. A refusal is logged.
    pub async fn admit(&self, wanted: &Destination) -> Result<Vec<Destination>, Refusal> {
        let admitted = self.resolve(wanted).await.and_then(|places| {
            let policy = self.policy.borrow();
            let (mut admitted, mut refusal) = (Vec::new(), None);
            for to in places {
                match policy.admit(&to) {
                    Ok(()) => admitted.push(to),
                    Err(outcome) => refusal = refusal.or(Some((to, outcome))),
                }
            }
            match refusal {
                _ if !admitted.is_empty() => Ok(admitted),
                Some(refusal) => Err(refusal),
                None => Err((wanted.clone(), Outcome::Failed)),
            }
        });
        admitted.inspect_err(|(to, outcome)| self.note(to.clone(), *outcome))
    }

    async fn resolve(&self, wanted: &Destination) -> Result<Vec<Destination>, Refusal> {
        let (Some(name), None) = (&wanted.name, wanted.address) else {
            return Ok(vec![wanted.clone()]);
        };
        let admitted = self.policy.borrow().admit_lookup(name);
        admitted.map_err(|outcome| (wanted.clone(), outcome))?;
        let at = |address| Destination {
            address,
            ..wanted.clone()
        };
        let found = self.look_up(name).await;
        // Behind a proxy, this machine may know no outside name.
        if found.is_empty() && matches!(proxy_for(wanted), Ok(Some(_))) {
            return Ok(vec![at(None)]);
        }
        Ok(found.into_iter().map(Some).map(at).collect())
    }

    /// The one place for a packet, since nothing would tell that another should be tried.
    pub async fn admit_first(&self, wanted: &Destination) -> io::Result<Destination> {
        let first = self.admit(wanted).await.into_iter().flatten().next();
        first.ok_or(io::ErrorKind::PermissionDenied.into())
    }

    /// With `is_web`, the caller will send one HTTP request, and no other bytes.
    pub async fn connect(&self, wanted: &Destination, is_web: bool) -> Result<Link, Refusal> {
        let mut refusal = (wanted.clone(), Outcome::Failed);
        for to in self.admit(wanted).await? {
            lock(&self.log).add(to.clone(), Outcome::Failed, 1);
            let opened = tokio::time::timeout(CONNECT_TIMEOUT, open(to.clone(), is_web)).await;
            let opened = opened.unwrap_or(Err(Outcome::Failed));
            let outcome = opened.as_ref().err().copied().unwrap_or(Outcome::Reached);
            tracing::debug!("a command {}", outcome.explain(&to));
            lock(&self.log).settle(&to, outcome);
            if let Ok(link) = opened {
                drop(link.stream.set_nodelay(true));
                return Ok(link);
            }
            refusal = (to, outcome);
        }
        Err(refusal)
    }

    /// Returns once a phase has begun in which the task does not admit it.
    pub async fn revoked(&self, to: &Destination) {
        let mut policy = self.policy.subscribe();
        drop(policy.wait_for(|policy| !policy.task_admits(to)).await);
    }

    /// Carries bytes both ways. An error means that either end broke off, or that it was revoked.
    pub async fn relay(
        &self,
        to: &Destination,
        client: &mut (impl AsyncRead + AsyncWrite + Unpin),
        server: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<()> {
        tokio::select! {
            copied = copy_bidirectional_with_sizes(client, server, RELAY_BYTES, RELAY_BYTES) => copied.map(drop),
            () = self.revoked(to) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

/// To a proxy, this machine's own addresses would mean its own.
pub fn proxy_for(to: &Destination) -> io::Result<Option<OperatorsProxy>> {
    let proxy = OperatorsProxy::for_server(&to.to_string());
    match proxy {
        Ok(None) => proxy,
        _ if to.address.is_some_and(is_own) => Ok(None),
        _ => proxy,
    }
}

async fn open(to: Destination, is_web: bool) -> Result<Link, Outcome> {
    let is_down = |_| Outcome::ProxyDown;
    let (stream, web_proxy) = match proxy_for(&to).map_err(is_down)? {
        Some(proxy) if is_web && proxy.speaks_http() => {
            (proxy.connect().await.map_err(is_down)?, Some(proxy))
        }
        Some(proxy) => match proxy.tunnel_to(&to.to_string()).await.map_err(is_down)? {
            Some(tunnel) => (tunnel, None),
            None if matches!(to.port, Some(80 | 443)) => return Err(Outcome::Failed),
            // A proxy is for the web. The host's own programs reach other ports without it.
            None => (open_directly(&to).await?, None),
        },
        None => (open_directly(&to).await?, None),
    };
    Ok(Link {
        to,
        stream,
        web_proxy,
    })
}

async fn open_directly(to: &Destination) -> Result<TcpStream, Outcome> {
    let server = to.address.zip(to.port).ok_or(Outcome::Failed)?;
    TcpStream::connect(server).await.or(Err(Outcome::Failed))
}
