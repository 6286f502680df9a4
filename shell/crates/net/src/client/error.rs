//! Why an exchange failed, and whose fault that is.

use std::error::Error;
use std::io;
use std::time::Duration;

use nexus_base::Failure;
use nexus_contract::duration;
use nexus_record::effects::http::TransportFault;

pub enum HttpError {
    /// The server's, or the network's.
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
pub struct Peer {
    /// The host and the port, and the proxy's if there is one.
    pub name: String,
    pub idle_timeout: Duration,
}

impl Peer {
    /// Awaits something that the server must not be silent for.
    pub(super) async fn hear<T, E: Error + 'static>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, HttpError> {
        match tokio::time::timeout(self.idle_timeout, work).await {
            Ok(result) => result.map_err(|error| self.explain(&error)),
            Err(_) => {
                let (server, time) = (&self.name, duration::format(self.idle_timeout));
                let cause = format!("{server} was silent for {time}, the provider's idle_timeout");
                Err(TransportFault::transient(cause).into())
            }
        }
    }

    /// Goes by the innermost cause, since the outer ones may quote the URL.
    pub fn explain(&self, mut error: &(dyn Error + 'static)) -> HttpError {
        let server = &self.name;
        loop {
            let of_io = error.downcast_ref::<io::Error>();
            let what = format_args!("cannot connect to {server}");
            if let Some(Err(failure)) = of_io.map(|error| Failure::check_host(what, error)) {
                return HttpError::Host(failure);
            }
            if error.is::<rustls::Error>() {
                let cause = format!(
                    "TLS with {server} failed: {error}; for a private CA, set SSL_CERT_FILE"
                );
                return TransportFault::permanent(cause).into();
            }
            // The `source` of an I/O error skips the error that it wraps.
            let wrapped = of_io.and_then(io::Error::get_ref).map(|inner| inner as _);
            match wrapped.or(error.source()) {
                Some(inner) => error = inner,
                None => {
                    return TransportFault::transient(format!(
                        "the connection to {server} failed: {error}"
                    ))
                    .into();
                }
            }
        }
    }
}

/// Whether the other end closed the connection where more was due.
pub fn is_early_end(error: &(dyn Error + 'static)) -> bool {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut of_io = chain.filter_map(|error| error.downcast_ref::<io::Error>());
    of_io.any(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}
