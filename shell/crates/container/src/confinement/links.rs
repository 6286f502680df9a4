//! Joins two containers' networks with a pair of virtual Ethernet devices. This runs in the shell,
//! which has every right over the namespaces that it made, and so needs none on the host.
//!
//! Each pair of services has a link of its own. With no bridge and no forwarding, a service reaches
//! just those that it is linked to.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Pid;

use super::network::MTU;

const VETH_INFO_PEER: u16 = 1;
const HEADER_BYTES: usize = 16;

/// One end of a link.
pub struct LinkEnd<'a> {
    pub init: Pid,
    /// A socket of its network, from [`crate::protocol::Descriptor::Netlink`].
    pub netlink: BorrowedFd<'a>,
    pub address: Ipv4Addr,
}

pub fn link(one: &LinkEnd, other: &LinkEnd) -> io::Result<()> {
    // A device is numbered and named for the address that it leads to.
    let index = |peer: &LinkEnd| 100 + u32::from(peer.address.octets()[3]);
    let device = |peer: &LinkEnd| {
        let name = attribute(
            libc::IFLA_IFNAME,
            format!("veth{}\0", index(peer)).as_bytes(),
        );
        let mtu = attribute(libc::IFLA_MTU, &MTU.to_ne_bytes());
        [link_message(index(peer), 0), name, mtu].concat()
    };
    let place = attribute(
        libc::IFLA_NET_NS_PID,
        &other.init.as_raw_pid().to_ne_bytes(),
    );
    let far_end = attribute(VETH_INFO_PEER, &[device(one), place].concat());
    let kind = [
        attribute(libc::IFLA_INFO_KIND, b"veth"),
        attribute(libc::IFLA_INFO_DATA, &far_end),
    ];
    let pair = [
        device(other),
        attribute(libc::IFLA_LINKINFO, &kind.concat()),
    ];
    request(one, libc::RTM_NEWLINK, &pair.concat())?;
    for (own, peer) in [(one, other), (other, one)] {
        let addresses = [
            vec![libc::AF_INET as u8, 32, 0, 0],
            index(peer).to_ne_bytes().into(),
            attribute(libc::IFA_LOCAL, &own.address.octets()),
            attribute(libc::IFA_ADDRESS, &peer.address.octets()),
        ];
        request(own, libc::RTM_NEWADDR, &addresses.concat())?;
        let up = link_message(index(peer), libc::IFF_UP.cast_unsigned());
        request(own, libc::RTM_SETLINK, &up)?;
    }
    Ok(())
}

/// An `ifinfomsg` that sets these flags.
fn link_message(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, flags].map(u32::to_ne_bytes).concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The kernel has done it, and answered, by the time that it is sent.
fn request(end: &LinkEnd, kind: u16, body: &[u8]) -> io::Result<()> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let message = [
        &length[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        body,
    ];
    // With an address, the rights that count are the sender's, and not those of the socket's maker.
    let kernel = SocketAddrNetlink::new(0, 0);
    rustix::net::sendto(end.netlink, &message.concat(), SendFlags::empty(), &kernel)?;
    let mut answer = [0; HEADER_BYTES + 4];
    rustix::net::recv(end.netlink, &mut answer, RecvFlags::empty())?;
    match answer.last_chunk().copied().map(i32::from_ne_bytes) {
        Some(0) | None => Ok(()),
        Some(error) => Err(io::Error::from_raw_os_error(-error)),
    }
}
