//! A network that is only a loopback.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::checked;

const SIOCGSKNS: u32 = 0x894C;

/// Moves this thread into a new one. That is the slowest of the namespaces to make, so another
/// thread does it during `meanwhile`.
pub fn enter_private<T>(meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    let maker = std::thread::Builder::new().spawn(create)?;
    let done = meanwhile()?;
    let network = maker
        .join()
        .unwrap_or(Err(io::ErrorKind::Other.into()))
        .context("cannot make a network")?;
    rustix::thread::move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    Ok(done)
}

fn create() -> io::Result<OwnedFd> {
    // SAFETY: the flag leaves the table of descriptors shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut loopback = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as _,
        },
    };
    loopback.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as _));
    // SAFETY: the first request reads one `ifreq`, and of its union only the flags. The second
    // returns a new descriptor of the socket's namespace, which nothing else owns.
    unsafe {
        checked(libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &loopback,
        ))?;
        Ok(OwnedFd::from_raw_fd(
            checked(libc::ioctl(socket.as_raw_fd(), SIOCGSKNS as _))? as i32,
        ))
    }
}
