//! Requests to a server that has a URL, with the connections, proxies and trust of model calls.

use std::io;
use std::net::SocketAddrV4;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request};
use nexus_base::{Deadline, over, text};
use nexus_environment::Init;
use nexus_net::{HttpError, Incoming, client};
use sse_stream::{Sse, SseStream};

use super::health::{Health, MAX_MESSAGE_BYTES};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone)]
pub struct HttpSettings {
    pub url: String,
    pub headers: HeaderMap,
    /// Its address, if it listens in the trial's own network.
    pub inside: Option<SocketAddrV4>,
}

#[derive(Clone)]
pub struct HttpServer {
    pub settings: Arc<HttpSettings>,
    /// The container and that address, if it listens there. A request must not keep that alive.
    pub inside: Option<(Weak<Init>, SocketAddrV4)>,
    pub health: Health,
}

/// A server's reply. Dropping it before its end closes the connection.
pub struct Reply {
    pub incoming: Incoming,
    health: Health,
}

impl HttpServer {
    /// A body is JSON. No redirect is followed.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Option<String>,
    ) -> io::Result<Reply> {
        let content_type = body
            .as_ref()
            .map(|_| (CONTENT_TYPE, HeaderValue::from_static(JSON)));
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .body(body.unwrap_or_default())
            .map_err(io::Error::other)?;
        let all = request.headers_mut();
        all.extend(self.settings.headers.clone());
        all.extend(headers);
        all.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        all.extend(content_type);

        let sent = match self.inside.clone() {
            Some((init, server)) => client::send_over(dial(init, server), request).await,
            None => client::send(request, Duration::MAX).await,
        };
        let health = self.health.clone();
        match sent {
            Ok(incoming) => Ok(Reply { incoming, health }),
            Err(HttpError::Transport(fault)) if fault.retryable => {
                Err(io::Error::other(health.note_outage(fault.message)))
            }
            Err(error) => Err(explain(&health, error)),
        }
    }
}

async fn dial(init: Weak<Init>, server: SocketAddrV4) -> io::Result<tokio::net::TcpStream> {
    let dial = move || {
        init.upgrade()
            .ok_or(io::ErrorKind::NotConnected)?
            .dial(server, Deadline::after(DIAL_TIMEOUT))
    };
    let stream = tokio::task::spawn_blocking(dial).await??;
    stream.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(stream)
}

fn explain(health: &Health, error: HttpError) -> io::Error {
    io::Error::other(match error {
        HttpError::Transport(fault) => fault.message,
        HttpError::Host(fault) => health.describe(&fault.into()),
    })
}

impl Reply {
    pub fn is_event_stream(&self) -> bool {
        self.incoming.head.status.is_success()
            && self
                .incoming
                .header(CONTENT_TYPE.as_str())
                .is_some_and(|kind| kind.starts_with(EVENT_STREAM))
    }

    fn chunks(self) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(self, async |mut reply| {
            let piece = reply.incoming.piece().await;
            let Some(chunk) = piece.map_err(|error| explain(&reply.health, error))? else {
                return Ok(None);
            };
            reply.health.admit(chunk.len()).map_err(|flood| {
                reply.health.note_fatal_error(flood.clone());
                io::Error::other(flood)
            })?;
            Ok(Some((chunk, reply)))
        })
    }

    pub async fn text(self) -> io::Result<String> {
        let body = self.chunks().try_fold(Vec::new(), async |mut body, chunk| {
            body.extend(chunk);
            if body.len() > MAX_MESSAGE_BYTES {
                let cause = format!("its reply is {}", over(MAX_MESSAGE_BYTES));
                return Err(io::Error::other(cause));
            }
            Ok(body)
        });
        Ok(String::from_utf8_lossy(&body.await?).into_owned())
    }

    pub fn events(self) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
        SseStream::from_bytes_stream(self.chunks()).boxed()
    }

    /// Describes a reply that is not what the transport calls for.
    pub async fn into_error(self) -> io::Error {
        let status = self.incoming.head.status;
        let location = self.incoming.header("location").map(String::from);
        let health = self.health.clone();
        unexpected(
            &health,
            status,
            location,
            &self.text().await.unwrap_or_default(),
        )
    }
}

pub fn unexpected(
    health: &Health,
    status: http::StatusCode,
    location: Option<String>,
    body: &str,
) -> io::Error {
    let advice = match (location, status.as_u16()) {
        (Some(target), _) => format!(
            "; no redirect is followed, so if you trust {:?}, give that as the url",
            text::clip(&target)
        ),
        (None, 401 | 403) => "; check its headers".to_owned(),
        (None, 200 | 404 | 405) => "; check its url and its transport".to_owned(),
        (None, 408 | 429 | 500..) => health.note_outage(String::new()),
        _ => String::new(),
    };
    io::Error::other(format!(
        "it answered HTTP {status}, with {:?}{advice}",
        text::clip(body.trim())
    ))
}
