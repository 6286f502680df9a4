//! A DNS query, and the replies to it.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

const MAX_QUERY_BYTES: usize = 512;
const TIME_TO_LIVE: u32 = 30;

pub struct Query {
    id: u16,
    question: Question<'static>,
    /// In lower case, with no dot at its end. It has only letters, digits, dots, `-` and `_`, so it
    /// is safe in a message and in a request to a proxy.
    pub name: String,
}

impl Query {
    /// `None` for anything but one question about such a name.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut packet = Packet::parse(bytes.get(..MAX_QUERY_BYTES).unwrap_or(bytes)).ok()?;
        let question = packet.questions.pop()?.into_owned();
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
        let labels = Vec::from_iter(question.qname.as_bytes());
        let is_fit = packet.questions.is_empty()
            && !packet.has_flags(PacketFlag::RESPONSE)
            && !labels.is_empty()
            && labels.iter().all(|label| label.iter().all(is_plain));
        let name = String::from_utf8(labels.join(&b'.'))
            .ok()?
            .to_ascii_lowercase();
        is_fit.then(|| Self {
            id: packet.id(),
            question,
            name,
        })
    }

    pub fn wants_ipv4(&self) -> bool {
        self.question.qtype == QTYPE::TYPE(TYPE::A)
    }

    pub fn wants_ipv6(&self) -> bool {
        self.question.qtype == QTYPE::TYPE(TYPE::AAAA)
    }

    /// Whether programs ask it beside what they need, and go on without an answer.
    pub fn is_incidental(&self) -> bool {
        self.wants_ipv6() || self.question.qtype == QTYPE::TYPE(TYPE::PTR)
    }

    /// The query with nothing but its question.
    pub fn bare(&self) -> Option<Vec<u8>> {
        let mut packet = Packet::new_query(self.id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        packet.questions.push(self.question.clone());
        packet.build_bytes_vec().ok()
    }

    /// With `None`, there is no such name. Only a query for addresses gets them.
    pub fn reply(&self, addresses: Option<&[Ipv4Addr]>) -> Option<Vec<u8>> {
        let mut packet = Packet::new_reply(self.id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        packet.questions.push(self.question.clone());
        let record = |address: &Ipv4Addr| {
            let data = RData::A((*address).into());
            ResourceRecord::new(self.question.qname.clone(), CLASS::IN, TIME_TO_LIVE, data)
        };
        match addresses {
            None => *packet.rcode_mut() = RCODE::NameError,
            Some(addresses) if self.wants_ipv4() => {
                packet.answers.extend(addresses.iter().map(record))
            }
            Some(_) => {}
        }
        packet.build_bytes_vec_compressed().ok()
    }
}
