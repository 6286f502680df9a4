//! The container's log: what its entry point prints, and what is written to `/proc/1/fd/1`.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use crate::protocol::MAX_OUTPUT_BYTES;

pub struct Log {
    /// It does not block, and never ends, since it is open for writing too.
    pub pipe: OwnedFd,
    tail: VecDeque<u8>,
}

impl Log {
    pub fn new(pipe: OwnedFd) -> Self {
        let tail = VecDeque::new();
        Self { pipe, tail }
    }

    pub fn read_some(&mut self) {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 64 << 10];
        if let Ok((read, _)) = rustix::io::read(&self.pipe, &mut buffer) {
            self.tail.extend(&*read);
            let excess = self.tail.len().saturating_sub(MAX_OUTPUT_BYTES);
            self.tail.drain(..excess);
        }
    }

    pub fn text(&mut self) -> String {
        self.read_some();
        String::from_utf8_lossy(self.tail.make_contiguous()).into_owned()
    }
}
