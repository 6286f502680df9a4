//! What confinement gives the init process, on any platform.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc;

use crate::disk::SharedDisk;
use crate::protocol::{Descriptor, Fake, Phase};
use crate::restricted_thread::RestrictedThread;

#[derive(Default)]
pub struct Confined {
    /// The thread that starts the commands, unless the main thread has only their rights.
    pub thread: Option<RestrictedThread>,
    pub phases: Option<PhaseStarter>,
    pub has_unix_sockets: bool,
    /// What is handed to the shell.
    pub descriptors: Vec<(Descriptor, OwnedFd)>,
    pub disk: Option<SharedDisk>,
    /// The pipe that is the container's log.
    pub log: Option<OwnedFd>,
    pub fakes: Vec<mpsc::Receiver<Fake>>,
}

/// What entering a phase gives.
pub struct PhaseStart {
    pub thread: RestrictedThread,
    /// The phase's private folders.
    pub folders: Vec<(Descriptor, OwnedFd)>,
}

/// Begins a phase, with the rights that the init process has held on to.
pub type PhaseStarter = Box<dyn FnMut(&Phase) -> anyhow::Result<PhaseStart>>;

/// A program to start.
pub struct Launch {
    pub program: PathBuf,
    /// With its name first.
    pub arguments: Vec<OsString>,
    pub variables: Vec<OsString>,
    pub folder: PathBuf,
    pub streams: [OwnedFd; 3],
}
