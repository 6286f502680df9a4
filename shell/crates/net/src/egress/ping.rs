//! Pings a host for a command. The request is the shell's own, so nothing of the command's leaves.

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::time::Duration;

use etherparse::{IcmpEchoHeader, Icmpv4Header, Icmpv4Type};
use nexus_base::lock;
use nexus_record::connections::{Destination, Outcome};
use rustix::net::{AddressFamily, SocketType, ipproto};
use tokio::net::UdpSocket;

use super::dialer::Dialer;

const TIMEOUT: Duration = Duration::from_secs(5);
const ECHO_REPLY: u8 = 0;

/// Says whether the host answered. An error means that it was denied, or could not be asked.
pub async fn answers(dialer: &Dialer, wanted: &Destination) -> io::Result<bool> {
    let to = dialer.admit_first(wanted).await?;
    lock(&dialer.log).add(to.clone(), Outcome::Failed, 1);
    let Some(IpAddr::V4(address)) = to.address else {
        return Err(io::ErrorKind::HostUnreachable.into());
    };
    let Ok(echoed) = tokio::time::timeout(TIMEOUT, echo(SocketAddrV4::new(address, 0))).await
    else {
        return Ok(false);
    };
    echoed
        .map(|()| lock(&dialer.log).settle(&to, Outcome::Reached))
        .map(|()| true)
}

/// The first kind of socket is for the groups in `ping_group_range`, and the second for root.
async fn echo(host: SocketAddrV4) -> io::Result<()> {
    let open = |kind| rustix::net::socket(AddressFamily::INET, kind, Some(ipproto::ICMP));
    let socket = open(SocketType::DGRAM).or_else(|_| open(SocketType::RAW))?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    let socket = UdpSocket::from_std(socket.into())?;
    socket.connect(host).await?;

    let mark = getrandom::u64().map_err(io::Error::other)?.to_ne_bytes();
    let kind = Icmpv4Type::EchoRequest(IcmpEchoHeader { id: 0, seq: 0 });
    let request = [
        &Icmpv4Header::with_checksum(kind, &mark).to_bytes()[..],
        &mark,
    ]
    .concat();
    socket.send(&request).await?;
    let mut reply = [0; 128];
    loop {
        // A raw socket gets every reply from that host, each after its IP header.
        let length = socket.recv(&mut reply).await?;
        let message = &reply[length.saturating_sub(request.len())..length];
        if message.first() == Some(&ECHO_REPLY) && message.ends_with(&mark) {
            return Ok(());
        }
    }
}
