//! The one way out of a container's network. The shell makes each connection itself, from the host,
//! once `policy` has allowed its address. It reads nothing that the connection carries.

mod dialer;
mod log;
mod names;
mod packets;
mod ping;
mod policy;
mod proxy;
mod tun;
mod udp;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nexus_base::lock;
use nexus_container::protocol::Descriptor;
use nexus_grants::{Grants, Hosts};
use nexus_record::connections::{Connection, Destination, Outcome, Phase, Protocol};

use self::dialer::Dialer;
use self::packets::{Packet, Query};
use self::policy::Policy;
use crate::runtime::Pending;

/// Dropping it ends every connection.
pub struct Egress {
    dialer: Arc<Dialer>,
    query_tap: Option<OwnedFd>,
    _serving: Vec<Pending<io::Result<Infallible>>>,
}

impl Egress {
    /// Serves those of the `descriptors` that are a network's. `max_flows` bounds what is open at once.
    pub fn start(
        descriptors: &mut BTreeMap<Descriptor, OwnedFd>,
        grants: Arc<Grants>,
        hosts: Hosts,
        max_flows: fn() -> usize,
    ) -> io::Result<Self> {
        let dialer = Arc::new(Dialer::new(Policy { grants, hosts }));
        let (mut take, mut serving) = (|name| descriptors.remove(&name), Vec::new());
        if let Some((device, listener)) = take(Descriptor::Tun).zip(take(Descriptor::TunListener)) {
            let dialer = Arc::clone(&dialer);
            serving.push(Pending::spawn(tun::serve(
                device,
                listener,
                dialer,
                max_flows(),
            ))?);
        }
        if let Some(listener) = take(Descriptor::ProxyListener) {
            let dialer = Arc::clone(&dialer);
            serving.push(Pending::spawn(proxy::accept(
                listener,
                dialer,
                max_flows(),
            ))?);
        }
        Ok(Self {
            dialer,
            query_tap: take(Descriptor::QueryTap),
            _serving: serving,
        })
    }

    /// Sets how the task narrows the grants, and ends the connections that it no longer admits.
    pub fn narrow_to(&self, hosts: Hosts) {
        self.dialer
            .policy
            .send_modify(|policy| policy.hosts = hosts);
    }

    /// Notes that so many connections found no route, where there is no tun device.
    pub fn note_unrouted(&self, count: u64) {
        let policy = self.dialer.policy.borrow();
        let outcome = if policy.hosts == Hosts::NONE {
            Outcome::DeniedByTask
        } else if policy.grants.has_some_network() {
            Outcome::NoTun
        } else {
            Outcome::NotGranted
        };
        lock(&self.dialer.log).add(Destination::unknown(Protocol::Tcp), outcome, count);
    }

    /// What was tried since the last call, as the doing of this phase.
    pub fn take_connections(&self, phase: Phase) -> Vec<Connection> {
        self.read_tap();
        let mut connections = lock(&self.dialer.log).take(phase);
        // A name that the proxy did not find may be one of the container's own.
        let unfound = connections
            .iter_mut()
            .filter(|it| it.destination.address.is_none());
        for connection in
            unfound.filter(|it| self.query_tap.is_some() && it.outcome == Outcome::Failed)
        {
            connection.outcome = Outcome::NoTun;
        }
        connections
    }

    /// The queries have waited in the socket, whose size bounds them. The kernel refused each.
    fn read_tap(&self) {
        const MAX_QUERIES: usize = 4096;
        let Some(tap) = &self.query_tap else { return };
        let mut buffer = [0; 1024];
        for _ in 0..MAX_QUERIES {
            let Ok(length) = rustix::io::read(tap, &mut buffer) else {
                return;
            };
            if let Some(Packet::Datagram(_, payload)) = Packet::parse(&buffer[..length])
                && let Some(query) = Query::parse(payload).filter(|it| !it.is_incidental())
            {
                let refusal = self.dialer.policy.borrow().admit_lookup(&query.name).err();
                let lookup = names::lookup_of(query.name);
                self.dialer.note(lookup, refusal.unwrap_or(Outcome::NoTun));
            }
        }
    }
}
