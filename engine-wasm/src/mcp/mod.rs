//! `nexus.mcp.client`: the tools, resources and prompts of MCP servers. The shell speaks the
//! protocol; this decides what a model sees of it.

mod content;
mod listing;
mod names;
mod prompts;
mod server;
mod settings;
mod tools;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use prompts::Prompts;
pub use settings::McpClient;

use self::listing::Listing;
use self::server::{Options, Server};
use self::settings::ToolNames;
use crate::context::Context;
use crate::executor::Group;
use crate::host::{McpServer, Transport};
use crate::plugin::{Boot, Invalid};
use crate::tools::Toolbox;

/// The servers that will start with the run.
#[derive(Default)]
pub struct Servers {
    declared: Vec<Rc<Server>>,
    /// By slash command, the one that it stands for.
    aliases: BTreeMap<String, String>,
}

impl Servers {
    pub fn add_of_task(&mut self, boot: &mut Boot, servers: &[McpServer]) {
        for server in servers {
            boot.id = "nexus.mcp.client".to_owned();
            if let Err(invalid) = self.declare(boot, "(of the task)", server, Options::default()) {
                boot.reject(invalid);
            }
        }
    }

    fn declare(
        &mut self,
        boot: &mut Boot,
        key: &str,
        server: &McpServer,
        options: Options,
    ) -> Result<(), Invalid> {
        let name = &server.name;
        if self.declared.iter().any(|other| other.name == *name) {
            return Err(Invalid::new(
                key,
                format!("two servers are named `{name}`; rename one"),
            ));
        }
        let origin = match &server.transport {
            Transport::Stdio(program) => {
                let confinable = boot.prerequisites.describe_environment();
                confinable.map_err(|cause| Invalid::new(key, cause))?;
                [std::slice::from_ref(&program.command), &program.args[..]]
                    .concat()
                    .join(" ")
            }
            Transport::Http(address) | Transport::Sse(address) => address.url.clone(),
        };
        let id = match boot.prerequisites.declare_mcp(server) {
            None => return Ok(()),
            Some(Ok(id)) => id,
            // The run will not start, but a review still lists the server.
            Some(Err(refusals)) => {
                for refusal in refusals {
                    boot.granted::<()>(key, Err(refusal))?;
                }
                0
            }
        };
        self.declared.push(Rc::new(Server {
            id,
            name: name.clone(),
            key: boot.path(key),
            origin,
            options,
        }));
        Ok(())
    }

    /// Describes the servers for a review, which starts no server and so cannot list its tools.
    pub fn describe(&self) -> impl Iterator<Item = String> {
        let describe = |server: &Rc<Server>| {
            format!("{}*, from {}", names::prefix(&server.name), server.origin)
        };
        self.declared.iter().map(describe)
    }

    /// Starts them all at once. Their tools keep the order of the config.
    pub fn open(self, context: &Context, toolbox: &mut Toolbox) -> Result<Prompts, String> {
        let mut opening = Group::new();
        for (index, server) in self.declared.iter().enumerate() {
            opening.spawn(async move { (index, server.open(context).await) });
        }
        let listings = context.shared.executor.block_on(async move {
            let mut listings = BTreeMap::<_, Listing>::new();
            while let Some((index, listing)) = opening.next().await {
                listings.insert(index, listing?);
            }
            Ok::<_, String>(listings)
        })?;
        let mut prompts = Prompts::default();
        for (server, mut listing) in self.declared.iter().zip(listings.into_values()) {
            prompts.add(server, std::mem::take(&mut listing.prompts));
            let ToolNames { allow, deny } = &server.options.tools;
            for name in allow.iter().chain(deny) {
                if !listing.tools.iter().any(|tool| tool.name == *name) {
                    context.host().warn(&format!(
                        "{}.tools: the server has no tool `{name}`",
                        server.key
                    ));
                }
            }
            let instructions = listing.instructions_of(&server.name).map(Rc::new);
            for mut tool in tools::of(server, listing) {
                tool.instructions.clone_from(&instructions);
                toolbox.add_new(tool).map_err(|name| {
                    format!("{}: the name `{name}` clashes with another tool's; rename the server, or list the tool under tools.deny", server.key)
                })?;
            }
        }
        prompts.alias(context, self.aliases);
        Ok(prompts)
    }
}
