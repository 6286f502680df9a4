//! HTTP for the client's async code, with the connections, proxies and trust of model calls.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use sse_stream::{Sse, SseStream};
use tokio::sync::{mpsc, oneshot};
use ureq::http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use ureq::http::response::Parts;
use ureq::http::{HeaderMap, HeaderValue, Method, Request};

use super::watch::{MAX_MESSAGE_BYTES, Watch};
use crate::deadline::Deadline;
use crate::failure::Failure;
use crate::sandbox::Capabilities;
use crate::sandbox::environment::Keeper;
use crate::sandbox::http::{Connection, HttpError};
use crate::text;

const DIAL_PATIENCE: Duration = Duration::from_secs(10);
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone)]
pub struct Site {
    pub url: String,
    pub headers: HeaderMap,
    /// Set if it listens on the environment's own loopback.
    pub inner_port: Option<u16>,
}

#[derive(Clone)]
pub struct Web {
    pub site: Arc<Site>,
    inside: Option<(Arc<Keeper>, u16)>,
    pub watch: Watch,
}

/// Dropping it before its end closes the connection.
pub struct Reply {
    pub head: Parts,
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    connection: Connection,
    watch: Watch,
}

impl Site {
    pub fn reach(self, capabilities: &mut Capabilities) -> io::Result<Web> {
        let mut inside = None;
        if let Some(port) = self.inner_port {
            inside = Some((
                capabilities.environment.keeper(capabilities.deadline)?,
                port,
            ));
        }
        Ok(Web {
            site: Arc::new(self),
            inside,
            watch: Watch::default(),
        })
    }
}

impl Web {
    /// A body is JSON. No redirect is followed.
    pub async fn send(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Option<String>,
    ) -> io::Result<Reply> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .body(())
            .map_err(io::Error::other)?;
        let all = request.headers_mut();
        all.extend(self.site.headers.clone());
        all.extend(headers);
        all.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        all.extend(
            body.as_ref()
                .map(|_| (CONTENT_TYPE, HeaderValue::from_static(JSON))),
        );

        let (connection, client) = match self.inside.clone() {
            Some((keeper, port)) => {
                // The thread may outlast the run, and must not keep its environment alive.
                let keeper = Arc::downgrade(&keeper);
                let dial = move || {
                    keeper
                        .upgrade()
                        .ok_or(io::ErrorKind::NotConnected)?
                        .dial(port, Deadline::after(DIAL_PATIENCE))
                };
                Connection::through(Arc::new(dial))
            }
            None => Connection::open(),
        };
        let ((head_sender, head), (chunk_sender, chunks)) = (oneshot::channel(), mpsc::channel(4));
        let exchange = move || {
            let sent = match body {
                Some(body) => client.send(request.map(|()| body), Duration::MAX),
                None => client.send(request, Duration::MAX),
            };
            match sent.map(|incoming| incoming.response.into_parts()) {
                Ok((head, body)) => {
                    drop(head_sender.send(Ok(head)));
                    pump(body.into_reader(), &chunk_sender);
                }
                Err(error) => drop(head_sender.send(Err(error))),
            }
        };
        let head = match std::thread::Builder::new().spawn(exchange) {
            Ok(_) => head.await.map_err(io::Error::other)?,
            Err(error) => Err(HttpError::Host(Failure::host_fault(
                "cannot start a thread",
                &error,
            ))),
        };
        match head {
            Ok(head) => Ok(Reply {
                head,
                chunks,
                connection,
                watch: self.watch.clone(),
            }),
            Err(HttpError::Transport(fault)) if fault.retryable => {
                Err(io::Error::other(self.watch.note_outage(fault.message)))
            }
            Err(HttpError::Transport(fault)) => Err(io::Error::other(fault.message)),
            Err(HttpError::Host(fault)) => {
                Err(io::Error::other(self.watch.describe(&fault.into())))
            }
        }
    }
}

fn pump(mut body: impl Read, chunks: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let chunk = match body.read(&mut buffer) {
            Ok(0) => return,
            read => read.map(|length| buffer[..length].to_vec()),
        };
        let has_failed = chunk.is_err();
        if chunks.blocking_send(chunk).is_err() || has_failed {
            return;
        }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub fn is_event_stream(&self) -> bool {
        self.head.status.is_success()
            && self
                .header(CONTENT_TYPE.as_str())
                .is_some_and(|kind| kind.starts_with(EVENT_STREAM))
    }

    fn chunks(self) -> impl Stream<Item = io::Result<Vec<u8>>> {
        stream::try_unfold(self, async |mut reply| {
            let Some(chunk) = reply.chunks.recv().await.transpose()? else {
                reply.connection.keep_for_reuse();
                return Ok(None);
            };
            reply.watch.admit(chunk.len()).map_err(|flood| {
                reply.watch.note_downfall(flood.clone());
                io::Error::other(flood)
            })?;
            Ok(Some((chunk, reply)))
        })
    }

    pub async fn text(self) -> io::Result<String> {
        let body = self.chunks().try_fold(Vec::new(), async |mut body, chunk| {
            body.extend(chunk);
            if body.len() > MAX_MESSAGE_BYTES {
                return Err(io::Error::other(format!(
                    "its reply is over the limit of {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                )));
            }
            Ok(body)
        });
        Ok(String::from_utf8_lossy(&body.await?).into_owned())
    }

    pub fn events(self) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
        SseStream::from_bytes_stream(self.chunks().map_ok(io::Cursor::new)).boxed()
    }

    /// Describes a reply that is not what the transport calls for.
    pub async fn into_error(self) -> io::Error {
        let (status, location) = (self.head.status, self.header("location").map(String::from));
        let watch = self.watch.clone();
        unexpected(
            &watch,
            status,
            location,
            &self.text().await.unwrap_or_default(),
        )
    }
}

pub fn unexpected(
    watch: &Watch,
    status: ureq::http::StatusCode,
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
        (None, 408 | 429 | 500..) => watch.note_outage(String::new()),
        _ => String::new(),
    };
    io::Error::other(format!(
        "it answered HTTP {status}, with {:?}{advice}",
        text::clip(body.trim())
    ))
}
