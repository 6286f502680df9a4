//! What a plugin sees while it installs itself: checked access to the host paths that its settings
//! name, and where to report what is wrong with them.

use std::fmt::Display;
use std::rc::Rc;

use nexus_contract::events::{Event, Place};
use serde_json::Value;

use super::{Plugin, Prerequisites};
use crate::config::{self, Findings};
use crate::context::Journal;
use crate::host::{Host, Need, Refusal, Root};
use crate::text::Text;

/// A setting that has the right type and still cannot work.
pub struct Invalid {
    key: String,
    cause: String,
}

impl Invalid {
    /// A fault in a setting. `key` is relative to the plugin's block, and empty for the block as a whole.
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

pub struct Boot<'a> {
    pub host: &'a Rc<dyn Host>,
    pub journal: &'a Journal,
    pub prerequisites: &'a dyn Prerequisites,
    pub session_id: &'a str,
    /// The full id of the plugin being installed.
    pub id: String,
    /// System prompt sections, by plugin id.
    pub sections: Vec<(&'static str, Text)>,
    /// Each role that a plugin will ask for, with its config path if the user spelt it out.
    pub wanted_roles: Vec<(String, Option<String>)>,
    /// The roles that it will ask for only if the config defines them.
    pub optional_roles: Vec<&'static str>,
    /// The models that it may ask for by their own names.
    pub wanted_models: Vec<String>,
    pub findings: Findings,
    pub needs: Vec<Need>,
}

impl Boot<'_> {
    pub fn install<P: Plugin>(&mut self, block: &Value, part: &mut P::Part) {
        let settings = config::read::<P>(&self.path(""), block, &mut self.findings);
        if let Some(Err(invalid)) = settings.map(|settings| settings.install(self, part)) {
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

    pub fn emit(&self, event: &Event) {
        self.journal.emit(Place::default(), event);
    }

    /// Notes a role that the plugin will ask for, so that a bad one is found at boot.
    pub fn want_role(&mut self, key: &str, role: &str) {
        let path = (!role.is_empty()).then(|| self.path(key));
        self.wanted_roles.push((role.to_owned(), path));
    }

    /// Asks for a role as [`Self::want_role`] does, filling in a conventional one that the config need
    /// not define.
    pub fn want_role_or(&mut self, key: &str, role: &mut String, convention: &str) {
        if !role.is_empty() {
            return self.want_role(key, role);
        }
        convention.clone_into(role);
        self.wanted_roles.push((role.clone(), None));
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
        if path.is_empty() {
            return Ok(None);
        }
        self.granted(key, self.prerequisites.read_prompt(path))
    }

    /// An agent's prompt. The inline one wins, but a named file must be readable regardless.
    pub fn system_prompt(&mut self, inline: &str, path: &str) -> Result<Text, Invalid> {
        let from_file = self.read_prompt("system_prompt_file", path)?;
        Ok(Text::given(if inline.is_empty() {
            from_file.unwrap_or_default()
        } else {
            inline.to_owned()
        }))
    }

    /// The folder that a tool works in, if `path` names one.
    pub fn open_tool_folder(
        &mut self,
        key: &str,
        path: &str,
        writable: bool,
    ) -> Result<Option<Root>, Invalid> {
        if path.is_empty() {
            return Ok(None);
        }
        self.granted(key, self.prerequisites.open_tool_folder(path, writable))
    }

    /// Checks a folder of a search path as [`Self::granted`] does, but a missing one is only worth a warning.
    pub fn if_present<T>(
        &mut self,
        key: &str,
        opened: Result<T, Refusal>,
    ) -> Result<Option<T>, Invalid> {
        match opened {
            Err(Refusal::Missing(cause)) => {
                self.warn(key, cause);
                Ok(None)
            }
            opened => self.granted(key, opened),
        }
    }
}
