//! Serves a container's tun device.
//!
//! There is no TCP stack here. Once the shell has connected from the host, it turns that flow's
//! packets back to a listener inside the container, and relays between the two sockets. So a
//! connection is refused or made just when the real one is.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nexus_base::{SLICE, lock};
use nexus_container::protocol::Uplink;
use nexus_record::connections::{Destination, Outcome, Protocol};
use rustix::net::sockopt::set_socket_linger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::dialer::{Dialer, Link, proxy_for};
use super::names::{Names, is_reserved};
use super::packets::{self, Ends, Flows, Packet, Query, Turn};
use super::{ping, proxy, udp};

/// The size of the `virtio_net_hdr` that comes before each packet.
const PREFIX_BYTES: usize = 10;
/// So that names are still found while connections wait.
const SPARE_FOR_QUERIES: usize = 16;
const MAX_WAITING_UDP_BYTES: usize = 8 << 20;
/// The container's kernel answers at once, unless its program has given up.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(5);

struct Tun {
    device: AsyncFd<OwnedFd>,
    /// The container's own.
    address: Ipv4Addr,
    dialer: Arc<Dialer>,
    names: Names,
    flows: Mutex<Flows>,
    /// The flows that wait for their socket, by the address that the listener will see.
    waiting: Mutex<HashMap<SocketAddr, oneshot::Sender<TcpStream>>>,
}

/// Who takes a TCP connection.
enum Server {
    Real(Box<Link>),
    /// Ours, which passes each request to the operator's.
    Proxy,
    Names,
}

/// Hands each new flow to a task of its own.
struct Dispatcher {
    tun: Arc<Tun>,
    tasks: JoinSet<()>,
    max_flows: usize,
    /// The UDP flows, with the one that was last used at the back.
    udp_flows: VecDeque<(Ends, mpsc::UnboundedSender<udp::Datagram>)>,
    udp_room: Arc<Semaphore>,
}

pub async fn serve(
    device: OwnedFd,
    listener: OwnedFd,
    dialer: Arc<Dialer>,
    max_flows: usize,
) -> io::Result<Infallible> {
    rustix::io::ioctl_fionbio(&device, true)?;
    rustix::io::ioctl_fionbio(&listener, true)?;
    let listener = TcpListener::from_std(listener.into())?;
    let SocketAddr::V4(own) = listener.local_addr()? else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    // SAFETY: an `OwnedFd` is one open descriptor for as long as it lives.
    let device = unsafe { AsyncFd::register_with_interest(device, Interest::READABLE) }?;
    let tun = Arc::new(Tun {
        device,
        address: *own.ip(),
        dialer,
        names: Names::default(),
        flows: Mutex::new(Flows::new(own)),
        waiting: Mutex::default(),
    });
    let mut dispatcher = Dispatcher {
        tun: Arc::clone(&tun),
        tasks: JoinSet::new(),
        max_flows,
        udp_flows: VecDeque::new(),
        udp_room: Arc::new(Semaphore::new(MAX_WAITING_UDP_BYTES)),
    };
    let read_packets = async {
        let mut buffer = vec![0; PREFIX_BYTES + usize::from(u16::MAX)];
        loop {
            let read = |device: &OwnedFd| Ok(rustix::io::read(device, &mut buffer[..])?);
            let length = tun.device.async_io(Interest::READABLE, read).await?;
            dispatcher.take(buffer.get_mut(PREFIX_BYTES..length).unwrap_or_default());
        }
    };
    tokio::select! {
        ended = read_packets => ended,
        ended = tun.accept(listener) => ended,
    }
}

impl Dispatcher {
    fn take(&mut self, bytes: &mut [u8]) {
        let tun = Arc::clone(&self.tun);
        match Packet::parse(bytes).filter(|it| *it.ends().inner.ip() == tun.address) {
            Some(Packet::Segment(segment)) => {
                let turn = lock(&tun.flows).turn(segment);
                match turn {
                    Turn::Reflect(ends) => tun.reflect(bytes, ends),
                    Turn::Begin if self.has_room(Protocol::Tcp, segment.ends) => {
                        let (port, syn) = (lock(&tun.flows).begin(segment), bytes.to_vec());
                        self.spawn(async move {
                            drop(tun.carry_tcp(segment, port, syn).await);
                            lock(&tun.flows).end(port);
                        });
                    }
                    // With no room, the command's own kernel tries again.
                    Turn::Begin | Turn::Drop => {}
                }
            }
            Some(Packet::Datagram(ends, payload)) if is_for_name_server(ends) => {
                if let Some(query) = Query::parse(payload)
                    && self.has_room(Protocol::Udp, ends)
                {
                    self.spawn(async move {
                        let reply = tun.names.answer(&tun.dialer, &query).await;
                        tun.send(reply.and_then(|reply| packets::datagram(ends, &reply)));
                    });
                }
            }
            Some(Packet::Datagram(ends, payload)) => {
                self.take_datagram(ends, payload.to_vec(), bytes)
            }
            Some(Packet::Echo(ends, echo, payload)) if self.has_room(Protocol::Icmp, ends) => {
                let reply = packets::echo_reply(ends, echo, payload);
                let refusal = packets::unreachable(ends, bytes, false);
                self.spawn(async move {
                    if is_reserved(*ends.outer.ip()) {
                        return tun.send(reply);
                    }
                    match ping::answers(&tun.dialer, &tun.destination(Protocol::Icmp, ends)).await {
                        Ok(true) => tun.send(reply),
                        Ok(false) => {}
                        Err(_) => tun.send(refusal),
                    }
                });
            }
            Some(Packet::Echo(..)) | None => {}
        }
    }

    fn take_datagram(&mut self, ends: Ends, payload: Vec<u8>, packet: &[u8]) {
        let Ok(room) = Arc::clone(&self.udp_room).try_acquire_many_owned(packet.len() as u32)
        else {
            return;
        };
        let known = self.udp_flows.iter().rposition(|(other, _)| *other == ends);
        let sender = match known.and_then(|index| self.udp_flows.remove(index)) {
            Some((_, sender)) if !sender.is_closed() => sender,
            _ if !self.has_room(Protocol::Udp, ends) => return,
            _ => {
                let (tun, (sender, outgoing)) = (Arc::clone(&self.tun), mpsc::unbounded_channel());
                let refusal = packets::unreachable(ends, packet, true);
                self.spawn(async move {
                    let wanted = tun.destination(Protocol::Udp, ends);
                    let deliver = |reply: &[u8]| tun.send(packets::datagram(ends, reply));
                    if udp::carry(&tun.dialer, &wanted, outgoing, deliver)
                        .await
                        .is_err()
                    {
                        tun.send(refusal);
                    }
                });
                sender
            }
        };
        drop(sender.send((payload, room)));
        self.udp_flows.push_back((ends, sender));
        // Nothing says when such a flow is over, so they must not crowd out the rest.
        if self.udp_flows.len() > self.max_flows / 2 {
            self.udp_flows.pop_front();
        }
    }

    fn has_room(&mut self, protocol: Protocol, ends: Ends) -> bool {
        while self.tasks.try_join_next().is_some() {}
        let spare = if is_for_name_server(ends) {
            SPARE_FOR_QUERIES
        } else {
            0
        };
        let is_full = self.tasks.len() >= self.max_flows + spare;
        if is_full {
            self.tun
                .dialer
                .note(self.tun.destination(protocol, ends), Outcome::OverLimit);
        }
        !is_full
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }
}

fn is_for_name_server(ends: Ends) -> bool {
    ends.outer == SocketAddrV4::new(Uplink::Tun.name_server(), 53)
}

impl Tun {
    fn destination(&self, protocol: Protocol, Ends { outer, .. }: Ends) -> Destination {
        let port = (protocol != Protocol::Icmp).then_some(outer.port());
        self.names
            .destination(&self.dialer, protocol, *outer.ip(), port)
    }

    /// A packet that is lost here is as one that a network loses.
    fn write(&self, prefix: [u8; PREFIX_BYTES], packet: &[u8]) {
        let _ = rustix::io::writev(&self.device, &[IoSlice::new(&prefix), IoSlice::new(packet)]);
    }

    fn send(&self, packet: Option<Vec<u8>>) {
        packet.inspect(|packet| self.write([0; PREFIX_BYTES], packet));
    }

    /// The prefix says that the checksum is yet to be computed, so the kernel does not check it.
    fn reflect(&self, packet: &mut [u8], ends: Ends) {
        const NEEDS_CHECKSUM: u8 = 1;
        const CHECKSUM_OFFSET: u16 = 16;
        let [start, offset] =
            [packets::readdress(packet, ends), CHECKSUM_OFFSET].map(u16::to_ne_bytes);
        let prefix = [
            NEEDS_CHECKSUM,
            0,
            0,
            0,
            0,
            0,
            start[0],
            start[1],
            offset[0],
            offset[1],
        ];
        self.write(prefix, packet);
    }

    /// A socket that no flow waits for is a command's own attempt on the listener.
    async fn accept(&self, listener: TcpListener) -> io::Result<Infallible> {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    drop(lock(&self.waiting).remove(&peer).map(|it| it.send(socket)))
                }
                Err(_) => tokio::time::sleep(SLICE).await,
            }
        }
    }

    async fn carry_tcp(
        &self,
        first: packets::Segment,
        port: u16,
        mut syn: Vec<u8>,
    ) -> io::Result<()> {
        let wanted = self.destination(Protocol::Tcp, first.ends);
        let is_web = wanted.port == Some(80)
            && matches!(proxy_for(&wanted), Ok(Some(it)) if it.speaks_http());
        let server = if is_for_name_server(first.ends) {
            Ok(Server::Names)
        } else if is_web {
            self.dialer.admit(&wanted).await.map(|_| Server::Proxy)
        } else {
            self.dialer
                .connect(&wanted, false)
                .await
                .map(|link| Server::Real(link.into()))
        };
        let Ok(server) = server else {
            self.send(packets::reset(first));
            return Ok(());
        };

        let (ends, (sender, accepted)) =
            (lock(&self.flows).open(first.ends, port), oneshot::channel());
        lock(&self.waiting).insert(ends.outer.into(), sender);
        self.reflect(&mut syn, ends);
        let accepted = tokio::time::timeout(ACCEPT_TIMEOUT, accepted).await;
        lock(&self.waiting).remove(&ends.outer.into());
        let mut client = accepted?.map_err(io::Error::other)?;
        let mut link = match server {
            Server::Names => return self.names.serve(&self.dialer, client).await,
            Server::Proxy => return proxy::serve(client, &self.dialer, Some(&wanted)).await,
            Server::Real(link) => link,
        };
        client.set_nodelay(true)?;
        // Unless both ends close it, each gets a reset, and cannot take a part for the whole.
        let linger = |sockets: [&TcpStream; 2], time| {
            sockets
                .iter()
                .try_for_each(|it| set_socket_linger(it, time))
        };
        linger([&client, &link.stream], Some(Duration::ZERO))?;
        self.dialer
            .relay(&link.to, &mut client, &mut link.stream)
            .await?;
        Ok(linger([&client, &link.stream], None)?)
    }
}
