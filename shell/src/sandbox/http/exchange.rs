//! One request in flight. The client blocks, so it runs on a thread of its own.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use super::endpoint::PreparedCall;
use super::transport::{Connection, HttpError, LastHeard};
use crate::effects::http::{HttpReply, TransportFault};
use crate::failure::{Cause, Failure};
use crate::sandbox::waiting::SlowEffect;

/// An abandoned request keeps its thread until it has connected, or has failed to.
const MAX_THREADS: usize = 256;
/// A connection can be reused only if its body ends, which should follow a stream's last event at
/// once. A server that holds the body open loses the connection, and does not hold up the run.
const MAX_WAIT_FOR_BODY_END: Duration = Duration::from_millis(50);

/// Each of a run's threads holds a clone.
#[derive(Clone, Default)]
pub struct Threads(Arc<()>);

pub struct Outcome {
    pub result: Result<Result<HttpReply, TransportFault>, Failure>,
    /// The access tokens that were fetched for the call.
    pub tokens: Vec<String>,
}

pub struct Exchange {
    outcome: Option<Outcome>,
    thread: Option<RequestThread>,
}

struct RequestThread {
    /// Disconnects when the thread is done.
    outcomes: Receiver<Outcome>,
    /// Gets a byte after the outcome, and closes after the channel.
    progress: PipeReader,
    /// Dropping it closes the socket.
    connection: Connection,
    last_heard: LastHeard,
    /// Set once the outcome is in.
    awaited_until: Option<Instant>,
}

impl Exchange {
    pub fn refused(message: String) -> Self {
        Self {
            outcome: Some(Outcome {
                result: Ok(Err(TransportFault::permanent(message))),
                tokens: Vec::new(),
            }),
            thread: None,
        }
    }

    pub fn begin(call: PreparedCall, threads: &Threads) -> Result<Self, Failure> {
        if Arc::strong_count(&threads.0) > MAX_THREADS {
            return Err(Failure::new(
                Cause::ProviderOutage,
                format!("{MAX_THREADS} abandoned model calls are still trying to connect"),
            ));
        }
        let fault = |error: io::Error| Failure::host_fault("cannot start a model call", &error);
        let (progress, mut progressing) = io::pipe().map_err(fault)?;
        let (sender, outcomes) = mpsc::sync_channel(1);
        let (connection, client) = Connection::open();
        let (counted, last_heard) = (threads.clone(), client.last_heard.clone());
        let work = move || {
            let mut tokens = Vec::new();
            let (result, unread) = match call.send(&client, &mut tokens) {
                Ok((reply, unread)) => (Ok(Ok(reply)), Some(unread)),
                Err(HttpError::Transport(fault)) => (Ok(Err(fault)), None),
                Err(HttpError::Host(failure)) => (Err(failure), None),
            };
            // Either fails only if nobody waits any more.
            drop(sender.send(Outcome { result, tokens }));
            drop(progressing.write_all(&[0]));
            if let Some(unread) = unread {
                unread.discard();
            }
            drop((sender, progressing, counted));
        };
        std::thread::Builder::new().spawn(work).map_err(fault)?;
        Ok(Self {
            outcome: None,
            thread: Some(RequestThread {
                outcomes,
                progress,
                connection,
                last_heard,
                awaited_until: None,
            }),
        })
    }

    /// How long the server has sent nothing, or `None` if the reply is in.
    pub fn silence(&self) -> Option<Duration> {
        let thread = self.thread.as_ref().filter(|_| self.outcome.is_none())?;
        Some(thread.last_heard.silence())
    }

    pub fn into_outcome(self) -> Outcome {
        self.outcome.unwrap_or_else(|| Outcome {
            result: Err(Failure::new(
                Cause::Internal,
                "the thread of a model call panicked",
            )),
            tokens: Vec::new(),
        })
    }
}

impl SlowEffect for Exchange {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter(self.thread.as_ref().map(|thread| thread.progress.as_fd()))
    }

    fn time_left(&self) -> Duration {
        match self.thread.as_ref().map(|thread| thread.awaited_until) {
            None => Duration::ZERO,
            Some(None) => Duration::MAX,
            Some(Some(until)) => until.saturating_duration_since(Instant::now()),
        }
    }

    fn advance(&mut self) -> bool {
        while let Some(thread) = &mut self.thread {
            match thread.outcomes.try_recv() {
                Ok(outcome) => {
                    self.outcome = Some(outcome);
                    // The byte follows at once. Left unread, it would wake every poll.
                    drop(thread.progress.read(&mut [0]));
                    thread.awaited_until = Some(Instant::now() + MAX_WAIT_FOR_BODY_END);
                }
                Err(TryRecvError::Disconnected) => {
                    thread.connection.keep_for_reuse();
                    self.thread = None;
                }
                Err(TryRecvError::Empty) if self.time_left().is_zero() => self.thread = None,
                Err(TryRecvError::Empty) => return false,
            }
        }
        true
    }
}
