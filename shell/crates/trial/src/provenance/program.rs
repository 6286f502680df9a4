//! What tells one agent program from another.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nexus_base::{Folder, Listing};
use nexus_environment::program_files::{OWN_PLACE, ProgramMount};
use nexus_program::Program;
use nexus_record::ProgramName;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::source::{Scope, Source, portable};

/// Each trial stores the list, so a longer one gives way to its digest.
const MAX_LISTED_FILES: usize = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ProgramId {
    /// Its version is unknown where it is not installed, as in a replay.
    #[serde(flatten)]
    pub name: ProgramName,
    /// A digest of what its description means.
    pub description: String,
    /// What it saw of its mounts, by their places.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<String, Source>,
}

impl ProgramId {
    pub fn of(program: &Program, mounts: &[ProgramMount]) -> Result<Self> {
        let read = |mount: &ProgramMount| {
            let source = source_of(mount).with_context(|| format!("{}: mounts", program.given))?;
            Ok((mount.target.display().to_string(), source))
        };
        // Its version stands for an installation.
        let own = mounts.iter().filter(|it| !it.target.starts_with(OWN_PLACE));
        Ok(Self {
            name: program.name(),
            description: program.digest(),
            mounts: own.map(read).collect::<Result<_>>()?,
        })
    }

    pub(super) fn differences(&self, now: &Self) -> Vec<String> {
        let (ProgramName { name, version }, mut found) = (&now.name, Vec::new());
        if self.description != now.description {
            return vec![match self.name.name == *name {
                true => format!("the description of {name} has changed"),
                false => format!("the agent program was {} and is {name}", self.name.name),
            }];
        }
        if let Some((then, now)) = self
            .name
            .version
            .as_ref()
            .zip(version.as_ref())
            .filter(|(then, now)| then != now)
        {
            found.push(format!("{name} was at version {then} and is at {now}"));
        }
        for (then, now) in self.mounts.values().zip(now.mounts.values()) {
            found.extend(then.contents.differences(
                &now.contents,
                &now.folder(&now.path),
                &now.path,
            ));
        }
        found
    }

    /// All that bears on a trial, wherever its files lie.
    pub(super) fn essence(&self) -> impl Serialize {
        let mounts = Vec::from_iter(self.mounts.values().map(|it| it.contents.digest()));
        (&self.description, &self.name.version, mounts)
    }
}

fn source_of(ProgramMount { source, hidden, .. }: &ProgramMount) -> Result<Source> {
    let (scope, top, part) = match source.parent().zip(source.file_name()) {
        Some((folder, name)) if source.is_file() => (Scope::File, folder, Path::new(name)),
        _ => (Scope::Tree, source.as_path(), Path::new("")),
    };
    let hidden = [hidden, &[PathBuf::from(".git")][..]].concat();
    let files = Listing::of(&Folder::open(top)?, &[part], &hidden)?;
    let contents = match files.paths().count() {
        ..=MAX_LISTED_FILES => Contents::of_files(files).found_in(top.to_owned(), hidden),
        _ => Contents::of_digest(files.digest()),
    };
    Ok(Source::new(portable(source), scope, contents))
}
