//! Which of a folder's cases and tasks a command works on.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};
use glob::Pattern;
use nexus_base::{Shard, stderr};
use nexus_contract::text::nearest;

use crate::case::Case;
use crate::case_id::case_path;

/// Which of a folder's cases and tasks the flags ask for.
#[derive(Clone, Default)]
pub struct Selection {
    pub case: Vec<NamePattern>,
    pub exclude: Vec<NamePattern>,
    pub limit: Option<u64>,
    pub cases_dir: Option<PathBuf>,
    pub tags: Vec<String>,
    pub shard: Shard,
}

/// A name, or a pattern with `*`, `?` and `[…]`.
#[derive(Clone)]
pub struct NamePattern {
    pub text: String,
    glob: Option<Pattern>,
}

impl FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = case_path(text)?;
        let glob = Pattern::new(&text).ok();
        Ok(Self { text, glob })
    }
}

impl NamePattern {
    pub fn matches(&self, id: &str) -> bool {
        names_of(id)
            .any(|name| name == self.text || self.glob.as_ref().is_some_and(|it| it.matches(name)))
    }

    /// Ends a message that says it matches none of them.
    fn advice(&self, all: &[Case]) -> String {
        let near = nearest(&self.text, all.iter().flat_map(|case| names_of(&case.id)));
        near.map(|name| format!("; did you mean `{name}`?"))
            .unwrap_or_default()
    }

    /// Whether it matches an image's label, with or without its last `:TAG` or `:SERVICE`.
    pub fn matches_image(&self, label: &str) -> bool {
        self.matches(label)
            || label
                .rsplit_once(':')
                .is_some_and(|(id, _)| self.matches(id))
    }
}

/// What a case may be asked for by: each folder above it, its id, and its last name.
fn names_of(id: &str) -> impl Iterator<Item = &str> {
    let above = id.match_indices('/').map(|(at, _)| &id[..at]);
    above.chain([id]).chain(id.rsplit('/').next())
}

impl Selection {
    /// The selected cases of all shards together, of which there is at least one.
    pub fn among<'a>(&self, all: &'a [Case], folder: &Path) -> Result<Vec<&'a Case>> {
        for pattern in &self.case {
            ensure!(
                all.iter().any(|case| pattern.matches(&case.id)),
                "there is no case at {}{}",
                folder.join(&pattern.text).display(),
                pattern.advice(all)
            );
        }
        for pattern in self
            .exclude
            .iter()
            .filter(|it| !all.iter().any(|case| it.matches(&case.id)))
        {
            stderr::warn(format_args!(
                "--exclude {} matches no case{}",
                pattern.text,
                pattern.advice(all)
            ));
        }
        let tags = self.tags.iter().map(|tag| tag.trim());
        let wanted = Vec::from_iter(tags.filter(|tag| !tag.is_empty()));
        // A case whose tags cannot be read stays in, and is reported as it loads.
        let is_tagged = |case: &&Case| {
            wanted.is_empty()
                || case.about().map_or(true, |(_, tags)| {
                    wanted.iter().all(|tag| tags.iter().any(|has| has == tag))
                })
        };
        let is_among =
            |patterns: &[NamePattern], case: &Case| patterns.iter().any(|it| it.matches(&case.id));
        let named = all
            .iter()
            .filter(|case| self.case.is_empty() || is_among(&self.case, case));
        let named = Vec::from_iter(named.filter(|case| !is_among(&self.exclude, case)));
        ensure!(
            !named.is_empty(),
            "--exclude leaves no case in {}",
            folder.display()
        );
        let limit = self.limit.map_or(usize::MAX, |limit| limit as usize);
        let cases: Vec<_> = named.into_iter().filter(is_tagged).take(limit).collect();
        ensure!(
            !cases.is_empty(),
            "no case in {} has the tags {}",
            folder.display(),
            wanted.join(", ")
        );
        Ok(cases)
    }

    pub fn share_of<'a>(&self, selected: &[&'a Case]) -> Vec<&'a Case> {
        let Shard { index, count } = self.shard;
        let from_first = selected.iter().copied().skip(index as usize);
        from_first.step_by(count as usize).collect()
    }
}
