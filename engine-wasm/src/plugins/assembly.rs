//! Installs the active plugins, and checks that together they make an agent that can run.

use std::rc::Rc;

use serde_json::{Map, Value};

use super::boot::{Boot, Parts};
use super::registry::{DROPPED, REFUSED, REPLACED, SUPPORTED};
use crate::agent::{Agent, History, Planner, Runtime, Session};
use crate::config::{self, Config, Findings, Open};
use crate::context::Context;
use crate::host::{ErrorCode, Failure, Grant, Host, Need, Setup, Survey};
use crate::providers::{Models, Roles};
use crate::tools::Toolbox;

const IO_TEST: &str = "nexus.io.test";
const DEFAULT_MEMORY: &str = "nexus.memory.capped";
const OVERLAID_KEYS: [&str; 3] = ["inputs", "approval_mode", "timeout"];
const MAX_LISTED_ERRORS: usize = 50;

/// A valid config, which may still lack grants.
pub struct Booted {
    active: Vec<String>,
    needs: Vec<Need>,
    default_role: String,
    agent: Agent,
    history: History,
    runtime: Runtime,
}

pub fn boot(host: Rc<dyn Host>, text: &str, setup: &Setup) -> Result<Booted, Failure> {
    let root = config::parse(text).map_err(|cause| Failure {
        code: ErrorCode::ConfigLoad,
        message: format!("config load: {cause}"),
    })?;
    host.snapshot(config::without_keys(&root).as_deref());

    let findings = Findings::default();
    let mut boot = Boot {
        host,
        setup,
        id: String::new(),
        parts: Parts::default(),
        findings,
        needs: Vec::new(),
    };
    let booted = assemble(&mut boot, root);
    for warning in &boot.findings.warnings {
        boot.host.warn(warning);
    }
    booted
        .filter(|_| boot.findings.errors.is_empty())
        .ok_or_else(|| boot_failure(boot.findings.errors))
}

fn boot_failure(mut errors: Vec<String>) -> Failure {
    if errors.len() > MAX_LISTED_ERRORS {
        let more = errors.split_off(MAX_LISTED_ERRORS).len();
        errors.push(format!("and {more} more"));
    }
    Failure {
        code: ErrorCode::EngineBoot,
        message: format!("engine boot: {}", errors.join("\n")),
    }
}

/// Gives `None` only after recording an error.
fn assemble(boot: &mut Boot, mut root: Map<String, Value>) -> Option<Booted> {
    // Moved aside so that the blocks, which can be large, are not copied.
    let mut blocks = root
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

    let listed = blocks.shift_remove("active").unwrap_or_default();
    let listed =
        config::read::<Option<Vec<String>>>("plugins.active", &listed, &mut boot.findings)?;
    let mut active = Vec::new();
    for id in listed.into_iter().flatten().chain([IO_TEST.to_owned()]) {
        if !active.contains(&id) && activate(boot, &id, &mut blocks) {
            active.push(id);
        }
    }
    let cap = history_cap(boot, &config, &mut blocks);
    for id in blocks.keys().filter(|id| !is_known(base_id(id))) {
        let hint = config::suggestion(
            id,
            SUPPORTED.iter().map(|plugin| plugin.id).chain(["active"]),
        );
        boot.findings
            .warnings
            .push(format!("plugins.{id}: unknown plugin{hint}"));
    }
    // A gate that was never activated looks just like one that never tripped.
    for id in blocks
        .keys()
        .filter(|id| id.starts_with("nexus.gate.") && is_known(base_id(id)))
    {
        boot.findings.warnings.push(format!(
            "plugins.{id}: has no effect until it is in plugins.active"
        ));
    }
    // What follows would only report the absence of plugins that failed above.
    if !boot.findings.errors.is_empty() {
        return None;
    }

    let (agent, planner) = cast(&mut boot.parts)
        .map_err(|cause| boot.findings.errors.push(cause))
        .ok()?;
    let roles = Roles::read(
        &config.core.models,
        boot.setup.default_role.as_deref(),
        &mut boot.findings.warnings,
    );
    let models = Models::connect(boot, roles, agent.role())
        .map_err(|cause| boot.findings.errors.push(cause))
        .ok()?;
    let Parts {
        tools,
        gates,
        human,
        mut sections,
        ..
    } = std::mem::take(&mut boot.parts);
    sections.sort_by_key(|(id, _)| *id);
    let context = Context::new(Rc::clone(&boot.host), &boot.setup.id, human);
    let runtime = Runtime::new(
        context,
        models,
        Toolbox::new(tools, boot.setup.script.as_ref()),
        gates,
        planner,
        sections,
    );
    let default_role = config
        .core
        .models
        .get("default")
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned();
    Some(Booted {
        active,
        default_role,
        needs: std::mem::take(&mut boot.needs),
        agent,
        history: History::capped(cap),
        runtime,
    })
}

fn base_id(id: &str) -> &str {
    id.split_once('/').map_or(id, |(base, _)| base)
}

fn is_known(id: &str) -> bool {
    SUPPORTED
        .iter()
        .map(|plugin| plugin.id)
        .chain(REPLACED)
        .chain(DROPPED)
        .chain(REFUSED)
        .any(|known| known == id)
}

/// Returns whether the plugin takes part in the run.
fn activate(boot: &mut Boot, id: &str, blocks: &mut Map<String, Value>) -> bool {
    let base = base_id(id);
    if let Some(plugin) = SUPPORTED.iter().find(|plugin| plugin.id == base) {
        let mut block = blocks.shift_remove(id).unwrap_or_default();
        if !block.is_object() && !block.take().is_null() {
            boot.findings.warnings.push(format!(
                "plugins.{id}: ignored, since it is not a mapping of keys to values"
            ));
        }
        if let Some(keys) = block
            .as_object_mut()
            .filter(|_| base == IO_TEST && boot.setup.overlay)
        {
            keys.retain(|key, _| !OVERLAID_KEYS.contains(&key.as_str()));
        }
        id.clone_into(&mut boot.id);
        (plugin.install)(&block, boot);
        return true;
    }
    if REFUSED.contains(&base) {
        let cause = "is not supported, and running without it would change the result; remove it";
        boot.findings
            .errors
            .push(format!("plugins.active: {id} {cause}"));
    } else if !is_known(base) {
        let hint = config::suggestion(base, SUPPORTED.iter().map(|plugin| plugin.id));
        boot.findings
            .errors
            .push(format!("plugins.active: unknown plugin {id}{hint}"));
    } else if !REPLACED.contains(&id) {
        boot.findings.warnings.push(format!(
            "plugins.active: dropped {id}, which has no part in a headless run"
        ));
    }
    false
}

/// The pinned memory plugin decides, else the first listed, else `memory.capped`.
fn history_cap(boot: &mut Boot, config: &Config, blocks: &mut Map<String, Value>) -> Option<usize> {
    if !boot
        .parts
        .agents
        .iter()
        .any(|(_, agent)| matches!(agent, Agent::React(_)))
    {
        return None;
    }
    for (capability, pinned) in &config.capabilities {
        let providers: &[&str] = match capability.as_str() {
            "memory.history" => &[DEFAULT_MEMORY, "nexus.memory.simple"],
            "control.cancel" => &["nexus.control.cancel"],
            "tool.catalog" => &["nexus.tool.catalog"],
            _ => continue,
        };
        if !providers.contains(&base_id(pinned)) {
            let providers = providers.join(" or ");
            boot.findings.errors.push(format!(
                "capabilities.{capability}: {pinned} cannot provide this; use {providers}"
            ));
            return None;
        }
    }
    let first = boot.parts.histories.first().map(|(id, _)| id);
    let chosen = config
        .capabilities
        .get("memory.history")
        .or(first)
        .map_or(DEFAULT_MEMORY.to_owned(), String::clone);
    if !boot.parts.histories.iter().any(|(id, _)| *id == chosen) {
        activate(boot, &chosen, blocks);
    }
    boot.parts.histories.iter().find(|(id, _)| *id == chosen)?.1
}

/// Picks the one main agent, and its planner.
fn cast(parts: &mut Parts) -> Result<(Agent, Option<Planner>), String> {
    fn only<T>(what: &str, mut found: Vec<(String, T)>) -> Result<Option<(String, T)>, String> {
        match &found[..] {
            [(first, _), (second, _), ..] => Err(format!(
                "plugins.active: {first} and {second} are both {what}; keep one"
            )),
            _ => Ok(found.pop()),
        }
    }

    let (id, agent) = only("main agents", std::mem::take(&mut parts.agents))?
        .ok_or("plugins.active: no agent is active; add nexus.agent.react")?;
    let planner =
        only("planners", std::mem::take(&mut parts.planners))?.map(|(_, planner)| planner);
    if agent.plans() && planner.is_none() {
        return Err(format!(
            "plugins.active: {id} needs a planner; add nexus.planner.static or nexus.planner.dynamic"
        ));
    }
    if matches!(agent, Agent::Orchestrator(_)) && !parts.tools.iter().any(|tool| tool.delegates) {
        return Err(format!(
            "plugins.active: {id} needs workers; add nexus.agent.subagent"
        ));
    }
    Ok((agent, planner))
}

impl Booted {
    pub fn start(self, max_turns: u64) -> Result<Session, Failure> {
        if self.needs.is_empty() {
            return Ok(Session::start(
                self.agent,
                self.history,
                self.runtime,
                max_turns,
            ));
        }
        let lines = self.needs.iter().map(|Need { key, grant }| {
            let (flag, value) = match grant {
                Grant::Read(path) => ("--allow-read", path),
                Grant::Write(path) => ("--allow-write", path),
                Grant::Net(host) => ("--allow-net", host),
                Grant::KeyEnv(name) => ("--allow-key-env", name),
            };
            format!("{key}: needs a grant; if you trust the config with it, pass {flag} {value:?}")
        });
        Err(boot_failure(lines.collect()))
    }

    pub fn survey(self) -> Survey {
        let (tools, models) = (self.runtime.offered_tools(), self.runtime.models_in_use());
        Survey {
            plugins: self.active,
            tools,
            models,
            needs: self.needs,
            default_role: self.default_role,
        }
    }
}
