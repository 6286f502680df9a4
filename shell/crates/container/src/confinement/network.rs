//! Sets up a container's own network. Whatever leaves it goes through a descriptor that the shell gets.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use libc::__c_anonymous_ifr_ifru as Setting;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};

use super::calls::{checked, tune};
use crate::protocol::{Descriptor, GATEWAY, Network, SHELL_PORT, TUN_DEVICE, Uplink};

const INTERFACE: &CStr = c"eth0";
const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);
/// The shell reads and writes each packet, so there should be few.
pub const MTU: i32 = 65_520;
const BACKLOG: i32 = 1024;

/// `groups` is the first and the last of the container's, all of which may ping.
pub fn set_up(network: Network, (first, last): (u32, u32)) -> Result<Vec<(Descriptor, OwnedFd)>> {
    let control = socket(SocketType::DGRAM, None)?;
    raise(&control, c"lo").context("cannot raise loopback")?;
    tune("net/ipv4/ip_unprivileged_port_start", 0);
    tune("net/ipv4/ping_group_range", format!("{first} {last}"));
    if network.uplink == Uplink::Tun || network.has_peers {
        // As under Docker, only loopback has IPv6.
        tune("net/ipv6/conf/default/disable_ipv6", 1);
    }
    let mut descriptors = Vec::new();
    if network.has_peers {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let netlink = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        descriptors.push((Descriptor::Netlink, netlink));
    }
    match network.uplink {
        Uplink::Tun => {
            let tun = make_tun(&control, network.address).context("cannot make a tun device")?;
            let listener = TcpListener::bind((network.address, SHELL_PORT))?;
            rustix::net::listen(&listener, BACKLOG)?;
            descriptors.push((Descriptor::Tun, tun));
            descriptors.push((Descriptor::TunListener, listener.into()));
        }
        // A raw socket takes no port from the container.
        Uplink::Tap => {
            let tap = socket(SocketType::RAW, Some(ipproto::UDP))?;
            rustix::net::bind(&tap, &SocketAddrV4::new(Uplink::Tap.name_server(), 0))?;
            descriptors.push((Descriptor::QueryTap, tap));
        }
    }
    if network.has_proxy {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, SHELL_PORT))?;
        descriptors.push((Descriptor::ProxyListener, listener.into()));
    }
    Ok(descriptors)
}

fn socket(kind: SocketType, protocol: Option<rustix::net::Protocol>) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(
        AddressFamily::INET,
        kind,
        flags,
        protocol,
    )?)
}

fn make_tun(control: &OwnedFd, own: Ipv4Addr) -> io::Result<OwnedFd> {
    let tun = OwnedFd::from(File::options().read(true).write(true).open(TUN_DEVICE)?);
    let ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    configure(
        &tun,
        libc::TUNSETIFF as _,
        INTERFACE,
        Setting { ifru_flags },
    )?;
    // It goes with the namespace. To remove it as the descriptor closes would take 30 ms. No
    // packet leaves memory, so none needs a checksum.
    for (request, value) in [
        (libc::TUNSETPERSIST, 1),
        (libc::TUNSETOFFLOAD, libc::TUN_F_CSUM),
    ] {
        // SAFETY: these requests take a plain number.
        checked(unsafe { libc::ioctl(tun.as_raw_fd(), request, libc::c_ulong::from(value)) })?;
    }
    let [own, mask] = [own, NETMASK].map(|it| Setting {
        ifru_addr: address(it),
    });
    configure(
        control,
        libc::SIOCSIFMTU,
        INTERFACE,
        Setting { ifru_mtu: MTU },
    )?;
    configure(control, libc::SIOCSIFADDR, INTERFACE, own)?;
    configure(control, libc::SIOCSIFNETMASK, INTERFACE, mask)?;
    raise(control, INTERFACE)?;

    // SAFETY: the structure is plain numbers and a pointer that may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    [route.rt_dst, route.rt_genmask] = [address(Ipv4Addr::UNSPECIFIED); 2];
    (route.rt_gateway, route.rt_flags) = (address(GATEWAY), libc::RTF_UP | libc::RTF_GATEWAY);
    // SAFETY: this request reads one such structure.
    checked(unsafe { libc::ioctl(control.as_raw_fd(), libc::SIOCADDRT as _, &route) })?;
    Ok(tun)
}

fn raise(control: &OwnedFd, interface: &CStr) -> io::Result<()> {
    let ifru_flags = libc::IFF_UP as _;
    configure(
        control,
        libc::SIOCSIFFLAGS,
        interface,
        Setting { ifru_flags },
    )
}

/// `request` is one of those that take an `ifreq`.
fn configure(
    file: impl AsFd,
    request: libc::c_ulong,
    interface: &CStr,
    ifr_ifru: Setting,
) -> io::Result<()> {
    let ifr_name = std::array::from_fn(|at| *interface.to_bytes().get(at).unwrap_or(&0) as _);
    let mut whole = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the request reads one `ifreq`, and of its union only the field that was set.
    checked(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request as _, &mut whole) }).map(drop)
}

/// A `sockaddr_in` with no port.
fn address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|octet| octet as _));
    let sa_family = libc::AF_INET as _;
    libc::sockaddr { sa_family, sa_data }
}
