//! What confinement gives the init process, on any platform.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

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
    pub disks: Option<Disks>,
    /// The pipe that is the container's log.
    pub log: Option<OwnedFd>,
    pub fakes: Vec<mpsc::Receiver<Fake>>,
}

/// What the disk quota bounds.
pub struct Disks {
    /// A folder on the tmpfs, if that takes the writes.
    pub in_memory: Option<OwnedFd>,
    /// The folder that takes them otherwise, and the volumes. No `..` leads out of these.
    pub on_host: Vec<OwnedFd>,
    /// If there are any, a thread that can look into every folder there.
    pub walker: Option<RestrictedThread>,
    /// The most that one call may still take.
    pub room: Arc<AtomicU64>,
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
