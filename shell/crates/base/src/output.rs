//! Writes to a stream whose reader may have stalled. That is no reason to give up, since the
//! reader may only be slow, until a signal has come.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;

use crate::deadline::SLICE;
use crate::signals;

/// How long all readers together get to catch up after a signal.
const GRACE: Duration = Duration::from_secs(1);

pub fn stdout(bytes: &[u8]) -> io::Result<()> {
    write_all(io::stdout(), bytes)
}

/// Writes in one system call where the stream allows, so that the lines of several processes do not mix.
pub fn write_all(stream: impl AsFd, bytes: &[u8]) -> io::Result<()> {
    let stream = stream.as_fd();
    if cannot_block(stream, bytes.len()) {
        return write_blocking(stream, bytes);
    }
    // Nothing interrupts a write, so it runs on a thread that can be left behind.
    let (sender, receiver) = mpsc::channel();
    let started = stream.try_clone_to_owned().and_then(|stream| {
        let bytes = bytes.to_vec();
        std::thread::Builder::new().spawn(move || {
            let written = write_blocking(stream.as_fd(), &bytes);
            drop(stream);
            sender.send(written)
        })
    });
    if started.is_err() {
        return write_blocking(stream, bytes);
    }
    loop {
        match receiver.recv_timeout(SLICE) {
            Ok(written) => return written,
            Err(RecvTimeoutError::Timeout) if !grace_is_over() => {}
            Err(_) => {
                return Err(io::Error::other(
                    "nobody was reading it when the signal came",
                ));
            }
        }
    }
}

fn cannot_block(stream: BorrowedFd, length: usize) -> bool {
    let has_room = || {
        let mut polled = [PollFd::new(&stream, PollFlags::OUT)];
        rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
    };
    let is_file = || {
        rustix::fs::fstat(stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
    };
    length <= libc::PIPE_BUF && has_room() || is_file()
}

fn grace_is_over() -> bool {
    static NOTICED: OnceLock<Instant> = OnceLock::new();
    signals::caught().is_some() && NOTICED.get_or_init(Instant::now).elapsed() > GRACE
}

fn write_blocking(stream: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            // The harness may have made its pipe non-blocking.
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
