//! What holds of any packets at all. The property tests and the fuzzer both run [`check`].

use std::net::{Ipv4Addr, SocketAddrV4};

use etherparse::{Ipv4HeaderSlice, SlicedPacket};

use super::dns::Query;
use super::flows::{Flows, Turn};
use super::ip::{self, Ends, Packet};

const OWN: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const LISTENER: SocketAddrV4 = SocketAddrV4::new(OWN, 2);

/// Takes packets as the tun device's server does. A server with an odd port is allowed.
pub fn check(packets: impl IntoIterator<Item = Vec<u8>>) {
    let (mut flows, mut allowed) = (Flows::new(LISTENER), Vec::new());
    for mut bytes in packets {
        check_query(&bytes);
        // A packet from any other address is dropped at once.
        bytes
            .iter_mut()
            .skip(12)
            .zip(OWN.octets())
            .for_each(|(byte, own)| *byte = own);
        let Some(packet) = Packet::parse(&bytes) else {
            continue;
        };
        let ends = packet.ends();
        check_answer(ip::unreachable(ends, &bytes, true), ends);
        let segment = match packet {
            Packet::Segment(segment) => segment,
            Packet::Datagram(_, payload) => {
                check_query(payload);
                check_answer(ip::datagram(ends, payload), ends);
                continue;
            }
            Packet::Echo(_, echo, payload) => {
                check_answer(ip::echo_reply(ends, echo, payload), ends);
                continue;
            }
        };
        match flows.turn(segment) {
            Turn::Begin => {
                let port = flows.begin(segment);
                assert!(
                    matches!(flows.turn(segment), Turn::Drop),
                    "it passed unchecked"
                );
                if ends.outer.port() % 2 == 1 {
                    allowed.push([ends, flows.open(ends, port)]);
                } else {
                    check_answer(ip::reset(segment), ends);
                    flows.end(port);
                }
            }
            Turn::Reflect(new) => {
                let joins = |pair: &[Ends; 2]| *pair == [ends, new] || *pair == [new, ends];
                assert!(allowed.iter().any(joins), "it left its own flow");
                let before = header_checksum(&bytes);
                ip::readdress(&mut bytes, new);
                assert_eq!(header_checksum(&bytes), before);
                let (inner, outer) = (new.outer, new.inner);
                assert_eq!(
                    Packet::parse(&bytes).map(|it| it.ends()),
                    Some(Ends { inner, outer })
                );
            }
            Turn::Drop => {}
        }
    }
}

fn header_checksum(packet: &[u8]) -> Option<u16> {
    Some(
        Ipv4HeaderSlice::from_slice(packet)
            .ok()?
            .to_header()
            .calc_header_checksum(),
    )
}

/// An answer is well formed, and goes to whoever asked.
fn check_answer(packet: Option<Vec<u8>>, ends: Ends) {
    let packet = packet.unwrap_or_default();
    assert!(SlicedPacket::from_ip(&packet).is_ok_and(|it| it.transport.is_some()));
    assert_eq!(
        packet[12..20],
        [ends.outer.ip().octets(), OWN.octets()].concat()
    );
}

fn check_query(bytes: &[u8]) {
    let Some(query) = Query::parse(bytes) else {
        return;
    };
    assert!(
        query
            .name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
    );
    let again = query.bare().and_then(|bare| Query::parse(&bare));
    assert_eq!(again.map(|it| it.name).as_ref(), Some(&query.name));
    let reply = query.reply(Some(&[OWN; 12])).unwrap_or_default();
    assert!(reply.len() <= 512 && reply.starts_with(&bytes[..2]));
    let answers = simple_dns::Packet::parse(&reply).map(|it| it.answers.len());
    assert_eq!(answers.ok(), Some(if query.wants_ipv4() { 12 } else { 0 }));
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// There are few addresses and ports, so that packets meet each other's flows.
    fn packet() -> impl Strategy<Value = Vec<u8>> {
        let ends = (1..3_u8, 1..4_u16, 1..4_u16);
        (0..6, ends, 0..2_u32, "[a-cA.\n]{0,70}").prop_map(
            |(kind, (host, from, to), sequence, name)| {
                let (ip, mut packet) = (
                    PacketBuilder::ipv4(OWN.octets(), [192, 0, 2, host], 9),
                    Vec::new(),
                );
                let mut query = vec![0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
                for label in name.split('.') {
                    query.extend([&[label.len() as u8], label.as_bytes()].concat());
                }
                query.extend([0, 0, to as u8, 0, 1]);
                match kind {
                    0 | 1 => ip.tcp(from, to, sequence, 0).syn().write(&mut packet, &[]),
                    2 | 3 => ip
                        .tcp(from, to, sequence, 0)
                        .ack(1)
                        .write(&mut packet, &query),
                    4 => ip.udp(from, to).write(&mut packet, &query),
                    _ => ip.icmpv4_echo_request(from, to).write(&mut packet, &query),
                }
                .unwrap();
                packet
            },
        )
    }

    fn damaged_packet() -> impl Strategy<Value = Vec<u8>> {
        let damage = (vec(any::<(Index, u8)>(), 0..3), any::<Option<Index>>());
        (packet(), damage).prop_map(|(mut packet, (changes, cut))| {
            for (index, byte) in changes {
                *index.get_mut(&mut packet) = byte;
            }
            packet.truncate(cut.map_or(usize::MAX, |cut| cut.index(packet.len())));
            packet
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_packet_leaves_its_flow_or_gets_a_malformed_answer(
            packets in vec(prop_oneof![packet(), damaged_packet()], 0..60),
        ) {
            check(packets);
        }
    }
}
