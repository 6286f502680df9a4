//! The process's one async runtime. It starts with the first work that needs it.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure, SlowEffect, workers};
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

const MAX_THREADS: usize = 8;

fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    // Tokio panics if it cannot start a thread, and that is a fault of the machine.
    let probe = thread::Builder::new().spawn(|| ());
    drop(
        probe
            .map_err(|error| Failure::host_fault("cannot start a thread", &error))?
            .join(),
    );
    let threads = workers::cpus().min(MAX_THREADS);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    tracing::debug!(threads, "started the async runtime");
    Ok(RUNTIME.get_or_init(|| runtime))
}

/// Does async work on this thread. It is given up at the deadline.
pub fn block_on<T>(work: impl Future<Output = T>, deadline: Deadline) -> Result<T, Failure> {
    let runtime =
        runtime().map_err(|error| Failure::host_fault("cannot start a thread", &error))?;
    runtime.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(output) = tokio::time::timeout(deadline.next_slice()?, &mut work).await {
                return Ok(output);
            }
        }
    })
}

/// Async work that a run waits for as for any slow effect. Dropping it cancels the work.
pub struct Pending<T> {
    output: oneshot::Receiver<T>,
    /// The pipe closes when the work is over. `None` if there was none to do.
    running: Option<(AbortHandle, PipeReader)>,
}

impl<T: Send + 'static> Pending<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> io::Result<Self> {
        let ((sender, output), (ended, ending)) = (oneshot::channel(), io::pipe()?);
        let work = async move {
            drop(sender.send(work.await));
            drop(ending);
        };
        let task = runtime()?.spawn(tracing::Instrument::in_current_span(work));
        Ok(Self {
            output,
            running: Some((task.abort_handle(), ended)),
        })
    }

    pub fn ready(value: T) -> Self {
        let (sender, output) = oneshot::channel();
        drop(sender.send(value));
        Self {
            output,
            running: None,
        }
    }

    /// Blocks for so long at most, and says whether the work is over.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        self.running.as_ref().is_none_or(|(_, ended)| {
            let timeout = Timespec::try_from(timeout).ok();
            rustix::event::poll(&mut [PollFd::new(ended, PollFlags::IN)], timeout.as_ref()) == Ok(1)
        })
    }

    /// The output of work that is over.
    pub fn into_output(mut self) -> Result<T, Failure> {
        self.output
            .try_recv()
            .map_err(|_| Failure::new(Cause::Internal, "an async task panicked"))
    }
}

impl<T: Send + 'static> SlowEffect for Pending<T> {
    fn sources(&self) -> Vec<BorrowedFd<'_>> {
        Vec::from_iter(self.running.as_ref().map(|(_, ended)| ended.as_fd()))
    }

    fn time_left(&self) -> Duration {
        self.running
            .as_ref()
            .map_or(Duration::ZERO, |_| Duration::MAX)
    }

    fn advance(&mut self) -> bool {
        self.ends_within(Duration::ZERO)
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.running.iter().for_each(|(task, _)| task.abort());
    }
}
