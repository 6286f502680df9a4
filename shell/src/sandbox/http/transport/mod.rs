//! Plain HTTP: connections, proxies and bodies. It knows nothing of grants or keys.

mod client;
mod connector;
mod dialled;
mod heard;
mod incoming;
mod proxy;
mod roots;

use std::time::Duration;

pub use client::{Client, Connection};
pub use heard::LastHeard;
pub use incoming::Unread;
use nexus_contract::duration;

use crate::effects::http::TransportFault;
use crate::failure::Failure;

pub enum HttpError {
    /// The provider's, or the network's.
    Transport(TransportFault),
    /// This machine has run out of something.
    Host(Failure),
}

impl From<TransportFault> for HttpError {
    fn from(fault: TransportFault) -> Self {
        Self::Transport(fault)
    }
}

/// The other end of a request, as messages describe it.
struct Peer {
    /// The host and the port, and the proxy's if there is one.
    name: String,
    idle_timeout: Duration,
}

impl Peer {
    fn explain(&self, error: impl Into<ureq::Error>) -> HttpError {
        let (server, error) = (&self.name, error.into());
        if let ureq::Error::Io(io) = &error
            && let Err(failure) =
                Failure::check_host(format_args!("cannot connect to {server}"), io)
        {
            return HttpError::Host(failure);
        }
        let is_tls = match &error {
            ureq::Error::Io(io) => io
                .get_ref()
                .is_some_and(|inner| inner.is::<rustls::Error>()),
            other => matches!(other, ureq::Error::Tls(_) | ureq::Error::Rustls(_)),
        };
        let fault = match error {
            _ if is_tls => TransportFault::permanent(format!(
                "TLS with {server} failed: {error}; for a private CA, set SSL_CERT_FILE"
            )),
            ureq::Error::Timeout(ureq::Timeout::PerRead | ureq::Timeout::PerWrite) => {
                TransportFault::transient(format!(
                    "{server} was silent for {}, the provider's idle_timeout",
                    duration::format(self.idle_timeout)
                ))
            }
            _ => TransportFault::transient(format!("the connection to {server} failed: {error}")),
        };
        fault.into()
    }
}
