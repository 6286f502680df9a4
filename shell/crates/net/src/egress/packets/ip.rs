//! IPv4 packets: those that a container sends, and those that it gets in answer.

use std::net::SocketAddrV4;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{
    IcmpEchoHeader, Icmpv4Slice, Icmpv4Type, IpHeaders, IpNumber, Ipv4Slice, PacketBuilder,
    PacketBuilderStep, TcpSlice, UdpSlice,
};

/// The most that a UDP datagram can carry.
pub const MAX_PAYLOAD_BYTES: usize = 65_507;
const TIME_TO_LIVE: u8 = 64;
/// An error quotes the longest IP header, and the ports after it.
const QUOTED_BYTES: usize = 68;

/// The two ends of a flow. A ping's have no ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    /// The one in the container.
    pub inner: SocketAddrV4,
    pub outer: SocketAddrV4,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub ends: Ends,
    pub sequence: u32,
    /// Whether it is a SYN, and no answer to one.
    pub is_first: bool,
}

pub enum Packet<'a> {
    Segment(Segment),
    Datagram(Ends, &'a [u8]),
    Echo(Ends, IcmpEchoHeader, &'a [u8]),
}

impl<'a> Packet<'a> {
    /// `None` for a fragment, and for anything else that cannot be carried.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Slice::from_slice(bytes).ok()?;
        let (header, payload) = (ip.header(), ip.payload().payload);
        let ends = |inner, outer| Ends {
            inner: SocketAddrV4::new(header.source_addr(), inner),
            outer: SocketAddrV4::new(header.destination_addr(), outer),
        };
        match header.protocol() {
            _ if header.is_fragmenting_payload() => None,
            IpNumber::TCP => {
                let tcp = TcpSlice::from_slice(payload).ok()?;
                Some(Self::Segment(Segment {
                    ends: ends(tcp.source_port(), tcp.destination_port()),
                    sequence: tcp.sequence_number(),
                    is_first: tcp.syn() && !tcp.ack(),
                }))
            }
            IpNumber::UDP => {
                let udp = UdpSlice::from_slice(payload).ok()?;
                Some(Self::Datagram(
                    ends(udp.source_port(), udp.destination_port()),
                    udp.payload(),
                ))
            }
            IpNumber::ICMP => {
                let icmp = Icmpv4Slice::from_slice(payload).ok()?;
                let Icmpv4Type::EchoRequest(echo) = icmp.icmp_type() else {
                    return None;
                };
                Some(Self::Echo(ends(0, 0), echo, icmp.payload()))
            }
            _ => None,
        }
    }

    pub fn ends(&self) -> Ends {
        match self {
            Self::Segment(Segment { ends, .. })
            | Self::Datagram(ends, _)
            | Self::Echo(ends, ..) => *ends,
        }
    }
}

/// Makes a packet that parsed as a segment into one that comes in between these ends, and says where
/// its TCP header starts. Its two addresses only change places, so the IP checksum holds.
pub fn readdress(packet: &mut [u8], Ends { inner, outer }: Ends) -> u16 {
    let start = usize::from(packet[0] & 0xF) * 4;
    packet[12..20].copy_from_slice([outer.ip().octets(), inner.ip().octets()].as_flattened());
    let ports = [outer.port(), inner.port()].map(u16::to_be_bytes);
    packet[start..start + 4].copy_from_slice(ports.as_flattened());
    start as u16
}

fn inward(Ends { inner, outer }: Ends) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ipv4(outer.ip().octets(), inner.ip().octets(), TIME_TO_LIVE)
}

/// Refuses the connection that this segment asks for.
pub fn reset(Segment { ends, sequence, .. }: Segment) -> Option<Vec<u8>> {
    let (header, mut packet) = (
        inward(ends).tcp(ends.outer.port(), ends.inner.port(), 0, 0),
        Vec::new(),
    );
    let header = header.rst().ack(sequence.wrapping_add(1));
    header.write(&mut packet, &[]).ok().map(|()| packet)
}

/// `None` if the payload is too long.
pub fn datagram(ends: Ends, payload: &[u8]) -> Option<Vec<u8>> {
    let (header, mut packet) = (
        inward(ends).udp(ends.outer.port(), ends.inner.port()),
        Vec::new(),
    );
    header.write(&mut packet, payload).ok().map(|()| packet)
}

pub fn echo_reply(ends: Ends, echo: IcmpEchoHeader, payload: &[u8]) -> Option<Vec<u8>> {
    icmp(ends, Icmpv4Type::EchoReply(echo), payload)
}

/// Says that the port of this packet cannot be reached, or else its host.
pub fn unreachable(ends: Ends, packet: &[u8], is_port: bool) -> Option<Vec<u8>> {
    let what = if is_port {
        DestUnreachableHeader::Port
    } else {
        DestUnreachableHeader::Host
    };
    icmp(
        ends,
        Icmpv4Type::DestinationUnreachable(what),
        &packet[..packet.len().min(QUOTED_BYTES)],
    )
}

fn icmp(ends: Ends, kind: Icmpv4Type, payload: &[u8]) -> Option<Vec<u8>> {
    let mut packet = Vec::new();
    inward(ends)
        .icmpv4(kind)
        .write(&mut packet, payload)
        .ok()
        .map(|()| packet)
}
