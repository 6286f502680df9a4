//! A thread that gives up rights which the rest of the keeper holds on to, and then works with
//! what it has left. Linux keeps users, capabilities, filters and mounts for each thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use super::protocol::Phase;

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct Deputy(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Deputy {
    /// It begins with the calling thread's rights.
    pub fn spawn() -> io::Result<Self> {
        let (sender, errands) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new().spawn(move || errands.iter().for_each(|errand| errand()))?;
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

/// Works with the rights that commands now have. With no deputy, those are the keeper's own.
pub fn as_commands_would<T: Send + 'static>(
    deputy: Option<&Deputy>,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    match deputy {
        Some(deputy) => deputy.run(work)?,
        None => work(),
    }
}

/// What entering a phase gives.
pub struct Begun {
    pub deputy: Deputy,
    /// The phase's private folders, in order.
    pub folders: Vec<OwnedFd>,
    /// Readable once a command tries to become a user that the environment cannot have.
    pub impersonation: Option<OwnedFd>,
}

pub type Phases = Box<dyn FnMut(&Phase) -> anyhow::Result<Begun>>;
