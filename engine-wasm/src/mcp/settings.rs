//! The plugin's block.

use std::collections::BTreeMap;

use super::Servers;
use super::server::Options;
use crate::config::Span;
use crate::host::{Address, McpServer, Program, Transport};
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Offers the tools, resources and prompts of [MCP servers](mcp.md).
    pub struct McpClient {
        servers: Vec<ServerSettings>,
        /// What a server has, key by key, unless it says otherwise.
        defaults: Defaults,
        /// Shorter slash commands: `review: git.review_diff` makes `/review` that prompt.
        aliases: BTreeMap<String, String>,
    }
}

settings! {
    struct ServerSettings {
        /// Required: lower-case letters, digits, `_` and `-`.
        name: String,
        transport: TransportKind = TransportKind::Stdio,
        /// For `stdio`: a program in the run's environment. No shell reads it or its `args`.
        command: String,
        args: Vec<String>,
        /// For `stdio`. `${NAME}` in a value needs `--allow-env`.
        env: BTreeMap<String, String>,
        /// For `stdio`: variables to copy, over `env`. Each needs `--allow-env`.
        env_passthrough: Vec<String>,
        /// For `http` and `sse`. Needs `--allow-net`.
        url: String,
        /// For `http` and `sse`. `${NAME}` in a value needs `--allow-key-env` or `--allow-env`.
        headers: BTreeMap<String, String>,
        tools: ToolNames,
        timeout: Option<Span>,
        resources: Resources,
        prompts: PromptSettings,
    }
    no_effect { lifecycle: Lifecycle, server: String, }
}

settings! {
    struct Defaults {
        /// For a server's start and listing together, and then for each request; 30s if unset.
        timeout: Option<Span>,
        resources: Resources,
        prompts: PromptSettings,
        /// A prompt is the slash command `/PREFIX.SERVER.NAME`; `mcp` if unset.
        command_prefix: Option<String>,
    }
    no_effect { lifecycle: Lifecycle, }
}

settings! {
    pub struct ToolNames {
        /// The server's own names. If empty, all are offered.
        pub allow: Vec<String>,
        /// Wins over `allow`.
        pub deny: Vec<String>,
    }
}

settings! {
    struct Resources {
        /// Offers `list_resources` and `read_resource`; true if unset.
        enabled: Option<bool>,
        /// Offers a tool for each resource; true if unset.
        auto_register_static: Option<bool>,
        /// With more resources than this, none gets a tool; 50 if unset.
        auto_register_max: Option<u64>,
        /// Offers a tool for each resource template; true if unset.
        auto_register_template: Option<bool>,
    }
    no_effect { subscribe_updates: bool, }
}

settings! {
    struct PromptSettings {
        /// True if unset.
        enabled: Option<bool>,
    }
}

keywords! { enum TransportKind { Stdio, Http, Sse, Inprocess } }
keywords! { enum Lifecycle { Engine, Session } }

impl Plugin for McpClient {
    type Part = Servers;

    fn install(self, boot: &mut Boot, servers: &mut Servers) -> Result<(), Invalid> {
        if self
            .defaults
            .command_prefix
            .as_ref()
            .is_some_and(|prefix| prefix.is_empty() || prefix.contains(char::is_whitespace))
        {
            return Err(Invalid::new("defaults.command_prefix", "must be one word"));
        }
        for (index, mut settings) in self.servers.into_iter().enumerate() {
            let key = format!("servers[{index}]");
            let options = settings.take_options(&self.defaults);
            let declared = if options.timeout.is_zero() {
                Err(Invalid::new(
                    format!("{key}.timeout"),
                    "must be more than 0",
                ))
            } else {
                let server = settings.into_server(&key);
                server.and_then(|server| servers.declare(boot, &key, &server, options))
            };
            declared.unwrap_or_else(|invalid| boot.reject(invalid));
        }
        servers.aliases.extend(self.aliases);
        Ok(())
    }
}

impl ServerSettings {
    fn take_options(&mut self, defaults: &Defaults) -> Options {
        let (own, shared, usual) = (&self.resources, &defaults.resources, Options::default());
        let is_on = |own: Option<bool>, shared| own.or(shared).unwrap_or(true);
        let max = own.auto_register_max.or(shared.auto_register_max);
        Options {
            timeout: self
                .timeout
                .or(defaults.timeout)
                .map_or(usual.timeout, |span| span.0),
            has_resources: is_on(own.enabled, shared.enabled),
            max_resource_tools: if is_on(own.auto_register_static, shared.auto_register_static) {
                max.unwrap_or(usual.max_resource_tools)
            } else {
                0
            },
            has_template_tools: is_on(own.auto_register_template, shared.auto_register_template),
            has_prompts: is_on(self.prompts.enabled, defaults.prompts.enabled),
            command_prefix: defaults
                .command_prefix
                .clone()
                .unwrap_or(usual.command_prefix),
            tools: std::mem::take(&mut self.tools),
        }
    }

    fn into_server(self, key: &str) -> Result<McpServer, Invalid> {
        let invalid = |field, cause| Err(Invalid::new(format!("{key}.{field}"), cause));
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        if !self.name.starts_with(is_plain)
            || !self
                .name
                .chars()
                .all(|it| is_plain(it) || "_-".contains(it))
        {
            return invalid(
                "name",
                "give lower-case letters, digits, `_` and `-`, with a letter or a digit first",
            );
        }
        let address = Address {
            url: self.url,
            headers: self.headers.into_iter().collect(),
        };
        let transport = match self.transport {
            TransportKind::Stdio if self.command.is_empty() && !address.url.is_empty() => {
                return invalid("transport", "a `url` needs `transport: http`");
            }
            TransportKind::Stdio if self.command.is_empty() => {
                return invalid("command", "is required");
            }
            TransportKind::Stdio => Transport::Stdio(Program {
                command: self.command,
                args: self.args,
                env: self.env.into_iter().collect(),
                passthrough: self.env_passthrough,
            }),
            TransportKind::Http => Transport::Http(address),
            TransportKind::Sse => Transport::Sse(address),
            TransportKind::Inprocess => {
                return invalid(
                    "transport",
                    "only a Go program that embeds Go Nexus has `inprocess` servers; use stdio or http",
                );
            }
        };
        Ok(McpServer {
            name: self.name,
            transport,
        })
    }
}
