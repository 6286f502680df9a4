//! Tells which of some files were opened. This runs in the shell.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::calls::path_of;

pub struct Opens(OwnedFd);

impl Opens {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(
            CreateFlags::CLOEXEC | CreateFlags::NONBLOCK,
        )?))
    }

    /// Gives the file's number among those that are watched.
    pub fn watch(&self, file: &File) -> io::Result<i32> {
        Ok(inotify::add_watch(
            &self.0,
            path_of(file),
            WatchFlags::OPEN | WatchFlags::ONESHOT,
        )?)
    }

    /// The numbers of those that were opened, or `None` if the kernel has lost count.
    pub fn finish(self) -> Option<BTreeSet<i32>> {
        let (mut buffer, mut opened) = ([MaybeUninit::uninit(); 16 << 10], BTreeSet::new());
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    opened.insert(event.wd())
                }
                Err(Errno::AGAIN) => return Some(opened),
                _ => return None,
            };
        }
    }
}
