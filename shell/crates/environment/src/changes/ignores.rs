//! Which files git would ignore: those that a repository's rules name, and that it does not track.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cap_std::fs::Dir;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};
use nexus_base::Deadline;

use super::index::Index;
use super::repository::{Repository, read_text};
use super::version::Sides;

/// Each `**` multiplies the time that a match may take.
const MAX_DOUBLE_STARS: usize = 4;

/// The rules in force in one folder.
pub struct Ignores<'a> {
    folder: &'a Path,
    /// The repository whose top it is, as it was and as it is.
    repositories: Sides<Repository>,
    patterns: Vec<Pattern>,
    /// That of the folder above, unless this one is the top of a repository.
    above: Option<&'a Self>,
    /// The top's indexes, as they were and as they are. Most runs never need them.
    indexes: OnceCell<Sides<Index>>,
    /// No rule can take back anything beneath a folder that one has named.
    is_named: bool,
}

impl<'a> Ignores<'a> {
    /// Reads the rules as they are now, as git would.
    pub fn of(
        folder: &'a Path,
        sides: &Sides<Dir>,
        above: Option<&'a Self>,
        is_named: bool,
        was_users: bool,
    ) -> Self {
        let [before, after] = sides.each_ref().map(Option::as_ref);
        let has_git = |side: &Dir| side.symlink_metadata(".git").is_ok();
        let is_top = sides.iter().flatten().any(has_git);
        let repositories = [(before, was_users), (after, false)]
            .map(|(side, is_users)| Repository::of(side.filter(|_| is_top)?, is_users));
        let files = [
            repositories
                .iter()
                .flatten()
                .rev()
                .find_map(Repository::excluded),
            after.or(before).and_then(|it| read_text(it, ".gitignore")),
        ];
        let patterns = files
            .iter()
            .flatten()
            .flat_map(|it| gix_ignore::parse(it, false));
        let is_quick = |pattern: &Pattern| {
            let parts = pattern.text.split(|byte| *byte == b'/');
            parts.filter(|part| part.starts_with(b"**")).count() <= MAX_DOUBLE_STARS
        };
        Self {
            folder,
            repositories,
            patterns: patterns
                .map(|(pattern, ..)| pattern)
                .filter(is_quick)
                .collect(),
            above: if is_top { None } else { above },
            indexes: OnceCell::new(),
            is_named,
        }
    }

    fn upwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |rules| rules.above)
    }

    /// Whether a rule names this entry of the folder. The last and the nearest rule wins.
    pub fn names(&self, path: &Path, is_folder: bool, deadline: Deadline) -> bool {
        let verdict = |rules: &Self| {
            let path = path.strip_prefix(rules.folder).ok()?.as_os_str().as_bytes();
            let name_at = path.iter().rposition(|byte| *byte == b'/').map(|at| at + 1);
            let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
            let mut patterns = rules
                .patterns
                .iter()
                .rev()
                .take_while(|_| deadline.check().is_ok());
            let found = patterns.find(|pattern| {
                pattern.matches_repo_relative_path(
                    path.into(),
                    name_at,
                    Some(is_folder),
                    Case::Sensitive,
                    mode,
                )
            });
            found.map(|pattern| !pattern.is_negative())
        };
        self.is_named || self.upwards().find_map(verdict) == Some(true)
    }

    /// Whether git tracked it before the run, and whether it does now. A folder is tracked if any file
    /// in it is. With no index to say, whatever `existed` was tracked.
    pub fn tracks(&self, path: &Path, existed: bool) -> [bool; 2] {
        let top = self.upwards().last().unwrap_or(self);
        let read = || top.repositories.each_ref().map(|it| it.as_ref()?.index());
        let indexes = top.indexes.get_or_init(read);
        let path = path.strip_prefix(top.folder).unwrap_or(path);
        let [before, after] = indexes.each_ref().map(|it| Some(it.as_ref()?.has(path)));
        [before.unwrap_or(existed), after.unwrap_or(false)]
    }
}
