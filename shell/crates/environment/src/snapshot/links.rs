//! Follows links as a command in the container would, so that none leads to the host.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, Metadata};

use super::files::Files;
use crate::checks;

const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4000;

impl Files {
    /// Where a path will lead the checks. It is followed no further than into one of their own folders,
    /// or into `/proc`.
    pub fn destination(&self, path: &Path) -> PathBuf {
        let real = rebased(path, &self.workdir, &self.real_workdir);
        let ends = [
            &self.tests,
            Path::new(checks::RESULTS_FOLDER),
            Path::new("/proc"),
        ];
        rebased(
            &follow(&self.root, &real, &ends),
            &self.real_workdir,
            &self.workdir,
        )
    }

    /// Whether a destination lies in the tests or their results, or may: in `/proc` that depends on who
    /// follows it, and a very long path cannot be looked up.
    pub fn may_be_private(&self, destination: &Path) -> bool {
        let names = || destination.iter().filter_map(|name| name.to_str());
        let mut after_descriptors = names().skip_while(|name| *name != "fd").skip(1);
        let is_stream = matches!(after_descriptors.next(), None | Some("0" | "1" | "2"));
        let leaves_proc = names().any(|name| ["root", "cwd", "..", "map_files"].contains(&name));
        destination.starts_with(&self.tests)
            || destination.starts_with(checks::RESULTS_FOLDER)
            || destination.starts_with("/proc") && (leaves_proc || !is_stream)
            || destination.as_os_str().len() > MAX_PATH_BYTES / 2
    }

    /// What a path leads to in the image, or else in the host's system.
    pub fn in_system(&self, path: &Path) -> Option<Metadata> {
        let place = follow(&self.system, path, &[]);
        self.system.symlink_metadata(beneath(&place)).ok()
    }

    /// The names in a folder of that system.
    pub fn names_in_system(&self, folder: &Path) -> impl Iterator<Item = OsString> + use<> {
        let entries = self
            .system
            .read_dir(beneath(&follow(&self.system, folder, &[])));
        entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.file_name())
    }
}

fn beneath(path: &Path) -> PathBuf {
    Path::new(".").join(path.strip_prefix("/").unwrap_or(path))
}

pub(super) fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) if from != to => to.join(rest),
        _ => path.to_owned(),
    }
}

/// Resolves an absolute path. On reaching one of the `ends`, it adds the rest as it is written.
fn follow(root: &Dir, path: &Path, ends: &[&Path]) -> PathBuf {
    let (mut at, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return at };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => drop(at.pop()),
            Component::Normal(_) | Component::RootDir => at.push(part),
            _ => {}
        }
        if ends.contains(&at.as_path()) || at.as_os_str().len() > MAX_PATH_BYTES {
            return at.join(after);
        }
        // As the checks begin, a folder takes the place of any link above one of theirs.
        let is_pinned = ends.iter().any(|end| end.starts_with(&at));
        if !is_pinned
            && links < MAX_LINKS
            && let Ok(target) = root.read_link_contents(beneath(&at))
        {
            (after, links) = (target.join(after), links + 1);
            at.pop();
        }
        rest = after;
    }
}
