//! What a recorded run was made from. A replay answers every read from its journal, so without
//! this it would pass whatever had become of the prompt, the skills, the workspace or the tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nexus_contract::events::Kind;
use nexus_contract::secrets::REDACTED;
use serde::{Deserialize, Serialize};

use super::blame::Flaw;
use crate::bundle::{self, JOURNAL_FOLDER};
use crate::effects::files::{ListFolder, OpenRoot, ReadText};
use crate::effects::{Effect, EffectRecord};
use crate::folder::{Folder, Listing};
use crate::journal::Line;
use crate::paths;
use crate::run::Settings;
use crate::stderr::Warnings;
use crate::wire::MAX_CONFIG_BYTES;

const FILE: &str = "sources.json";
const MAX_NAMED_CHANGES: usize = 5;
const MAX_SEARCHED_FOLDERS: usize = 2000;

/// Prompt and schema files are not here, since the journal holds their text.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sources {
    /// Of the case or the task itself.
    files: Listing,
    /// Of `--workspace`, if the run began from that.
    workspace: Option<Listing>,
    /// By the folder that the config scans.
    skills: BTreeMap<String, Listing>,
}

/// One run, and what may be looked at to tell whether it is stale.
pub struct Freshness<'a> {
    pub lines: &'a [Line],
    pub settings: &'a Settings,
    /// What lies in it needs no grant.
    pub cases_dir: &'a Path,
}

impl Sources {
    pub fn of(files: Listing) -> Self {
        Self {
            files,
            ..Self::default()
        }
    }

    /// `None` for a recording that has none.
    pub fn load(bundle: &Folder) -> Result<Option<Self>> {
        let journal = bundle.join(JOURNAL_FOLDER);
        journal.has(FILE).then(|| journal.json(FILE)).transpose()
    }

    pub fn store(&self, journal: &Path) -> Result<()> {
        bundle::replace_json(&journal.join(FILE), self)
    }
}

impl Freshness<'_> {
    pub fn gather(&self, files: Listing, used_operators_workspace: bool) -> Result<Sources> {
        let listed: BTreeSet<_> = self
            .at_boot::<ListFolder>()
            .map(|it| it.call.root)
            .collect();
        let scanned = self
            .at_boot::<OpenRoot>()
            .filter(|it| it.result.as_ref().is_ok_and(|root| listed.contains(root)));
        let skills = scanned.map(|it| Ok((it.call.path.clone(), skills_in(&it.call.path)?)));
        Ok(Sources {
            files,
            workspace: if used_operators_workspace {
                self.operators_workspace()?
            } else {
                None
            },
            skills: skills.collect::<Result<_>>()?,
        })
    }

    /// Fails with a [`Flaw`] that names the changes and the `cure`. `files` are today's.
    pub fn verify(&self, then: &Sources, files: &Listing, label: &str, cure: &str) -> Result<()> {
        let (mut changes, mut warnings) = (BTreeMap::new(), Warnings::new(Some(label)));
        let mut compare = |then: &Listing, now: &Listing, place: &Path| {
            changes.extend(then.changes(now).map(|(path, how)| (place.join(path), how)));
        };
        let mut cannot_see = |what: &str, flag: &str| {
            warnings.write(&format!(
                "cannot tell whether {what} has changed since the recording; pass {flag}"
            ));
        };
        compare(&then.files, files, Path::new(""));
        if let Some(then) = &then.workspace {
            match self.operators_workspace()? {
                Some(now) => compare(then, &now, Path::new("--workspace")),
                None => cannot_see("the workspace", "--workspace"),
            }
        }
        for (path, then) in &then.skills {
            if self.may_read(path) {
                compare(then, &skills_in(path)?, path.as_ref());
            } else {
                cannot_see(path, &format!("--allow-read {path}"));
            }
        }
        for EffectRecord {
            call: ReadText { path },
            result,
        } in self.at_boot::<ReadText>()
        {
            let is_skill = then
                .skills
                .keys()
                .any(|scanned| Path::new(&path).starts_with(scanned));
            match result {
                Ok(then) if self.may_read(&path) => {
                    changes.extend(change_to(&path, &then).map(|how| (path.into(), how)))
                }
                Ok(_) if !is_skill => cannot_see(&path, &format!("--allow-read {path}")),
                _ => {}
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        let named = changes.iter().take(MAX_NAMED_CHANGES).map(|(path, how)| {
            format!("{} {how}", path.components().collect::<PathBuf>().display())
        });
        let others = changes
            .len()
            .checked_sub(MAX_NAMED_CHANGES + 1)
            .map(|more| format!("and {} more", more + 1));
        let named: Vec<_> = named.chain(others).collect();
        bail!(Flaw(format!(
            "the recording is stale: {}; record it again with {cure}",
            named.join(", ")
        )))
    }

    /// The paths in a recording are as untrusted as those in a config.
    fn may_read(&self, path: &str) -> bool {
        self.settings.policy.may_read(path)
            || paths::resolve(path).starts_with(paths::resolve(self.cases_dir))
    }

    fn at_boot<E: Effect>(&self) -> impl Iterator<Item = EffectRecord<E, E::Output>> {
        let boot = self.lines.iter().take_while(|line| !line.is(Kind::Input));
        boot.filter(|line| line.kind == E::KIND)
            .filter_map(|line| line.parse().ok())
    }

    fn operators_workspace(&self) -> Result<Option<Listing>> {
        let Some(workspace) = &self.settings.workspace else {
            return Ok(None);
        };
        // The suite may lie in it, and a change to one case is none to the others.
        let hidden = [
            &self.settings.policy.hidden[..],
            &[paths::resolve(self.cases_dir)],
        ]
        .concat();
        Listing::of(&Folder::open(workspace.path())?, &[""], &hidden)
            .context("--workspace")
            .map(Some)
    }
}

fn change_to(path: &str, then: &str) -> Option<&'static str> {
    let path = paths::resolve(path);
    let read = || {
        Folder::open(path.parent()?)
            .ok()?
            .text(path.file_name()?, MAX_CONFIG_BYTES)
            .ok()
    };
    let Some(now) = read() else {
        return Some("is gone");
    };
    // A key in it was not recorded.
    let is_same = now == then
        || then.contains(REDACTED) && then.split(REDACTED).all(|piece| now.contains(piece));
    (!is_same).then_some("has changed")
}

/// The files of each skill beneath the folder.
fn skills_in(path: &str) -> Result<Listing> {
    let Ok(top) = Folder::open(&paths::resolve(path)) else {
        return Ok(Listing::default());
    };
    let (mut folders, mut skills) = (vec![PathBuf::new()], Vec::new());
    for next in 0..MAX_SEARCHED_FOLDERS {
        let Some(folder) = folders.get(next).cloned() else {
            break;
        };
        if top.has(folder.join("SKILL.md")) {
            skills.push(folder);
        } else {
            let inner = top
                .join(&folder)
                .names()
                .into_iter()
                .map(|name| folder.join(name));
            folders.extend(inner.filter(|inner| top.dir(inner).is_ok()));
        }
    }
    Listing::of(&top, &skills, &[])
}
