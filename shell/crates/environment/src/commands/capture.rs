//! One output stream of a command, kept to its head and its tail.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

/// Enough for the signs of exhaustion, which are looked for in what is kept.
const MIN_BYTES: u64 = 16 << 10;
/// More than a pipe can hold, so that draining ends even if something is still writing.
pub const MAX_DRAIN_READS: usize = 64;

pub struct Capture {
    /// The pipe, or `None` once the stream has ended.
    pipe: Option<PipeReader>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: u64,
    bytes_per_end: usize,
}

/// Our end does not block.
pub fn output_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    // A command that has become another user opens it again, as `/dev/stdout`.
    #[cfg(target_os = "linux")]
    rustix::fs::fchmod(&writer, rustix::fs::Mode::from_raw_mode(0o622))?;
    Ok((reader, writer))
}

impl Capture {
    pub fn new(max_bytes: u64) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = output_pipe()?;
        Ok((
            Self {
                pipe: Some(reader),
                head: Vec::new(),
                tail: VecDeque::new(),
                omitted: 0,
                bytes_per_end: max_bytes.max(MIN_BYTES).div_ceil(2) as usize,
            },
            writer,
        ))
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Says whether there may be more at once.
    pub fn read_some(&mut self) -> bool {
        let mut buffer = [0; 64 << 10];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => {
                let (head, tail) =
                    buffer[..count].split_at(count.min(self.bytes_per_end - self.head.len()));
                self.head.extend_from_slice(head);
                self.tail.extend(tail);
                self.omitted += self
                    .tail
                    .drain(..self.tail.len().saturating_sub(self.bytes_per_end))
                    .len() as u64;
                return true;
            }
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => self.pipe = None,
        }
        false
    }

    /// The text that was kept, and how many bytes were written.
    pub fn drain(&mut self) -> (String, u64) {
        for _ in 0..MAX_DRAIN_READS {
            if !self.read_some() {
                break;
            }
        }
        let written = (self.head.len() + self.tail.len()) as u64 + self.omitted;
        let mut bytes = std::mem::take(&mut self.head);
        if self.omitted > 0 {
            bytes.extend(format!("\n[… {} bytes omitted …]\n", self.omitted).bytes());
        }
        bytes.extend(self.tail.drain(..));
        (String::from_utf8_lossy(&bytes).into_owned(), written)
    }
}
