//! What a plugin sees while it installs itself: the parts gathered so far, and checked access to
//! the host paths that its settings name.

use std::fmt::Display;
use std::rc::Rc;

use serde_json::Value;

use super::{Human, Plugin};
use crate::agent::{Agent, Planner};
use crate::config::{self, Findings};
use crate::gates::{Gate, Gates};
use crate::host::{Host, Need, Refusal, Root, Setup};
use crate::providers::Catalog;
use crate::text::Text;
use crate::tools::Tool;

/// A setting that has the right type and still cannot work.
pub struct Invalid {
    key: String,
    cause: String,
}

impl Invalid {
    /// `key` is relative to the plugin's block, and empty for the block as a whole.
    pub fn new(key: impl Into<String>, cause: impl Display) -> Self {
        Self {
            key: key.into(),
            cause: cause.to_string(),
        }
    }

    pub fn unsupported(key: &str, what: &str) -> Self {
        Self::new(key, format!("{what} is not supported; remove this setting"))
    }
}

#[derive(Default)]
pub struct Parts {
    pub agents: Vec<(String, Agent)>,
    pub planners: Vec<(String, Planner)>,
    /// Each active memory plugin, with its cap on messages.
    pub histories: Vec<(String, Option<usize>)>,
    pub tools: Vec<Tool>,
    pub gates: Gates,
    pub catalog: Catalog,
    pub human: Human,
    /// System prompt sections, by plugin id.
    pub sections: Vec<(&'static str, Text)>,
}

pub struct Boot<'a> {
    pub host: Rc<dyn Host>,
    pub setup: &'a Setup,
    /// The full id of the plugin being installed.
    pub id: String,
    pub parts: Parts,
    pub(super) findings: Findings,
    pub(super) needs: Vec<Need>,
}

impl Boot<'_> {
    pub(super) fn install<P: Plugin>(&mut self, block: &Value) {
        let settings = config::read::<P>(&self.path(""), block, &mut self.findings);
        if let Some(Err(invalid)) = settings.map(|settings| settings.install(self)) {
            self.reject(invalid);
        }
    }

    pub fn reject(&mut self, Invalid { key, cause }: Invalid) {
        self.findings
            .errors
            .push(format!("{}: {cause}", self.path(&key)));
    }

    pub fn path(&self, key: &str) -> String {
        if key.is_empty() {
            format!("plugins.{}", self.id)
        } else {
            format!("plugins.{}.{key}", self.id)
        }
    }

    pub fn warn(&mut self, key: &str, message: impl Display) {
        self.findings
            .warnings
            .push(format!("{}: {message}", self.path(key)));
    }

    pub fn add_gate(&mut self, gate: impl Gate + 'static) {
        self.parts.gates.add(self.id.clone(), Box::new(gate));
    }

    /// A later tool of the same name replaces the earlier one.
    pub fn add_tool(&mut self, tool: Tool) {
        self.parts
            .tools
            .retain(|earlier| earlier.definition.name != tool.definition.name);
        self.parts.tools.push(tool);
    }

    /// Notes a role that the plugin will ask for, so that a bad one is found at boot.
    pub fn want_role(&mut self, key: &str, role: &str) {
        let path = (!role.is_empty()).then(|| self.path(key));
        self.parts
            .catalog
            .wanted_roles
            .push((role.to_owned(), path));
    }

    /// As [`Self::want_role`], filling in a conventional role that the config need not define.
    pub fn want_role_or(&mut self, key: &str, role: &mut String, convention: &str) {
        if !role.is_empty() {
            return self.want_role(key, role);
        }
        convention.clone_into(role);
        self.parts.catalog.wanted_roles.push((role.clone(), None));
    }

    /// A Go Nexus journal answers for the models and the tools, so they need nothing opened.
    pub fn is_scripted(&self) -> bool {
        self.setup.script.is_some()
    }

    /// Gives `None` for a missing grant and carries on, so that one error can list them all.
    pub fn granted<T>(
        &mut self,
        key: &str,
        result: Result<T, Refusal>,
    ) -> Result<Option<T>, Invalid> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Refusal::Ungranted(grant)) => {
                self.needs.push(Need {
                    key: self.path(key),
                    grant,
                });
                Ok(None)
            }
            Err(Refusal::Missing(cause) | Refusal::Failed(cause)) => Err(Invalid::new(key, cause)),
        }
    }

    pub fn read_text(&mut self, key: &str, path: &str) -> Result<Option<String>, Invalid> {
        let result = self.host.read_text(path);
        self.granted(key, result)
    }

    /// The lines of a list file, without blanks and `#` comments, and with their line numbers.
    pub fn read_list(&mut self, key: &str, path: &str) -> Result<Vec<(usize, String)>, Invalid> {
        let text = self.read_text(key, path)?.unwrap_or_default();
        let lines = (1..).zip(text.lines().map(str::trim));
        Ok(lines
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(n, line)| (n, line.into()))
            .collect())
    }

    /// The text of a prompt file, if `path` names one.
    pub fn read_prompt(&mut self, key: &str, path: &str) -> Result<Option<String>, Invalid> {
        if path.is_empty() || self.is_scripted() {
            Ok(None)
        } else {
            self.read_text(key, path)
        }
    }

    /// An agent's prompt. The inline one wins, but a named file must be readable regardless.
    pub fn system_prompt(&mut self, inline: &str, path: &str) -> Result<Text, Invalid> {
        let from_file = self.read_prompt("system_prompt_file", path)?;
        Ok(Text::given(
            from_file
                .filter(|_| inline.is_empty())
                .unwrap_or_else(|| inline.to_owned()),
        ))
    }

    pub fn open_root(
        &mut self,
        key: &str,
        path: &str,
        writable: bool,
    ) -> Result<Option<Root>, Invalid> {
        if path.is_empty() || self.is_scripted() {
            return Ok(None);
        }
        let result = self.host.open_root(path, writable);
        self.granted(key, result)
    }

    /// Opens a folder of a search path, where a missing one is only worth a warning.
    pub fn open_if_present(&mut self, key: &str, path: &str) -> Result<Option<Root>, Invalid> {
        match self.host.open_root(path, false) {
            Err(Refusal::Missing(cause)) => {
                self.warn(key, cause);
                Ok(None)
            }
            result => self.granted(key, result),
        }
    }
}
