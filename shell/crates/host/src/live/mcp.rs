//! The effects on MCP servers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nexus_base::Failure;
use nexus_environment::commands;
use nexus_record::effects::commands::StartCommand;
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::mcp::{Declare, ReceiveMcp, SendMcp, ServerId, Transport};
use nexus_record::effects::waiting::PendingId;

use super::capabilities::{Capabilities, Perform};
use crate::mcp::{
    Asker, Client, Exchange, GrantedServer, Health, HttpServer, HttpSettings, Launcher, Route,
    Server,
};
use crate::rules::broken_rule;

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

impl Perform for Declare {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        if run.mcp.servers.len() == MAX_SERVERS {
            return Ok(Err(vec![Refusal::Failed(format!(
                "a run may have {MAX_SERVERS} MCP servers at most"
            ))]));
        }
        run.has_named_files = true;
        if let Transport::Stdio(program) = &self.transport {
            let lists = program
                .env
                .iter()
                .filter(|(name, _)| SEARCH_VARIABLES.contains(&name.as_str()));
            run.search_paths
                .extend(lists.flat_map(|(_, list)| list.split(':').map(String::from)));
        }
        let asker = Asker {
            view: run.place.view(),
            reporter: &mut run.reporter,
            inner: &run.mcp.inner,
        };
        Ok(GrantedServer::check(&self.transport, asker).map(|granted| {
            let servers = &mut run.mcp.servers;
            servers.push(Server {
                name: self.name.clone(),
                granted,
                client: None,
            });
            (servers.len() - 1) as ServerId
        }))
    }
}

fn start_client(run: &mut Capabilities, granted: GrantedServer) -> io::Result<Client> {
    let deadline = run.deadline;
    let container = run.place.container()?;
    let mut reach = |settings: HttpSettings| {
        let inside = settings
            .inside
            .map(|server| io::Result::Ok((Arc::downgrade(&container.init(deadline)?), server)));
        io::Result::Ok(HttpServer {
            inside: inside.transpose()?,
            settings: Arc::new(settings),
            health: Health::default(),
        })
    };
    Client::start(match granted {
        GrantedServer::Streamable(settings) => Route::Streamable(reach(settings)?),
        GrantedServer::Sse(settings) => Route::Sse(reach(settings)?),
        GrantedServer::Program(program) => {
            let line = shlex::try_join(program.words.iter().map(String::as_str))
                .map_err(io::Error::other)?;
            let start = StartCommand {
                script: format!("exec {line}"),
                ..StartCommand::default()
            };
            let mut command =
                commands::resolve(container, &start, &run.reporter.secrets, deadline)?;
            command.variables.extend(program.variables);
            let init = Arc::downgrade(&container.init(deadline)?);
            Route::Stdio(Launcher {
                init,
                command,
                deadline,
            })
        }
    })
}

fn send(run: &mut Capabilities, send: &SendMcp) -> Result<Exchange, Failure> {
    let index = send.server as usize;
    let server = run.mcp.servers.get_mut(index);
    let server = server.ok_or_else(|| broken_rule("asked a server that it never declared"))?;
    let (running, granted) = (server.client.take(), server.granted.clone());
    let client = match running.map_or_else(|| start_client(run, granted), Ok) {
        Ok(client) => run.mcp.servers[index].client.insert(client),
        Err(error) => {
            return Failure::check_host(CANNOT_START, &error)
                .map(|()| Exchange::ready(Ok(Err(error.to_string()))));
        }
    };
    let sent = client.send(send.request.clone(), Duration::from_millis(send.timeout_ms));
    sent.map_err(|error| Failure::host_fault("cannot ask an MCP server", &error))
}

impl Perform for SendMcp {
    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        let exchange = send(run, self);
        run.waiting
            .begin(MAX_IN_FLIGHT, "MCP requests", || exchange)
    }
}

impl Perform for ReceiveMcp {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        let exchange = run.waiting.take::<Exchange>(self.sent)?;
        for server in &run.mcp.servers {
            for warning in server
                .client
                .iter()
                .flat_map(|client| client.health.take_warnings())
            {
                run.reporter
                    .warn(&format!("the MCP server `{}` {warning}", server.name));
            }
        }
        exchange.into_output()?
    }
}
