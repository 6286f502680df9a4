//! The YAML file that says how to run a program.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nexus_base::folder::parse_yaml;
use nexus_base::paths;
use nexus_environment::program_files::is_free;
use nexus_gateway::variables::{Holds, Variable};
use nexus_record::effects::http::Api;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::template::Template;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_MOUNTS: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `command`")]
pub struct Description {
    pub command: Vec<Template>,
    /// By their places in the container, the host's paths.
    #[serde(default)]
    pub mounts: BTreeMap<PathBuf, PathBuf>,
    #[serde(default)]
    pub env: BTreeMap<String, Template>,
    pub installed: Option<Installed>,
    /// The APIs that it can speak. With none, it may speak any.
    #[serde(default)]
    pub api: Vec<Api>,
    #[serde(default)]
    pub answer: Answer,
}

/// Tells whether it is the command that is malformed.
#[derive(Deserialize)]
struct Words {
    #[serde(rename = "command")]
    _all: Vec<String>,
}

/// A program on the operator's `PATH`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a mapping with a `program`")]
pub struct Installed {
    pub program: String,
    /// Its name on npm or PyPI, if that is another.
    package: Option<String>,
    /// Binaries in npm packages that it only starts. The first that is there runs in its place.
    #[serde(default)]
    pub starts: Vec<PathBuf>,
    /// Files that it needs if they are there, from its own folder.
    #[serde(default)]
    pub also: Vec<PathBuf>,
}

/// What assertions take for the program's answer.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// The model's last words.
    #[default]
    Reply,
    Stdout,
}

impl Installed {
    pub fn package(&self) -> &str {
        self.package.as_ref().unwrap_or(&self.program)
    }
}

/// Whether the text is meant as a description, and not as a config of the engine's.
pub fn is_description(text: &str) -> bool {
    let keys = parse_yaml::<BTreeMap<String, IgnoredAny>>(text, Path::new("")).unwrap_or_default();
    ["command", "installed", "mounts"]
        .iter()
        .any(|key| keys.contains_key(*key))
        && !keys.contains_key("plugins")
}

impl Description {
    /// `path` is for messages.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let explain = |error| match parse_yaml::<Words>(text, path) {
            Ok(_) => error,
            Err(_) => anyhow!(
                "{error:#} (`command` is a list of words, such as [python3, /agent/main.py, \"{{{{instruction}}}}\"], with each placeholder in quotes)"
            ),
        };
        let description: Self = parse_yaml(text, path).map_err(explain)?;
        description
            .verify()
            .with_context(|| path.display().to_string())?;
        Ok(description)
    }

    /// Which word of the command names the installed program.
    pub fn place_of_installed(&self) -> Option<usize> {
        let program = &self.installed.as_ref()?.program;
        self.command.iter().position(|it| it.written == *program)
    }

    fn verify(&self) -> Result<()> {
        ensure!(
            !self.command.is_empty(),
            "`command` is empty; give a program and its arguments"
        );
        if let Some(Installed { program, .. }) = &self.installed {
            ensure!(
                !program.is_empty() && !program.contains('/'),
                "installed.program is a name on PATH; for a path, use `mounts`"
            );
            ensure!(
                self.place_of_installed().is_some(),
                "`command` must have {program}, which is the installed program, as one of its words"
            );
        }
        for (name, value) in &self.env {
            ensure!(
                !name.is_empty() && !name.contains(['=', '\0']),
                "env: {name:?} cannot name a variable"
            );
            let holds_token = Variable::named(name).is_some_and(|it| it.holds == Holds::Token);
            ensure!(
                !holds_token || ["", "{{token}}"].contains(&value.written.as_str()),
                "env: {name} is for the gateway's token, and no program gets your key; leave it out, or give \"{{{{token}}}}\""
            );
        }
        ensure!(
            self.mounts.len() <= MAX_MOUNTS,
            "it has over {MAX_MOUNTS} mounts"
        );
        for target in self.mounts.keys() {
            let shown = target.display();
            ensure!(
                target.is_absolute() && *target == paths::normalise(target) && is_free(target),
                "mounts: {shown} is not free for a program; give an absolute path outside the system's and the trial's folders, such as /agent or /opt/agent"
            );
            let outer = target
                .ancestors()
                .skip(1)
                .find(|above| self.mounts.contains_key(*above));
            ensure!(
                outer.is_none(),
                "mounts: {shown} lies in another mount, which is read-only; put them side by side"
            );
        }
        Ok(())
    }
}
