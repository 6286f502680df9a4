//! One request in flight. The client blocks, so it runs on a thread of its own.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use super::client::{Connection, Post, PostResult};
use crate::effects::http::TransportFault;
use crate::failure::{ErrorCode, Failure};
use crate::sandbox::waiting::SlowEffect;

/// An abandoned request keeps its thread until it has connected, or has failed to.
const MAX_THREADS: usize = 256;

/// Each of a run's threads holds a clone.
#[derive(Clone, Default)]
pub struct Threads(Arc<()>);

pub enum Exchange {
    InFlight {
        result: Receiver<PostResult>,
        /// The thread closes the other end when it has sent the result.
        finished: PipeReader,
        /// Taken once the reply is in. Dropping it earlier closes the connection.
        connection: Option<Connection>,
    },
    Done(PostResult),
}

impl Exchange {
    pub fn refused(message: String) -> Self {
        Self::Done(Ok(Err(TransportFault {
            message,
            retryable: false,
        })))
    }

    pub fn begin(post: Post, threads: &Threads) -> Result<Self, Failure> {
        if Arc::strong_count(&threads.0) > MAX_THREADS {
            return Err(Failure::new(
                ErrorCode::RunFailed,
                format!("{MAX_THREADS} abandoned model calls are still trying to connect"),
            ));
        }
        let fault = |error: io::Error| Failure::host_fault("cannot start a model call", &error);
        let (finished, finishing) = io::pipe().map_err(fault)?;
        let (sender, result) = mpsc::sync_channel(1);
        let (connection, send) = post.into_parts();
        let counted = threads.clone();
        let work = move || {
            drop(sender.send(send()));
            drop((finishing, counted));
        };
        std::thread::Builder::new().spawn(work).map_err(fault)?;
        Ok(Self::InFlight {
            result,
            finished,
            connection: Some(connection),
        })
    }

    pub fn into_result(self) -> PostResult {
        match self {
            Self::Done(result) => result,
            Self::InFlight { .. } => {
                Err(Failure::new(ErrorCode::Internal, "the reply is not in yet"))
            }
        }
    }
}

impl SlowEffect for Exchange {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::InFlight { finished, .. } => vec![finished.as_fd()],
            Self::Done(_) => Vec::new(),
        }
    }

    fn time_left(&self) -> std::time::Duration {
        match self {
            Self::InFlight { .. } => std::time::Duration::MAX,
            Self::Done(_) => std::time::Duration::ZERO,
        }
    }

    fn advance(&mut self) -> bool {
        let Self::InFlight {
            result, connection, ..
        } = self
        else {
            return true;
        };
        *self = Self::Done(match result.try_recv() {
            Err(TryRecvError::Empty) => return false,
            Err(TryRecvError::Disconnected) => Err(Failure::new(
                ErrorCode::Internal,
                "the thread of a model call panicked",
            )),
            Ok(result) => {
                if let Some(connection) = connection.take() {
                    connection.keep_for_reuse();
                }
                result
            }
        });
        true
    }
}
