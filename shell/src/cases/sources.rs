//! What a recorded run was made from. A replay answers every read from its journal, so without
//! this it would pass whatever had become of the prompt, the skills, the workspace or the tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nexus_contract::events::Kind;
use nexus_contract::secrets::REDACTED;
use serde::{Deserialize, Serialize};

use crate::bundle::{self, JOURNAL_FOLDER};
use crate::effects::files::{ListHostFolder, OpenRoot, ReadText};
use crate::effects::{Effect, EffectRecord};
use crate::fingerprint::fingerprint;
use crate::folder::{Folder, Listing};
use crate::grading::Flaw;
use crate::journal::Line;
use crate::paths;
use crate::run::Settings;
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
        let skills = skill_places(self.lines)
            .into_iter()
            .map(|path| Ok((path.clone(), skills_in(&path)?)));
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
    /// Otherwise it says of each thing that it may not look at what would let it.
    pub fn verify(&self, then: &Sources, files: &Listing, cure: &str) -> Result<Vec<String>> {
        let mut changes = BTreeMap::new();
        let mut unchecked = Vec::new();
        let mut compare = |then: &Listing, now: &Listing, place: &Path| {
            changes.extend(then.changes(now).map(|(path, how)| (place.join(path), how)));
        };
        let mut cannot_see = |what: &str, flag: &str| {
            unchecked.push(format!(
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
        for (path, text) in texts_read(self.lines) {
            let is_skill = then
                .skills
                .keys()
                .any(|scanned| Path::new(&path).starts_with(scanned));
            if self.may_read(&path) {
                changes.extend(change_to(&path, &text).map(|how| (path.into(), how)));
            } else if !is_skill {
                cannot_see(&path, &format!("--allow-read {path}"));
            }
        }
        if changes.is_empty() {
            return Ok(unchecked);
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

    fn operators_workspace(&self) -> Result<Option<Listing>> {
        let Some(workspace) = &self.settings.workspace else {
            return Ok(None);
        };
        // The suite may lie in it, and a change to one case is none to the others.
        let hidden = [
            &self.settings.policy.hidden[..],
            &[
                paths::resolve(self.cases_dir),
                workspace.path().join(".git"),
            ],
        ]
        .concat();
        Listing::of(&Folder::open(workspace.path())?, &[""], &hidden)
            .context("--workspace")
            .map(Some)
    }
}

/// A digest of each prompt, schema and skill that a run read as it booted, by its path.
pub fn files_read(lines: &[Line]) -> impl Iterator<Item = (String, String)> {
    texts_read(lines).map(|(path, text)| (path, digest(&text)))
}

/// Not those in a folder that the run could write, such as its notes, since it changes them itself.
fn texts_read(lines: &[Line]) -> impl Iterator<Item = (String, String)> {
    let written = at_boot::<OpenRoot>(lines).filter(|it| it.call.writable && it.result.is_ok());
    let listed: BTreeSet<_> = at_boot::<ListHostFolder>(lines)
        .map(|it| it.call.path)
        .collect();
    let notes: Vec<_> = written
        .map(|it| it.call.path)
        .filter(|path| listed.contains(path))
        .collect();
    at_boot::<ReadText>(lines)
        .filter_map(|it| Some((it.call.path, it.result.ok()?)))
        .filter(move |(path, _)| {
            !notes
                .iter()
                .any(|folder| Path::new(path).parent() == Some(folder.as_ref()))
        })
}

/// The folders that were scanned for skills, and the links in those that led elsewhere.
fn skill_places(lines: &[Line]) -> BTreeSet<String> {
    let opened = at_boot::<OpenRoot>(lines).filter(|it| !it.call.writable && it.result.is_ok());
    let opened: BTreeSet<_> = opened.map(|it| it.call.path).collect();
    let listed = at_boot::<ListHostFolder>(lines)
        .filter_map(|it| Some((it.call.path, it.result.ok()?.path)));
    let real: BTreeMap<_, _> = listed.collect();
    let is_link = |path: &Path, target: &Path| {
        let parent = path.parent().and_then(|parent| real.get(parent.to_str()?));
        parent.is_some_and(|parent| target.parent() != Some(parent.as_ref()))
    };
    let places = real
        .iter()
        .filter(|(path, target)| opened.contains(*path) || is_link(path.as_ref(), target.as_ref()));
    places.map(|(path, _)| path.clone()).collect()
}

pub fn are_unchanged(files: &BTreeMap<String, String>) -> bool {
    files
        .iter()
        .all(|(path, then)| text_of(path).is_some_and(|now| digest(&now) == *then))
}

fn digest(text: &str) -> String {
    fingerprint::<12>(text)
}

fn at_boot<E: Effect>(lines: &[Line]) -> impl Iterator<Item = EffectRecord<E, E::Output>> {
    let boot = lines.iter().take_while(|line| !line.is(Kind::Input));
    boot.filter(|line| line.kind == E::KIND)
        .filter_map(|line| line.parse().ok())
}

fn text_of(path: &str) -> Option<String> {
    let path = paths::resolve(path);
    Folder::open(path.parent()?)
        .ok()?
        .text(path.file_name()?, MAX_CONFIG_BYTES)
        .ok()
}

fn change_to(path: &str, then: &str) -> Option<&'static str> {
    let Some(now) = text_of(path) else {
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
        if ["SKILL.md", "skill.md"]
            .iter()
            .any(|name| top.has(folder.join(name)))
        {
            skills.push(folder);
        } else {
            let inner = top.join(&folder).subfolders();
            folders.extend(inner.iter().map(|name| folder.join(name)));
        }
    }
    let repositories: Vec<_> = skills
        .iter()
        .map(|skill| top.path().join(skill).join(".git"))
        .collect();
    Listing::of(&top, &skills, &repositories)
}
