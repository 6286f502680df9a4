//! From a config to a session: which plugins exist, and how the active ones are put together.

mod go_journal;
mod install;
mod judge;
mod parts;
#[cfg(test)]
mod reference;
mod registry;
mod requested;
mod vendor_model;

use std::rc::Rc;

use nexus_contract::text::single_line;
use serde_json::{Map, Value};

use self::install::Installer;
use self::parts::Parts;
use crate::agent::{Agent, AgentSession, Conversation, Runtime};
use crate::config::{self, Config, Findings, Open};
use crate::context::{Context, Journal};
use crate::conversation::History;
use crate::host::{Cause, ConfigReport, Failure, Host, Need, Request, Setup};
use crate::mcp::{Prompts, Servers};
use crate::plugin::{Boot, Prerequisites, Required, Waived};
use crate::providers::{Models, Roles};
use crate::tools::harness;

const IO_TEST: &str = "nexus.io.test";
const MIN_RESULT_BYTES: u64 = 1024;
const MAX_LISTED_ERRORS: usize = 50;

/// A valid config, which may still lack grants.
pub struct Booted {
    active: Vec<String>,
    needs: Vec<Need>,
    default_role: String,
    agent: Agent,
    main: Conversation,
    runtime: Runtime,
    servers: Servers,
}

/// Parses a config, and tells the shell what it may store of it. `path` is where the text is from.
pub fn load(
    host: &dyn Host,
    text: &str,
    path: Option<&str>,
) -> Result<Map<String, Value>, Failure> {
    let root = config::parse(text).map_err(|cause| {
        let location = path.map(|path| format!(" (in {path})")).unwrap_or_default();
        let message = format!("config load: {}{location}", single_line(&cause));
        Failure::new(Cause::ConfigLoad, message)
    })?;
    let keys = config::inline_keys(&root);
    host.snapshot(config::without_keys(text, &root, &keys).as_deref(), &keys);
    Ok(root)
}

pub fn boot(
    host: Rc<dyn Host>,
    journal: &Rc<Journal>,
    mut root: Map<String, Value>,
    request: &Request,
    setup: &Setup,
) -> Result<Booted, Failure> {
    if let Some(judge) = &setup.judge {
        root = judge::config(root, judge);
    }
    let retargeted = setup
        .default_role
        .as_ref()
        .and_then(|name| vendor_model::apply(&mut root, name));
    let default_role = retargeted.as_deref().or(setup.default_role.as_deref());
    if let Some((provider, _)) = request.model.as_deref().and_then(vendor_model::split) {
        vendor_model::activate(&mut root, provider);
    }
    let prerequisites: &dyn Prerequisites = match setup.script {
        Some(_) => &Waived,
        None => &Required(&*host),
    };
    let mut boot = Boot {
        host: &host,
        journal,
        prerequisites,
        session_id: &setup.id,
        id: String::new(),
        sections: Vec::new(),
        wanted_roles: Vec::new(),
        optional_roles: Vec::new(),
        wanted_models: Vec::new(),
        findings: Findings::default(),
        needs: Vec::new(),
    };
    let booted = assemble(&mut boot, journal, root, request, setup, default_role);
    let Findings { errors, warnings } = boot.findings;
    warnings.iter().for_each(|warning| host.warn(warning));
    match booted {
        Some(booted) if errors.is_empty() => Ok(booted),
        _ => Err(boot_failure(Cause::Config, &errors)),
    }
}

/// One error to a line, whatever the config put in it.
fn boot_failure(cause: Cause, errors: &[String]) -> Failure {
    let mut lines: Vec<_> = errors
        .iter()
        .take(MAX_LISTED_ERRORS)
        .map(|error| single_line(error))
        .collect();
    if errors.len() > MAX_LISTED_ERRORS {
        lines.push(format!("and {} more", errors.len() - MAX_LISTED_ERRORS));
    }
    Failure::new(cause, format!("engine boot: {}", lines.join("\n")))
}

/// Gives `None` only after recording an error.
fn assemble(
    boot: &mut Boot,
    journal: &Rc<Journal>,
    mut root: Map<String, Value>,
    request: &Request,
    setup: &Setup,
    default_role: Option<&str>,
) -> Option<Booted> {
    // Moved aside so that the blocks, which can be large, are not copied.
    let blocks = root
        .get_mut("plugins")
        .and_then(Value::as_object_mut)
        .map(std::mem::take)
        .unwrap_or_default();
    let Open(config) = config::read::<Open<Config>>("", &root.into(), &mut boot.findings)?;
    if config.journal.exclude_events.is_some() {
        boot.findings
            .warnings
            .push("journal.exclude_events: ignored; the journal is always complete".to_owned());
    }

    if config.core.max_result_bytes < MIN_RESULT_BYTES {
        boot.findings.errors.push(format!(
            "core.max_result_bytes: must be {MIN_RESULT_BYTES} or more"
        ));
    }

    let mut parts = Parts::default();
    parts.toolbox.max_result_bytes =
        usize::try_from(config.core.max_result_bytes).unwrap_or(usize::MAX);
    let mut installer = Installer {
        boot,
        parts: &mut parts,
        blocks,
        overlay: setup.overlay,
    };
    let active = installer.install_active()?;
    let cap = installer.history_cap(&config.capabilities);
    installer.warn_of_unused_blocks();
    parts.servers.add_of_task(boot, &setup.mcp_servers);
    // What follows would only report the absence of plugins that failed above.
    if !boot.findings.errors.is_empty() {
        return None;
    }
    // Else a score would be put down to a model that was never asked.
    if let Some(model) = setup.default_role.as_deref()
        && vendor_model::split(model).is_some()
        && parts.stand_ins.replies.is_some()
    {
        boot.findings.warnings.push(format!(
            "the config's mock_responses answer in place of {model}; remove them to ask it"
        ));
    }
    if let Some(script) = &setup.script {
        boot.findings
            .note(go_journal::stand_in(script, &mut parts))?;
    }

    let (mut agent, planner) = boot.findings.note(parts.take_agent())?;
    let Parts {
        toolbox,
        gates,
        memories,
        routing,
        mut catalog,
        stand_ins,
        servers,
        ..
    } = parts;
    if let Some(judge) = &setup.judge {
        catalog.ask_for_schema(&judge.reply_schema);
    }
    let mut roles = Roles::read(
        &config.core.models,
        default_role,
        &mut boot.findings.warnings,
    );
    roles.default_to(agent.role());
    let applied = requested::apply(request, &mut agent, &mut roles, boot);
    boot.findings.note(applied)?;
    let defined = boot
        .optional_roles
        .iter()
        .filter(|role| roles.defines(role));
    boot.wanted_roles
        .extend(defined.map(|role| ((*role).to_owned(), None)));
    let models = Models::connect(
        boot,
        catalog,
        stand_ins.replies,
        roles,
        routing.fanout.is_some(),
    );
    let models = boot.findings.note(models)?;
    boot.sections.sort_by_key(|(id, _)| *id);
    let runtime = Runtime::new(
        models,
        toolbox,
        gates,
        memories,
        routing,
        planner,
        &boot.sections,
    );
    // The config chose these names, so its author can change them. Other programs' are mended later.
    for tool in runtime.visible_tools() {
        boot.findings
            .note(runtime.models.verify_tool_name(&tool.spec.name));
    }
    let context = Context::main(
        Rc::clone(boot.host),
        Rc::clone(journal),
        &setup.id,
        stand_ins.human,
    );
    Some(Booted {
        active,
        default_role: config
            .core
            .models
            .get("default")
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned(),
        needs: std::mem::take(&mut boot.needs),
        agent,
        main: Conversation::new(
            context,
            History::capped(cap).dropping_in_batches(runtime.models.caches()),
        ),
        runtime,
        servers,
    })
}

impl Booted {
    pub fn start(mut self, request: &Request) -> Result<AgentSession, Failure> {
        let explain = |Need { key, grant }: &Need| {
            format!(
                "{key}: needs a grant; if you trust the config with it, pass {}",
                grant.flag
            )
        };
        if !self.needs.is_empty() {
            return Err(boot_failure(
                Cause::MissingGrant,
                &self.needs.iter().map(explain).collect::<Vec<_>>(),
            ));
        }
        let prompts = self
            .add_foreign_tools(request)
            .map_err(|error| boot_failure(Cause::Config, &[error]))?;
        Ok(AgentSession::start(
            self.agent,
            self.main,
            self.runtime,
            prompts,
            request.max_turns,
        ))
    }

    /// Only now does a server start, once nothing else is wrong with the config.
    fn add_foreign_tools(&mut self, request: &Request) -> Result<Prompts, String> {
        let (servers, runtime) = (std::mem::take(&mut self.servers), &mut self.runtime);
        let prompts = servers.open(self.main.context(), &mut runtime.toolbox)?;
        for declared in &request.tools {
            runtime.toolbox.add_new(harness::tool(declared)).map_err(|name| {
                format!("tools: the name `{name}` clashes with a tool of the config; rename it, or remove that tool's plugin")
            })?;
        }
        Ok(prompts)
    }

    pub fn report(self) -> ConfigReport {
        let tools = self
            .runtime
            .visible_tools()
            .map(|tool| tool.spec.name.clone())
            .chain(self.servers.describe())
            .collect();
        ConfigReport {
            plugins: self.active,
            tools,
            models: self.runtime.models.in_use(),
            needs: self.needs,
            default_role: self.default_role,
        }
    }
}
