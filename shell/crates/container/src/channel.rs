//! Messages between the shell and an init process: a length, then JSON, with descriptors alongside.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const SPACE: usize = rustix::cmsg_space!(ScmRights(64));

#[cfg(target_os = "linux")]
const RECEIVING: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVING: RecvFlags = RecvFlags::empty();

pub struct Channel<'a> {
    pub socket: &'a UnixStream,
    /// Called whenever the socket's own timeout passes. An error ends the wait.
    pub keep_waiting: &'a dyn Fn() -> io::Result<()>,
}

/// The one message in all that was read from a socket.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(bytes.get(size_of::<usize>()..)?).ok()
}

impl<'a> Channel<'a> {
    /// Waits as long as it takes.
    pub fn blocking(socket: &'a UnixStream) -> Self {
        Self {
            socket,
            keep_waiting: &|| Ok(()),
        }
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let bytes = [&body.len().to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut alongside = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            alongside.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (socket, bytes) = (self.socket, [IoSlice::new(rest)]);
            let send = || rustix::net::sendmsg(socket, &bytes, &mut alongside, SendFlags::empty());
            let sent = self.retrying(send)?;
            alongside.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut length, mut descriptors) = ([0; size_of::<usize>()], Vec::new());
        self.fill(&mut length, &mut descriptors)?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        self.fill(&mut body, &mut descriptors)?;
        Ok((serde_json::from_slice(&body)?, descriptors))
    }

    fn fill(&self, mut rest: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<()> {
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); SPACE];
            let mut alongside = RecvAncillaryBuffer::new(&mut space);
            let (socket, mut bytes) = (self.socket, [IoSliceMut::new(rest)]);
            let receive = || rustix::net::recvmsg(socket, &mut bytes, &mut alongside, RECEIVING);
            let received = self.retrying(receive)?;
            if received.bytes == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            // The kernel drops the descriptors for which this process has no room.
            if received.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
                return Err(Errno::MFILE.into());
            }
            for message in alongside.drain() {
                if let RecvAncillaryMessage::ScmRights(received) = message {
                    descriptors.extend(received);
                }
            }
            rest = &mut rest[received.bytes..];
        }
        Ok(())
    }

    fn retrying<T>(&self, mut call: impl FnMut() -> Result<T, Errno>) -> io::Result<T> {
        loop {
            match call() {
                Err(Errno::AGAIN | Errno::INTR) => (self.keep_waiting)()?,
                result => return Ok(result?),
            }
        }
    }
}
