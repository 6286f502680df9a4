//! Requests to a registry and to wherever it leads: redirects, retries and time limits.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use http::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use http::{HeaderMap, Method, Request, StatusCode};
use nexus_base::{Cause, Deadline};
use nexus_net::{HttpError, Incoming, client};
use url::{Origin, Url};

use super::reference::is_loopback;

const MAX_REDIRECTS: usize = 8;
const MAX_RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A registry that asks for a longer wait has a limit by the hour.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Transport {
    pub deadline: Deadline,
    /// Only a registry on loopback may lead there, or to plain HTTP.
    pub is_local: bool,
}

pub struct Reply {
    pub incoming: Incoming,
    /// Who gave it, after any redirect.
    pub origin: Origin,
    transport: Transport,
    piece: Bytes,
}

/// Trying again may help.
#[derive(Debug)]
pub struct Transient(String);

impl std::fmt::Display for Transient {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Transient {}

impl Transport {
    /// A request with a body is a POST. Only the last try's error or reply is given.
    pub fn send(self, url: &Url, headers: &HeaderMap, body: Option<&str>) -> Result<Reply> {
        for tries in 0..MAX_RETRIES {
            let asked = match self.follow(url.clone(), headers.clone(), body) {
                Err(error) if error.is::<Transient>() => None,
                Ok(reply) if reply.is_busy() && reply.retry_after() <= Some(MAX_PAUSE) => {
                    reply.retry_after()
                }
                outcome => return outcome,
            };
            self.pause(asked.unwrap_or(FIRST_PAUSE * (1 << tries)))?;
        }
        self.follow(url.clone(), headers.clone(), body)
    }

    pub fn pause(self, time: Duration) -> Result<()> {
        let pause = Deadline::after(time);
        while let Ok(slice) = pause.next_slice() {
            std::thread::sleep(slice.min(self.time_left()?));
        }
        self.time_left().map(drop)
    }

    fn time_left(self) -> Result<Duration> {
        match self.deadline.check() {
            Err(failure) if failure.cause == Cause::Deadline => bail!(
                "it took too long; a task sets that in environment.build_timeout_sec, and --timeout-multiplier stretches it. The layers so far are kept"
            ),
            checked => Ok(checked.map(|()| self.deadline.time_left())?),
        }
    }

    fn follow(self, mut url: Url, mut headers: HeaderMap, body: Option<&str>) -> Result<Reply> {
        for _ in 0..MAX_REDIRECTS {
            let reply = self.send_once(&url, &headers, body)?;
            let location = reply.incoming.header(LOCATION.as_str());
            let (Some(location), true, None) = (location, reply.status().is_redirection(), body)
            else {
                return Ok(reply);
            };
            let next = url.join(location).context("it redirected to no URL")?;
            // A blob's store has a signature in its URL, and is often another party's.
            if next.origin() != url.origin() || !next.path().starts_with("/v2/") {
                headers.remove(AUTHORIZATION);
            }
            url = next;
        }
        bail!("it redirected over {MAX_REDIRECTS} times")
    }

    pub fn send_once(self, url: &Url, headers: &HeaderMap, body: Option<&str>) -> Result<Reply> {
        let is_safe = if is_loopback(url) {
            self.is_local
        } else {
            url.scheme() == "https"
        };
        ensure!(
            is_safe,
            "it led to {}; plain HTTP is for loopback only, and only a registry there may lead there",
            url.origin().ascii_serialization()
        );
        let method = body.map_or(Method::GET, |_| Method::POST);
        let request = Request::builder().method(method).uri(url.as_str());
        let mut request = request.body(body.unwrap_or_default().to_owned())?;
        request.headers_mut().clone_from(headers);
        // A proxy's loopback is not ours, and it would see a login in plain HTTP.
        let incoming = if is_loopback(url) {
            self.wait(client::send_directly(request, Duration::MAX))
        } else {
            self.wait(client::send(request, Duration::MAX))
        };
        Ok(Reply {
            incoming: incoming?,
            origin: url.origin(),
            transport: self,
            piece: Bytes::new(),
        })
    }

    fn wait<T>(self, work: impl Future<Output = Result<T, HttpError>>) -> Result<T> {
        let patience = Deadline::after(MAX_SILENCE.min(self.time_left()?));
        match nexus_net::block_on(work, patience) {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(HttpError::Transport(fault))) if fault.retryable => {
                bail!(Transient(fault.message))
            }
            Ok(Err(HttpError::Transport(fault))) => bail!(fault.message),
            Err(failure) if failure.cause == Cause::Deadline => {
                self.time_left()?;
                bail!(Transient("it was silent for a minute".to_owned()))
            }
            Ok(Err(HttpError::Host(failure))) | Err(failure) => Err(anyhow!(failure)),
        }
    }
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.incoming.head.status
    }

    fn is_busy(&self) -> bool {
        matches!(self.status().as_u16(), 408 | 429 | 500 | 502..=504)
    }

    fn retry_after(&self) -> Option<Duration> {
        let seconds = self.incoming.header(RETRY_AFTER.as_str())?.trim().parse();
        seconds.ok().map(Duration::from_secs)
    }

    /// Reads as [`Read`] does, with an error that may be [`Transient`].
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while self.piece.is_empty() {
            match self.transport.wait(self.incoming.piece())? {
                Some(piece) => self.piece = piece,
                None => return Ok(0),
            }
        }
        let count = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl Read for Reply {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer).map_err(io::Error::other)
    }
}
