//! The servers that one run has declared.

use super::client::Client;
use super::grants::{GrantedServer, InnerServers};

#[derive(Default)]
pub struct McpServers {
    pub inner: InnerServers,
    pub servers: Vec<Server>,
}

pub struct Server {
    pub name: String,
    pub granted: GrantedServer,
    /// Its client, from its first request on.
    pub client: Option<Client>,
}

impl McpServers {
    /// Whether a server failed to start, in a way that may pass.
    pub fn met_outage(&self) -> bool {
        let mut clients = self
            .servers
            .iter()
            .filter_map(|server| server.client.as_ref());
        clients.any(|client| client.health.failed_to_open_in_an_outage())
    }
}

impl Drop for McpServers {
    /// All are told first, so that they end side by side.
    fn drop(&mut self) {
        let clients = self.servers.drain(..).filter_map(|server| server.client);
        clients
            .map(Client::close)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|closing| closing());
    }
}
