//! A socket on a container's loopback, at which the shell serves its commands.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};

use nexus_base::{Deadline, Failure};
use nexus_container::protocol::{Request, SHELL_PORT};

use crate::container::{Container, TIMEOUT};
use crate::network::SPARE_LOOPBACK;
use crate::variables::{loopback_names, uses_proxy};

impl Container {
    /// This phase's commands reach it with no proxy. It needs namespaces.
    pub fn listen(&mut self) -> Result<TcpListener, Failure> {
        let deadline = Deadline::after(TIMEOUT);
        let init = self.init(deadline)?;
        let is_hosts = uses_proxy(self) && loopback_names(self, true).contains(&"127.0.0.1");
        let address = if is_hosts {
            SPARE_LOOPBACK
        } else {
            Ipv4Addr::LOCALHOST
        };
        let socket = init.fetch(
            &Request::Listen(SocketAddrV4::new(address, SHELL_PORT + 1)),
            deadline,
        );
        socket
            .map(TcpListener::from)
            .map_err(|error| self.blame("cannot listen on its loopback", error))
    }
}
