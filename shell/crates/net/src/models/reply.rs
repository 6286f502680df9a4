//! Reads a reply: decompressed, limited in size, and joined if it is a stream.

use std::io::{self, Read, Write};
use std::time::Duration;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use nexus_record::effects::http::{Api, HttpReply, TransportFault};
use nexus_record::journal::millis_between;
use ruzstd::decoding::StreamingDecoder;

use super::streams::{Framing, Listener, Stream, StreamError};
use crate::client::{HttpError, Incoming};

const MAX_REPLY_BYTES: usize = 64 << 20;
/// An event spends some 300 bytes on each token.
const MAX_STREAM_BYTES: usize = 256 << 20;
/// Deflate may make a thousand times as much of it.
const MAX_SLICE_BYTES: usize = 16 << 10;
/// A connection can be reused only if its body ends, which should follow a stream's last event at
/// once. A server that holds the body open loses the connection, and does not hold up the run.
const BODY_END_TIMEOUT: Duration = Duration::from_millis(50);

/// Reads a reply. With an `api`, the body may be a stream of that kind.
pub async fn read(
    mut incoming: Incoming,
    api: Option<Api>,
    listener: &mut dyn Listener,
) -> Result<HttpReply, HttpError> {
    let mut body = Body {
        api: api.filter(|_| incoming.head.status.is_success()),
        stream: None,
        whole: Vec::new(),
        length: 0,
    };
    let text = body
        .read(&mut incoming, listener)
        .await
        .map_err(|mut error| {
            if let HttpError::Transport(fault) = &mut error {
                fault.billed = body.stream.as_ref().and_then(Stream::billed);
            }
            error
        })?;
    if text.len() > MAX_REPLY_BYTES {
        return Err(over_limit(&incoming, "reply", MAX_REPLY_BYTES));
    }
    let rest = async { while let Ok(Some(_)) = incoming.piece().await {} };
    let _ = tokio::time::timeout(BODY_END_TIMEOUT, rest).await;
    Ok(HttpReply {
        status: incoming.head.status.as_u16(),
        retry_after_ms: retry_after(&incoming),
        should_retry: incoming
            .header("x-should-retry")
            .and_then(|advice| advice.parse().ok()),
        body: text,
    })
}

/// A reply's body. Its first bytes decide whether it is a `stream`, or comes `whole`.
struct Body {
    api: Option<Api>,
    stream: Option<Stream>,
    whole: Vec<u8>,
    length: usize,
}

impl Body {
    async fn read(
        &mut self,
        incoming: &mut Incoming,
        listener: &mut dyn Listener,
    ) -> Result<String, HttpError> {
        let length = incoming
            .header("content-length")
            .and_then(|it| it.parse().ok());
        if length > Some(MAX_REPLY_BYTES) {
            return Err(over_limit(incoming, "reply", MAX_REPLY_BYTES));
        }
        let mut decoder = if length == Some(0) {
            Decoder::Plain
        } else {
            Decoder::of(incoming)?
        };
        while let Some(piece) = incoming.piece().await? {
            listener.hear();
            for slice in piece.chunks(MAX_SLICE_BYTES) {
                if let Some(joined) = self.push(decoder.decode(slice), incoming, listener)? {
                    return Ok(joined);
                }
            }
        }
        match (
            self.push(decoder.finish(), incoming, listener)?,
            &mut self.stream,
        ) {
            (Some(joined), _) => Ok(joined),
            (None, Some(stream)) => stream
                .finish(listener)
                .map_err(|error| broken(incoming, error)),
            (None, None) => Ok(String::from_utf8_lossy(&self.whole).into_owned()),
        }
    }

    fn push(
        &mut self,
        decoded: io::Result<Vec<u8>>,
        incoming: &Incoming,
        listener: &mut dyn Listener,
    ) -> Result<Option<String>, HttpError> {
        let bytes = decoded.map_err(|error| incoming.peer.explain(&error))?;
        if self.length == 0 {
            let framing = Framing::of(incoming.header("content-type").unwrap_or_default(), &bytes);
            self.stream = self
                .api
                .zip(framing)
                .map(|(api, framing)| Stream::new(api, framing));
        }
        self.length += bytes.len();
        match &mut self.stream {
            Some(_) if self.length > MAX_STREAM_BYTES => {
                Err(over_limit(incoming, "stream", MAX_STREAM_BYTES))
            }
            Some(stream) => stream
                .push(&bytes, listener)
                .map_err(|error| broken(incoming, error)),
            None if self.length > MAX_REPLY_BYTES => {
                Err(over_limit(incoming, "reply", MAX_REPLY_BYTES))
            }
            None => {
                self.whole.extend(bytes);
                Ok(None)
            }
        }
    }
}

/// A body's decompression. We ask for gzip alone, but gateways pass on whatever they got.
enum Decoder {
    Plain,
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    /// Its library gives little before the end, so this holds what has come.
    Zstd(Vec<u8>),
}

impl Decoder {
    fn of(incoming: &Incoming) -> Result<Self, TransportFault> {
        let coding = incoming.header("content-encoding").unwrap_or_default();
        Ok(match coding.to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Self::Gzip(MultiGzDecoder::new(Vec::new())),
            "deflate" => Self::Deflate(ZlibDecoder::new(Vec::new())),
            "zstd" => Self::Zstd(Vec::new()),
            "br" => {
                let server = &incoming.peer.name;
                let cause =
                    format!("{server} sent Brotli, though we asked for gzip; turn that off there");
                return Err(TransportFault::permanent(cause));
            }
            _ => Self::Plain,
        })
    }

    fn decode(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let feed =
            |decoder: &mut dyn Write| decoder.write_all(bytes).and_then(|()| decoder.flush());
        match self {
            Self::Plain => Ok(bytes.to_vec()),
            Self::Gzip(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut())),
            Self::Deflate(decoder) => feed(decoder).map(|()| std::mem::take(decoder.get_mut())),
            Self::Zstd(all) if all.len() > MAX_REPLY_BYTES => {
                Err(io::ErrorKind::FileTooLarge.into())
            }
            Self::Zstd(all) => feed(all).map(|()| Vec::new()),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain => Ok(Vec::new()),
            Self::Gzip(decoder) => decoder.finish(),
            Self::Deflate(decoder) => decoder.finish(),
            Self::Zstd(all) => {
                let decoder = StreamingDecoder::new(&all[..]).map_err(io::Error::other)?;
                let mut bytes = Vec::new();
                decoder
                    .take(MAX_STREAM_BYTES as u64 + 1)
                    .read_to_end(&mut bytes)
                    .map(|_| bytes)
            }
        }
    }
}

fn over_limit(incoming: &Incoming, what: &str, limit: usize) -> HttpError {
    let (server, limit) = (&incoming.peer.name, limit >> 20);
    TransportFault::permanent(format!(
        "the {what} from {server} is over the limit of {limit} MiB"
    ))
    .into()
}

fn broken(incoming: &Incoming, error: StreamError) -> HttpError {
    let cause = match &error {
        StreamError::Malformed(cause) => format!("is malformed ({cause})"),
        StreamError::Unended => "stopped before its ending".to_owned(),
        StreamError::Lacks(mark) => format!("stopped before its ending, {mark}"),
    };
    HttpError::Transport(TransportFault {
        ends_streams_badly: matches!(error, StreamError::Lacks(_)),
        ..TransportFault::transient(format!("the stream from {} {cause}", incoming.peer.name))
    })
}

fn retry_after(reply: &Incoming) -> Option<u64> {
    let number = |name| {
        let number = reply.header(name)?.parse::<f64>().ok();
        number.filter(|number| *number >= 0.0)
    };
    let date = || {
        let at = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(reply.header("retry-after")?)
            .ok()?;
        Some(millis_between(jiff::Timestamp::now(), at))
    };
    number("retry-after-ms")
        .or(number("retry-after").map(|seconds| seconds * 1000.0))
        .map(|ms| ms.ceil() as u64)
        .or_else(date)
}
