//! Sends a request, and gives its reply piece by piece.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use nexus_record::effects::http::TransportFault;
use reqwest::Url;
use tokio::net::TcpStream;

use super::error::{HttpError, Peer, is_early_end};
use super::{pool, proxy};

/// A reply whose head is in. Dropping it before its end closes the connection, which tells the
/// server to stop.
pub struct Incoming {
    pub head: Parts,
    pub peer: Peer,
    body: reqwest::Body,
}

impl Incoming {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, HttpError> {
        let has = |name| self.head.headers.contains_key(name);
        let ends_by_closing = !has(CONTENT_LENGTH) && !has(TRANSFER_ENCODING);
        let next = async {
            match self.body.frame().await {
                // Many servers close without saying so in TLS first.
                Some(Err(error)) if ends_by_closing && is_early_end(&error) => Ok(None),
                frame => frame.transpose(),
            }
        };
        let frame = self.peer.hear(next).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

/// Goes through the operator's proxy, if there is one. No redirect is followed.
pub async fn send(request: Request<String>, idle_timeout: Duration) -> Result<Incoming, HttpError> {
    let proxy = proxy::choose(request.uri()).map_err(TransportFault::permanent)?;
    send_through(proxy, request, idle_timeout).await
}

/// Sends a request as [`send`] does, but past any proxy.
pub async fn send_directly(
    request: Request<String>,
    idle_timeout: Duration,
) -> Result<Incoming, HttpError> {
    send_through(None, request, idle_timeout).await
}

async fn send_through(
    proxy: Option<Url>,
    request: Request<String>,
    idle_timeout: Duration,
) -> Result<Incoming, HttpError> {
    let mut peer = peer_of(request.uri(), idle_timeout);
    let mut needs_tls = request.uri().scheme_str() == Some("https");
    if let Some(proxy) = &proxy {
        let host = proxy.host_str().unwrap_or_default();
        let port = proxy.port_or_known_default();
        peer.name += &format!(
            " (through the proxy {host}:{})",
            port.unwrap_or(proxy::SOCKS_PORT)
        );
        needs_tls |= proxy.scheme() == "https";
    }
    let client = pool::client(proxy.as_ref(), needs_tls).map_err(|error| peer.explain(&*error))?;
    let response = peer
        .hear(async { client.execute(request.try_into()?).await })
        .await;
    incoming(response.map(Into::into), peer)
}

/// Sends a request in plain HTTP, over the connection that `connect` opens, as into a container.
pub async fn send_over(
    connect: impl Future<Output = io::Result<TcpStream>>,
    request: Request<String>,
) -> Result<Incoming, HttpError> {
    let peer = peer_of(request.uri(), Duration::MAX);
    let response = peer
        .hear(async { forward(connect.await?, request, false).await })
        .await;
    incoming(
        response.map(|response| response.map(reqwest::Body::wrap)),
        peer,
    )
}

/// Sends a request that names its whole URL to that server itself, or to a proxy. `Host` is the URL's,
/// since one server may answer for names that are not granted.
pub async fn forward<B>(
    server: TcpStream,
    mut request: Request<B>,
    is_proxy: bool,
) -> io::Result<Response<hyper::body::Incoming>>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let url = request.uri().clone();
    let host = url
        .authority()
        .and_then(|it| it.as_str().rsplit('@').next());
    let host = HeaderValue::from_str(host.unwrap_or_default()).map_err(io::Error::other)?;
    request.headers_mut().insert(HOST, host);
    if !is_proxy {
        let path = url.into_parts().path_and_query;
        *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
    }

    let mut client = hyper::client::conn::http1::Builder::new();
    // A command's own client decides how strict to be.
    let handshake = client
        .preserve_header_case(true)
        .max_headers(pool::MAX_HEADERS)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(server));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // It ends with the reply's body, or when that is dropped.
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}

fn peer_of(uri: &Uri, idle_timeout: Duration) -> Peer {
    let name = format!("{}:{}", uri.host().unwrap_or_default(), proxy::port_of(uri));
    tracing::debug!(server = name, "sending a request");
    Peer { name, idle_timeout }
}

fn incoming(
    response: Result<Response<reqwest::Body>, HttpError>,
    peer: Peer,
) -> Result<Incoming, HttpError> {
    match &response {
        Ok(it) => tracing::debug!(server = peer.name, status = it.status().as_u16(), "a reply"),
        Err(HttpError::Transport(fault)) => tracing::debug!("{}", fault.message),
        Err(HttpError::Host(fault)) => tracing::debug!("{fault}"),
    }
    let (head, body) = response?.into_parts();
    Ok(Incoming { head, peer, body })
}
