//! MCP servers. A program runs in the environment, as a command does; a URL needs a grant.

mod channel;
mod client;
mod grants;
mod protocol;
mod sse;
mod stdio;
mod streamable;
mod watch;
mod web;

use std::io;
use std::time::Duration;

use self::client::{Client, Exchange, Route};
use self::grants::Granted;
use super::{Capabilities, Perform, broken_rule};
use crate::effects::grants::Refusal;
use crate::effects::mcp::{Declare, ReceiveMcp, SendMcp, ServerId, Transport};
use crate::effects::waiting::PendingId;
use crate::failure::Failure;

const SEARCH_VARIABLES: [&str; 5] = [
    "CLASSPATH",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONPATH",
    "RUBYLIB",
];
const MAX_SERVERS: usize = 64;
const MAX_IN_FLIGHT: usize = 256;
const CANNOT_START: &str = "cannot start an MCP server";

#[derive(Default)]
pub struct Mcp {
    /// In these, loopback means the environment's own.
    pub task_urls: Vec<String>,
    servers: Vec<Server>,
}

struct Server {
    name: String,
    granted: Granted,
    /// From its first request on.
    client: Option<Client>,
}

impl Mcp {
    /// Whether a server failed to start, in a way that may pass.
    pub fn met_outage(&self) -> bool {
        let mut clients = self
            .servers
            .iter()
            .filter_map(|server| server.client.as_ref());
        clients.any(Client::outage_kept_it_shut)
    }
}

impl Drop for Mcp {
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

impl Perform for Declare {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        if capabilities.mcp.servers.len() == MAX_SERVERS {
            return Ok(Err(vec![Refusal::Failed(format!(
                "a run may have {MAX_SERVERS} MCP servers at most"
            ))]));
        }
        capabilities.has_named_files = true;
        if let Transport::Stdio(program) = &self.transport {
            let lists = program
                .env
                .iter()
                .filter(|(name, _)| SEARCH_VARIABLES.contains(&name.as_str()));
            capabilities
                .search_paths
                .extend(lists.flat_map(|(_, list)| list.split(':').map(String::from)));
        }
        Ok(
            Granted::check(&self.transport, capabilities).map(|granted| {
                let servers = &mut capabilities.mcp.servers;
                servers.push(Server {
                    name: self.name.clone(),
                    granted,
                    client: None,
                });
                (servers.len() - 1) as ServerId
            }),
        )
    }
}

impl Capabilities {
    fn start_client(&mut self, granted: Granted) -> io::Result<Client> {
        Client::start(match granted {
            Granted::Program(program) => Route::Stdio(stdio::Launcher::new(program, self)?),
            Granted::Streamable(site) => Route::Streamable(site.reach(self)?),
            Granted::Sse(site) => Route::Sse(site.reach(self)?),
        })
    }

    fn send_mcp(&mut self, send: &SendMcp) -> Result<Exchange, Failure> {
        let index = send.server as usize;
        let server = self
            .mcp
            .servers
            .get(index)
            .ok_or_else(|| broken_rule("asked a server that it never declared"))?;
        if server.client.is_none() {
            match self.start_client(server.granted.clone()) {
                Ok(client) => self.mcp.servers[index].client = Some(client),
                Err(error) => {
                    return Failure::check_host(CANNOT_START, &error)
                        .map(|()| Exchange::refused(error.to_string()));
                }
            }
        }
        let client = self.mcp.servers[index].client.as_ref();
        let sent = client.map(|client| {
            client.send(send.request.clone(), Duration::from_millis(send.timeout_ms))
        });
        sent.unwrap_or(Err(io::ErrorKind::NotConnected.into()))
            .map_err(|error| Failure::host_fault("cannot ask an MCP server", &error))
    }
}

impl Perform for SendMcp {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<PendingId, Failure> {
        let exchange = capabilities.send_mcp(self);
        capabilities
            .waiting
            .begin(MAX_IN_FLIGHT, "MCP requests", || exchange)
    }
}

impl Perform for ReceiveMcp {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        let exchange = capabilities.waiting.take::<Exchange>(self.sent)?;
        for server in &capabilities.mcp.servers {
            for news in server.client.iter().flat_map(Client::take_news) {
                capabilities
                    .reporter
                    .warn(&format!("the MCP server `{}` {news}", server.name));
            }
        }
        exchange.into_result()
    }
}
