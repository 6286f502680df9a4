//! Runs futures on one thread, in an order that the journal decides.
//!
//! There are no wakers. Each time the host reports one effect done, the whole tree of futures is
//! polled again, in the order in which they began. So the same completions give the same run.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{self, Poll, Waker};

use crate::host::{Handle, Host};

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Poll<T> {
    future.poll(&mut task::Context::from_waker(Waker::noop()))
}

pub struct Executor {
    host: Rc<dyn Host>,
    awaited: RefCell<BTreeSet<Handle>>,
}

impl Executor {
    pub fn new(host: Rc<dyn Host>) -> Self {
        Self {
            host,
            awaited: RefCell::default(),
        }
    }

    /// The one place where the engine blocks.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) = poll(future.as_mut()) {
                return output;
            }
            let among: Vec<_> = self.awaited.borrow().iter().copied().collect();
            let done = self.host.wait(&among);
            self.awaited.borrow_mut().remove(&done);
        }
    }

    /// Gives the handle back once its effect is done. Dropping the future ends the effect.
    pub fn when_done(&self, handle: Handle) -> impl Future<Output = Handle> {
        self.awaited.borrow_mut().insert(handle);
        Awaited {
            executor: self,
            handle: Some(handle),
        }
    }
}

struct Awaited<'a> {
    executor: &'a Executor,
    handle: Option<Handle>,
}

impl Future for Awaited<'_> {
    type Output = Handle;

    fn poll(mut self: Pin<&mut Self>, _: &mut task::Context) -> Poll<Handle> {
        let awaited = self.executor.awaited.borrow();
        let done = self.handle.take_if(|handle| !awaited.contains(handle));
        done.map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle {
            self.executor.awaited.borrow_mut().remove(&handle);
            self.executor.host.release(handle);
        }
    }
}

/// The output of `work`, or `None` if `limit` ends first. The loser is dropped.
pub async fn before<T>(limit: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut limit, mut work) = (pin!(limit), pin!(work));
    poll_fn(|_| match poll(work.as_mut()) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => poll(limit.as_mut()).map(|_| None),
    })
    .await
}

/// Futures that overlap. Dropping the group ends those that still run.
pub struct Group<'a, T> {
    running: Vec<LocalFuture<'a, T>>,
    finished: VecDeque<T>,
}

impl<'a, T> Group<'a, T> {
    pub fn new() -> Self {
        Self {
            running: Vec::new(),
            finished: VecDeque::new(),
        }
    }

    /// How many outputs are still to be taken.
    pub fn len(&self) -> usize {
        self.running.len() + self.finished.len()
    }

    /// Runs the future at once, up to its first wait.
    pub fn spawn(&mut self, future: impl Future<Output = T> + 'a) {
        let mut future = Box::pin(future);
        match poll(future.as_mut()) {
            Poll::Ready(output) => self.finished.push_back(output),
            Poll::Pending => self.running.push(future),
        }
    }

    /// The next output in the order of completion, or `None` if the group is empty.
    pub async fn next(&mut self) -> Option<T> {
        poll_fn(|_| {
            self.advance();
            match self.finished.pop_front() {
                None if !self.running.is_empty() => Poll::Pending,
                output => Poll::Ready(output),
            }
        })
        .await
    }

    /// Awaits other work, while the group's own goes on.
    pub async fn alongside<U>(&mut self, work: impl Future<Output = U>) -> U {
        let mut work = pin!(work);
        poll_fn(|_| {
            self.advance();
            poll(work.as_mut())
        })
        .await
    }

    fn advance(&mut self) {
        self.running
            .retain_mut(|future| match poll(future.as_mut()) {
                Poll::Ready(output) => {
                    self.finished.push_back(output);
                    false
                }
                Poll::Pending => true,
            });
    }
}
