//! A thread that gives up rights which the rest of the init process holds on to, and then works with
//! what it has left. Linux keeps users, capabilities, filters and mounts for each thread.

use std::io;
use std::sync::mpsc;

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct RestrictedThread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl RestrictedThread {
    /// Starts a thread, which begins with the calling thread's rights.
    pub fn spawn() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new().spawn(move || jobs.iter().for_each(|job| job()))?;
        Ok(Self(sender))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::sync_channel(1);
        drop(self.0.send(Box::new(move || drop(sender.send(work())))));
        result.recv().map_err(io::Error::other)
    }
}

/// Works with the rights that commands now have. With no thread, those are the init process's own.
pub fn as_commands_would<T: Send + 'static>(
    thread: Option<&RestrictedThread>,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match thread {
        Some(thread) => thread.run(work)?,
        None => work(),
    }
}
