//! Decides what a command may reach. Both the task and the operator must allow it.

use std::io::ErrorKind;
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;

use nexus_grants::{Grants, HostGrant, Hosts, is_public};
use nexus_record::connections::{Destination, Outcome};

pub struct Policy {
    pub grants: Arc<Grants>,
    pub hosts: Hosts,
}

impl Policy {
    /// A lookup leaves the machine, and its name can carry anything. So it needs a grant too.
    pub fn admit_lookup(&self, name: &str) -> Result<(), Outcome> {
        let grants = &self.grants;
        let is_granted =
            grants.has_whole_network() || grants.command_hosts.iter().any(|it| it.names(name));
        match (is_granted, self.hosts.admits_name(name)) {
            (true, true) => Ok(()),
            (true, false) if self.hosts.has_addresses() => Ok(()),
            (false, true) => Err(Outcome::NotGranted),
            (_, false) => Err(Outcome::DeniedByTask),
        }
    }

    pub fn task_admits(&self, to: &Destination) -> bool {
        to.name
            .as_ref()
            .is_some_and(|name| self.hosts.admits_name(name))
            || to
                .address
                .is_some_and(|address| self.hosts.admits_address(address))
    }

    /// `to` has its address, unless only the operator's proxy can find that. Its name is one that
    /// the shell itself found to lead there.
    pub fn admit(&self, to: &Destination) -> Result<(), Outcome> {
        let covers = |grant: &HostGrant| {
            let is_named = to.name.as_ref().is_some_and(|name| grant.names(name));
            (is_named || to.address.is_some_and(|it| grant.holds(it))) && grant.has_port(to.port)
        };
        if !self.task_admits(to) {
            Err(Outcome::DeniedByTask)
        } else if self.grants.allow_all || self.grants.command_hosts.iter().any(covers) {
            Ok(())
        } else if to.address.is_some_and(|it| !is_public(it) || is_own(it)) {
            Err(Outcome::Private)
        } else if self.grants.command_net {
            Ok(())
        } else {
            Err(Outcome::NotGranted)
        }
    }
}

/// Whether the address is this machine's. The kernel is asked each time, since addresses come and go.
/// A bind alone would say yes to all under `ip_nonlocal_bind`. If it cannot tell, the answer is yes.
pub fn is_own(address: IpAddr) -> bool {
    match UdpSocket::bind((address, 0)) {
        Ok(socket) => socket.connect((address, 9)).is_ok(),
        Err(error) => error.kind() != ErrorKind::AddrNotAvailable,
    }
}
