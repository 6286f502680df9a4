//! A container's name server. It remembers its answers, so that a connection to an address is known
//! by the name that led there.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use nexus_base::lock;
use nexus_container::protocol::{GATEWAY, MAIN_ADDRESS, MAX_SERVICES, Uplink};
use nexus_record::connections::{Destination, Outcome, Protocol};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dialer::{Dialer, proxy_for};
use super::packets::Query;
use super::udp;

const MAX_REMEMBERED: usize = 4096;
/// So many fit in an answer of 512 bytes, whatever the name.
const MAX_ADDRESSES: usize = 12;
const TRUNCATED: u8 = 2;
const FORWARD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Names(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    /// The latest first.
    answers: VecDeque<Answer>,
    stand_ins_made: u16,
}

#[derive(PartialEq)]
struct Answer {
    name: String,
    address: Ipv4Addr,
    /// The address is one of ours, and a connection to it is one to the name.
    is_stand_in: bool,
}

pub fn lookup_of(name: String) -> Destination {
    Destination {
        name: Some(name),
        ..Destination::unknown(Protocol::Dns)
    }
}

/// Whether it means something else in a container than on the host.
pub fn is_reserved(address: Ipv4Addr) -> bool {
    address.is_loopback()
        || address.is_unspecified()
        || [GATEWAY, Uplink::Tun.name_server()].contains(&address)
}

fn may_be_a_services(address: Ipv4Addr) -> bool {
    address.to_bits().wrapping_sub(MAIN_ADDRESS.to_bits()) < MAX_SERVICES.into()
}

impl Names {
    /// Where a packet to this address is meant to go. Of several names, one that is admitted counts.
    pub fn destination(
        &self,
        dialer: &Dialer,
        protocol: Protocol,
        address: Ipv4Addr,
        port: Option<u16>,
    ) -> Destination {
        let bare = Destination {
            name: None,
            address: Some(address.into()),
            port,
            protocol,
        };
        let named = |answer: &Answer| Destination {
            name: Some(answer.name.clone()),
            address: bare.address.filter(|_| !answer.is_stand_in),
            ..bare.clone()
        };
        let remembered = lock(&self.0);
        let found = || {
            remembered
                .answers
                .iter()
                .filter(|it| it.address == address)
                .map(named)
        };
        let admitted = found().find(|to| dialer.policy.borrow().admit(to).is_ok());
        admitted.or_else(|| found().next()).unwrap_or(bare)
    }

    /// The reply to a query.
    pub async fn answer(&self, dialer: &Dialer, query: &Query) -> Option<Vec<u8>> {
        let (name, wants_ipv4) = (&query.name, query.wants_ipv4());
        if name == "localhost" || name.ends_with(".localhost") {
            return query.reply(Some(&[Ipv4Addr::LOCALHOST]));
        }
        let admitted = dialer.policy.borrow().admit_lookup(name);
        let outcome = match admitted {
            Err(outcome) => outcome,
            Ok(()) if query.wants_ipv6() => return query.reply(Some(&[])),
            Ok(()) if !wants_ipv4 => {
                let reply = tokio::time::timeout(FORWARD_TIMEOUT, forward(query)).await;
                return reply
                    .ok()
                    .and_then(Result::ok)
                    .or_else(|| query.reply(None));
            }
            Ok(()) => match &self.addresses_of(dialer, name).await[..] {
                [] => Outcome::Failed,
                addresses => return query.reply(Some(addresses)),
            },
        };
        if !query.is_incidental() {
            dialer.note(lookup_of(name.clone()), outcome);
        }
        query.reply(None)
    }

    /// Answers a client that asks over TCP.
    pub async fn serve(&self, dialer: &Dialer, mut client: TcpStream) -> io::Result<()> {
        while let Some(query) = Query::parse(&read_message(&mut client).await?) {
            let reply = self.answer(dialer, &query).await.unwrap_or_default();
            write_message(&mut client, &reply).await?;
        }
        Ok(())
    }

    /// A name gets a stand-in if its own addresses would not lead out of the container, or if the
    /// operator's proxy is to find them.
    async fn addresses_of(&self, dialer: &Dialer, name: &str) -> Vec<Ipv4Addr> {
        let is_proxied = |port| {
            let to = Destination {
                port: Some(port),
                ..lookup_of(name.to_owned())
            };
            matches!(proxy_for(&to), Ok(Some(_)))
        };
        let mut usable = Vec::new();
        if !is_proxied(80) && !is_proxied(443) {
            let found = dialer.look_up(name).await;
            if found.is_empty() {
                return usable;
            }
            let ipv4 = found.into_iter().filter_map(|it| match it {
                IpAddr::V4(address) => Some(address),
                IpAddr::V6(_) => None,
            });
            let leading_out = ipv4.filter(|it| !is_reserved(*it) && !may_be_a_services(*it));
            usable.extend(leading_out.take(MAX_ADDRESSES));
        }
        let (mut remembered, is_stand_in) = (lock(&self.0), usable.is_empty());
        if is_stand_in {
            usable.push(remembered.stand_in_for(name));
        }
        for &address in &usable {
            let answer = Answer {
                name: name.to_owned(),
                address,
                is_stand_in,
            };
            remembered.answers.retain(|other| *other != answer);
            remembered.answers.push_front(answer);
        }
        remembered.answers.truncate(MAX_REMEMBERED);
        usable
    }
}

impl Remembered {
    /// From the range that is kept for benchmarks, which no real server has.
    fn stand_in_for(&mut self, name: &str) -> Ipv4Addr {
        if let Some(known) = self
            .answers
            .iter()
            .find(|it| it.is_stand_in && it.name == name)
        {
            return known.address;
        }
        self.stand_ins_made = self.stand_ins_made.wrapping_add(1);
        let [high, low] = self.stand_ins_made.to_be_bytes();
        Ipv4Addr::new(198, 19, high, low)
    }
}

/// Asks the host's own name server for a record that is no address.
async fn forward(query: &Query) -> io::Result<Vec<u8>> {
    let settings = std::fs::read_to_string("/etc/resolv.conf")?;
    let mut servers = settings
        .lines()
        .filter_map(|line| line.strip_prefix("nameserver"));
    let server = servers.find_map(|rest| rest.split_whitespace().next()?.parse().ok());
    let server = SocketAddr::new(server.ok_or(io::ErrorKind::NotFound)?, 53);
    let question = query.bare().ok_or(io::ErrorKind::InvalidInput)?;
    let (socket, mut reply) = (udp::connect(server).await?, Vec::with_capacity(512));
    socket.send(&question).await?;
    socket.recv_buf(&mut reply).await?;
    if reply.get(2).is_none_or(|flags| flags & TRUNCATED == 0) {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect(server).await?;
    write_message(&mut stream, &question).await?;
    read_message(&mut stream).await
}

async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = (message.len() as u16).to_be_bytes();
    stream.write_all(&[&length, message].concat()).await
}
