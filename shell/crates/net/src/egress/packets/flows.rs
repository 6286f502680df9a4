//! The table by which TCP segments are turned back into the container.
//!
//! Each flow gets a port that no other has. The listener sees it as a connection from that port of
//! the server's address, and the listener's replies to there go to the command, as the server's.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddrV4;

use super::ip::{Ends, Segment};

/// The kernel may still be sending what a flow wrote before it ended, so this many such are kept.
const MAX_ENDED: usize = 8192;

pub struct Flows {
    listener: SocketAddrV4,
    by_port: HashMap<u16, Flow>,
    /// The port of the latest flow between these ends.
    ports: HashMap<Ends, u16>,
    ended: VecDeque<u16>,
    last_port: u16,
}

struct Flow {
    ends: Ends,
    first_sequence: u32,
    /// Whether the shell has connected.
    is_open: bool,
}

/// What to do with a segment.
pub enum Turn {
    /// Send it back in, between these ends.
    Reflect(Ends),
    /// It asks for a new flow.
    Begin,
    Drop,
}

impl Flows {
    pub fn new(listener: SocketAddrV4) -> Self {
        Self {
            listener,
            by_port: HashMap::new(),
            ports: HashMap::new(),
            ended: VecDeque::new(),
            last_port: 0,
        }
    }

    pub fn turn(&self, segment: Segment) -> Turn {
        let Ends { inner, outer } = segment.ends;
        if inner == self.listener {
            return match self.by_port.get(&outer.port()) {
                Some(flow) if flow.is_open && flow.ends.outer.ip() == outer.ip() => {
                    Turn::Reflect(flow.ends)
                }
                _ => Turn::Drop,
            };
        }
        let port = self.ports.get(&segment.ends);
        let known = port.and_then(|port| Some((*port, self.by_port.get(port)?)));
        match known.filter(|(_, flow)| !segment.is_first || flow.first_sequence == segment.sequence)
        {
            Some((port, flow)) if flow.is_open => Turn::Reflect(self.at_listener(flow.ends, port)),
            None if segment.is_first => Turn::Begin,
            _ => Turn::Drop,
        }
    }

    /// Gives the new flow's port. The caller bounds how many have not ended, so one is always free.
    pub fn begin(&mut self, first: Segment) -> u16 {
        let mut later = (1..=u16::MAX).map(|step| self.last_port.wrapping_add(step));
        let port = later.find(|port| *port != 0 && !self.by_port.contains_key(port));
        self.last_port = port.unwrap_or_default();
        let flow = Flow {
            ends: first.ends,
            first_sequence: first.sequence,
            is_open: false,
        };
        self.by_port.insert(self.last_port, flow);
        self.ports.insert(first.ends, self.last_port);
        self.last_port
    }

    /// Lets the flow's segments through, and gives its ends as the listener sees them.
    pub fn open(&mut self, ends: Ends, port: u16) -> Ends {
        self.by_port
            .entry(port)
            .and_modify(|flow| flow.is_open = true);
        self.at_listener(ends, port)
    }

    pub fn end(&mut self, port: u16) {
        if !self.by_port.get(&port).is_some_and(|flow| flow.is_open) {
            return self.forget(port);
        }
        self.ended.push_back(port);
        if self.ended.len() > MAX_ENDED
            && let Some(oldest) = self.ended.pop_front()
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, port: u16) {
        if let Some(flow) = self.by_port.remove(&port)
            && self.ports.get(&flow.ends) == Some(&port)
        {
            self.ports.remove(&flow.ends);
        }
    }

    fn at_listener(&self, ends: Ends, port: u16) -> Ends {
        Ends {
            inner: self.listener,
            outer: SocketAddrV4::new(*ends.outer.ip(), port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_stays_bounded_and_an_open_flow_keeps_its_port() {
        let syn = |sequence: u32| Segment {
            ends: Ends {
                inner: "10.0.2.15:1".parse().unwrap(),
                outer: SocketAddrV4::new(sequence.into(), 80),
            },
            sequence,
            is_first: true,
        };
        let mut flows = Flows::new("10.0.2.15:2".parse().unwrap());
        let lasting = flows.begin(syn(0));
        let ends = flows.open(syn(0).ends, lasting);
        for number in 1..70_000 {
            let port = flows.begin(syn(number));
            assert!(port != lasting && port != 0);
            flows.open(syn(number).ends, port);
            flows.end(port);
        }
        assert_eq!([flows.by_port.len(), flows.ports.len()], [MAX_ENDED + 1; 2]);
        assert!(matches!(flows.turn(syn(0)), Turn::Reflect(same) if same == ends));
    }
}
