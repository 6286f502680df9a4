//! One UDP flow: a socket on the host, for as long as it is used.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use nexus_record::connections::{Destination, Outcome};
use tokio::net::UdpSocket;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::dialer::Dialer;
use super::packets::MAX_PAYLOAD_BYTES;

const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// A payload that waits to be sent, and its share of the room for such.
pub type Datagram = (Vec<u8>, OwnedSemaphorePermit);

pub async fn connect(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = match server {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await.map(|()| socket)
}

/// Gives `deliver` each reply. An error means that the port is denied or closed.
pub async fn carry(
    dialer: &Dialer,
    wanted: &Destination,
    mut outgoing: mpsc::UnboundedReceiver<Datagram>,
    deliver: impl Fn(&[u8]),
) -> io::Result<()> {
    let to = dialer.admit_first(wanted).await?;
    let server = to
        .address
        .zip(to.port)
        .ok_or(io::ErrorKind::HostUnreachable);
    let socket = async { connect(server?.into()).await }.await;
    let outcome = socket
        .as_ref()
        .map_or(Outcome::Failed, |_| Outcome::Reached);
    dialer.note(to.clone(), outcome);
    let (socket, mut reply) = (socket?, Vec::with_capacity(MAX_PAYLOAD_BYTES));
    let mut revoked = std::pin::pin!(dialer.revoked(&to));
    loop {
        reply.clear();
        tokio::select! {
            biased;
            () = &mut revoked => return Err(io::ErrorKind::PermissionDenied.into()),
            datagram = outgoing.recv() => match datagram {
                Some((payload, _room)) => drop(socket.send(&payload).await?),
                None => return Ok(()),
            },
            received = socket.recv_buf(&mut reply) => received.map(|_| deliver(&reply))?,
            _ = socket.ready(tokio::io::Interest::ERROR) => return Err(io::ErrorKind::ConnectionRefused.into()),
            () = tokio::time::sleep(IDLE_TIMEOUT) => return Ok(()),
        }
    }
}
