//! Reads a reply: decompressed, limited in size, and joined if it is a stream.

use std::io::{self, BufRead, BufReader, Read};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;
use ureq::Body;
use ureq::http::{HeaderMap, Response};

use super::heard::{LastHeard, Listening};
use super::{HttpError, Peer};
use crate::effects::http::{Api, HttpReply, TransportFault};
use crate::journal::millis_between;
use crate::streams::{self, Broken, Framing, StreamError};

const MAX_REPLY_BYTES: u64 = 64 << 20;
/// An event spends some 300 bytes on each token.
const MAX_STREAM_BYTES: u64 = 256 << 20;

pub struct Incoming {
    pub response: Response<Body>,
    pub(super) peer: Peer,
    pub(super) last_heard: LastHeard,
}

/// What follows a stream's ending.
pub struct Unread(io::Take<BufReader<Box<dyn Read>>>);

impl Unread {
    /// Lets the connection be used again.
    pub fn discard(mut self) {
        drop(io::copy(&mut self.0, &mut io::sink()));
    }
}

impl Incoming {
    /// With an `api`, the body may be a stream of that kind.
    pub fn read(self, api: Option<Api>) -> Result<(HttpReply, Unread), HttpError> {
        let (peer, (head, body)) = (&self.peer, self.response.into_parts());
        if body.content_length() > Some(MAX_REPLY_BYTES) {
            return Err(peer.over_limit("reply", MAX_REPLY_BYTES));
        }
        let mut body = BufReader::new(decompressed(body, &head.headers, peer, self.last_heard)?)
            .take(MAX_STREAM_BYTES);
        let start = body.fill_buf().map_err(|error| peer.explain(error))?;
        let content_type = header(&head.headers, "content-type").unwrap_or_default();
        let text = match api.zip(Framing::of(content_type, start)) {
            Some((api, framing)) if head.status.is_success() => {
                match streams::join(api, framing, &mut body) {
                    Ok(joined) => joined,
                    Err(_) if body.limit() == 0 => {
                        return Err(peer.over_limit("stream", MAX_STREAM_BYTES));
                    }
                    Err(error) => return Err(peer.explain_stream(error)),
                }
            }
            _ => {
                let mut bytes = Vec::new();
                body.set_limit(MAX_REPLY_BYTES + 1);
                body.read_to_end(&mut bytes)
                    .map_err(|error| peer.explain(error))?;
                String::from_utf8_lossy(&bytes).into_owned()
            }
        };
        if text.len() as u64 > MAX_REPLY_BYTES {
            return Err(peer.over_limit("reply", MAX_REPLY_BYTES));
        }
        let reply = HttpReply {
            status: head.status.as_u16(),
            retry_after_ms: retry_after(&head.headers),
            should_retry: header(&head.headers, "x-should-retry")
                .and_then(|advice| advice.parse().ok()),
            body: text,
        };
        Ok((reply, Unread(body)))
    }
}

/// We ask for gzip alone, but gateways pass on whatever they got.
fn decompressed(
    body: Body,
    headers: &HeaderMap,
    peer: &Peer,
    last_heard: LastHeard,
) -> Result<Box<dyn Read>, HttpError> {
    let coding = header(headers, "content-encoding").unwrap_or_default();
    let (is_empty, raw) = (
        body.content_length() == Some(0),
        Listening(body.into_reader(), last_heard),
    );
    Ok(match coding.to_ascii_lowercase().as_str() {
        _ if is_empty => Box::new(raw),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(raw)),
        "deflate" => Box::new(ZlibDecoder::new(raw)),
        "zstd" => Box::new(
            StreamingDecoder::new(raw).map_err(|error| peer.explain(io::Error::other(error)))?,
        ),
        "br" => {
            let server = &peer.name;
            let cause =
                format!("{server} sent Brotli, though we asked for gzip; turn that off there");
            return Err(TransportFault::permanent(cause).into());
        }
        _ => Box::new(raw),
    })
}

impl Peer {
    fn over_limit(&self, what: &str, limit: u64) -> HttpError {
        let (server, limit) = (&self.name, limit >> 20);
        let cause = format!("the {what} from {server} is over the limit of {limit} MiB");
        TransportFault::permanent(cause).into()
    }

    fn explain_stream(&self, Broken { cause, billed }: Broken) -> HttpError {
        let fault =
            |cause| TransportFault::transient(format!("the stream from {} {cause}", self.name));
        let mut error = match cause {
            StreamError::Io(error) => self.explain(error),
            StreamError::Malformed(cause) => fault(format!("is malformed ({cause})")).into(),
            StreamError::Unended => fault("stopped before its ending".to_owned()).into(),
            StreamError::Lacks(mark) => HttpError::Transport(TransportFault {
                ends_streams_badly: true,
                ..fault(format!("stopped before its ending, {mark}"))
            }),
        };
        if let HttpError::Transport(fault) = &mut error {
            fault.billed = billed;
        }
        error
    }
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
