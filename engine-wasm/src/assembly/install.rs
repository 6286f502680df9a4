//! Installs the plugins that a config lists.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::IO_TEST;
use super::parts::Parts;
use super::registry::{DROPPED, REFUSED, REPLACED, SUPPORTED};
use crate::agent::Agent;
use crate::config;
use crate::plugin::Boot;

const CAPPED: &str = "nexus.memory.capped";
const OVERLAID_KEYS: [&str; 3] = ["inputs", "approval_mode", "timeout"];

pub struct Installer<'a, 'b> {
    pub boot: &'a mut Boot<'b>,
    pub parts: &'a mut Parts,
    /// The settings of the plugins that are not installed yet.
    pub blocks: Map<String, Value>,
    /// Whether inspect mode's overlay applies.
    pub overlay: bool,
}

impl Installer<'_, '_> {
    /// Gives the ids of those that take part in the run.
    pub fn install_active(&mut self) -> Option<Vec<String>> {
        let listed = self.blocks.shift_remove("active").unwrap_or_default();
        let listed = config::read::<Option<Vec<String>>>(
            "plugins.active",
            &listed,
            &mut self.boot.findings,
        )?;
        let listed: Vec<_> = listed
            .into_iter()
            .flatten()
            .chain([IO_TEST.to_owned()])
            .collect();
        let mut active = Vec::new();
        for id in &listed {
            let plugin = SUPPORTED.iter().find(|plugin| plugin.id == base_id(id));
            let required = plugin.map_or(&[][..], |plugin| plugin.requires);
            let ids = listed.iter().map(String::as_str);
            let instances = ids.filter(|other| required.contains(&base_id(other)));
            for id in instances
                .chain(required.iter().copied())
                .chain([id.as_str()])
            {
                if !active.iter().any(|earlier| earlier == id) && self.install(id) {
                    active.push(id.to_owned());
                }
            }
        }
        Some(active)
    }

    /// Returns whether the plugin takes part in the run.
    fn install(&mut self, id: &str) -> bool {
        let (base, findings) = (base_id(id), &mut self.boot.findings);
        if let Some(plugin) = SUPPORTED.iter().find(|plugin| plugin.id == base) {
            let mut keys = match self.blocks.shift_remove(id) {
                Some(Value::Object(keys)) => keys,
                None | Some(Value::Null) => Map::new(),
                Some(_) => {
                    findings.warnings.push(format!(
                        "plugins.{id}: ignored, since it is not a mapping of keys to values"
                    ));
                    Map::new()
                }
            };
            if base == IO_TEST && self.overlay {
                keys.retain(|key, _| !OVERLAID_KEYS.contains(&key.as_str()));
            }
            id.clone_into(&mut self.boot.id);
            (plugin.install)(&keys.into(), self.boot, self.parts);
            return true;
        }
        if REFUSED.contains(&base) {
            let cause =
                "is not supported, and running without it would change the result; remove it";
            findings
                .errors
                .push(format!("plugins.active: {id} {cause}"));
        } else if !is_known(base) {
            let hint = config::suggestion(base, SUPPORTED.iter().map(|plugin| plugin.id));
            findings
                .errors
                .push(format!("plugins.active: unknown plugin {id}{hint}"));
        } else if !REPLACED.contains(&id) {
            findings.warnings.push(format!(
                "plugins.active: dropped {id}, which has no part in a headless run"
            ));
        }
        false
    }

    /// The pinned memory plugin decides, else the first listed. Go Nexus needs no listing of
    /// `memory.capped`, so a cap that is written down holds without one, unless a summariser is active.
    pub fn history_cap(&mut self, capabilities: &BTreeMap<String, String>) -> Option<usize> {
        if !self
            .parts
            .agents
            .iter()
            .any(|(_, agent)| matches!(agent, Agent::React(_)))
        {
            return None;
        }
        for (capability, pinned) in capabilities {
            let providers: &[&str] = match capability.as_str() {
                "memory.history" => &[CAPPED, "nexus.memory.simple", "nexus.memory.summary_buffer"],
                "control.cancel" => &["nexus.control.cancel"],
                "tool.catalog" => &["nexus.tool.catalog"],
                _ => continue,
            };
            if !providers.contains(&base_id(pinned)) {
                let providers = providers.join(" or ");
                self.boot.findings.errors.push(format!(
                    "capabilities.{capability}: {pinned} cannot provide this; use {providers}"
                ));
                return None;
            }
        }
        let memories = &self.parts.memories;
        let first = memories.histories.first().map(|(id, _)| id.as_str());
        let pinned = capabilities.get("memory.history").map(String::as_str);
        let has_cap = self
            .blocks
            .get(CAPPED)
            .is_some_and(|block| block.get("max_messages").is_some());
        let by_default = (has_cap && !memories.can_make_room()).then_some(CAPPED);
        let chosen = pinned.or(first).or(by_default)?.to_owned();
        if !memories.histories.iter().any(|(id, _)| *id == chosen) {
            self.install(&chosen);
        }
        let (_, cap) = self
            .parts
            .memories
            .histories
            .iter()
            .find(|(id, _)| *id == chosen)?;
        *cap
    }

    pub fn warn_of_unused_blocks(self) {
        for id in self.blocks.keys() {
            let warnings = &mut self.boot.findings.warnings;
            if !is_known(base_id(id)) {
                let hint = config::suggestion(
                    id,
                    SUPPORTED.iter().map(|plugin| plugin.id).chain(["active"]),
                );
                warnings.push(format!("plugins.{id}: unknown plugin{hint}"));
            } else if id.starts_with("nexus.gate.") {
                // A gate that was never activated looks just like one that never tripped.
                warnings.push(format!(
                    "plugins.{id}: has no effect until it is in plugins.active"
                ));
            }
        }
    }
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
