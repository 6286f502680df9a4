//! Walks a container's workspace beside what it started from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::Deadline;

use super::upper::Upper;
use super::version::{Entry, Sides, Version};
use crate::container::Container;
use crate::filling::mode_over;
use crate::layout;
use crate::workspace::Workspace;

const MAX_DEPTH: usize = 64;
/// The folders that no diff has. `git apply` refuses the first, and any run of Python rewrites the second.
const PASSED_OVER: [&str; 2] = [".git", "__pycache__"];
/// Tools make these. One that the workspace came with is part of it.
const PASSED_OVER_IF_NEW: [&str; 3] = [".pytest_cache", ".venv", "node_modules"];

type Visitor<'a> = &'a mut dyn FnMut(&Path, Sides<Version>) -> ControlFlow<()>;

/// Visits each path that may have changed, in order. Says whether it saw all of the workspace.
pub fn visit_changes(container: &Container, deadline: Deadline, visit: Visitor) -> bool {
    let (blueprint, Some(filled_at)) = (&container.blueprint, container.filled_at()) else {
        return true;
    };
    let on_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
    let workdir = container.workdir();
    let after = match container.namespaces() {
        Some(_) => container.folder_to_read(&workdir, deadline),
        None => on_host(&blueprint.host_workspace()),
    };
    let Ok(after) = after else { return false };
    let (before, hidden) = match blueprint.spec.workspace.as_ref().map(Workspace::path) {
        Some(workspace) => (on_host(workspace).ok(), blueprint.view.hidden_in(workspace)),
        None => {
            // We put these into an image ourselves.
            let own = layout::generated_files(blueprint, &blueprint.user(&container.phase.actor))
                .into_iter()
                .map(|(path, _)| path)
                .chain([layout::MOUNT_TABLE.into()]);
            let own = own.filter_map(|path| Some(path.strip_prefix(&workdir).ok()?.to_owned()));
            (container.folder_of_image(&workdir), own.collect())
        }
    };
    let upper = match blueprint.spec.workspace {
        Some(_) => None,
        None => Upper::of_workdir(container, &after, deadline),
    };
    let mut walk = Walk {
        given: &blueprint.spec.files,
        hidden,
        filled_at,
        deadline,
        visit,
        has_gaps: false,
    };
    walk.folders(&[before, Some(after)], upper.as_ref(), Path::new(""))
        .is_continue()
        && !walk.has_gaps
}

struct Walk<'a> {
    given: &'a BTreeMap<PathBuf, String>,
    hidden: Vec<PathBuf>,
    filled_at: SystemTime,
    deadline: Deadline,
    visit: Visitor<'a>,
    /// Something could not be looked into.
    has_gaps: bool,
}

impl Walk<'_> {
    fn folders(
        &mut self,
        folders: &Sides<Dir>,
        upper: Option<&Upper>,
        path: &Path,
    ) -> ControlFlow<()> {
        let Ok(names) = self.names(folders, upper, path) else {
            self.has_gaps = true;
            return ControlFlow::Continue(());
        };
        for name in names {
            if self.deadline.check().is_err() {
                return ControlFlow::Break(());
            }
            match self.entry(folders, upper, name.as_ref(), &path.join(&name)) {
                Ok(flow) => flow?,
                Err(_) => self.has_gaps = true,
            }
        }
        ControlFlow::Continue(())
    }

    fn names(
        &self,
        folders: &Sides<Dir>,
        upper: Option<&Upper>,
        path: &Path,
    ) -> io::Result<BTreeSet<OsString>> {
        let mut names: BTreeSet<_> = self.given_under(path).collect();
        let listed = match upper {
            Some(Upper(folder)) => [Some(folder), None],
            None => folders.each_ref().map(Option::as_ref),
        };
        for folder in listed.into_iter().flatten() {
            for entry in folder.entries()? {
                names.insert(entry?.file_name());
            }
        }
        Ok(names)
    }

    /// The names in this folder that are, or lead to, given files.
    fn given_under(&self, folder: &Path) -> impl Iterator<Item = OsString> {
        let inside = self
            .given
            .range(folder.to_owned()..)
            .map_while(move |(path, _)| path.strip_prefix(folder).ok());
        inside.filter_map(|rest| Some(rest.iter().next()?.to_owned()))
    }

    fn entry(
        &mut self,
        folders: &Sides<Dir>,
        upper: Option<&Upper>,
        name: &Path,
        path: &Path,
    ) -> io::Result<ControlFlow<()>> {
        let is_among = |names: &[&str]| names.iter().any(|other| name == *other);
        if is_among(&PASSED_OVER) || self.hidden.iter().any(|hidden| hidden == path) {
            return Ok(ControlFlow::Continue(()));
        }
        let [before, after] = folders
            .each_ref()
            .map(|folder| Entry::find(folder.as_ref(), name));
        let (before, after) = (before?, after?);
        let holds_given = self.given_under(path).next().is_some();
        if before.is_none() && !holds_given && is_among(&PASSED_OVER_IF_NEW)
            || [&before, &after].into_iter().flatten().any(Entry::is_mount)
        {
            return Ok(ControlFlow::Continue(()));
        }
        let inner = [
            Entry::as_folder(before.as_ref())?,
            Entry::as_folder(after.as_ref())?,
        ];
        let old = match self.given.get(path) {
            Some(text) => Some(Version::Given {
                text,
                mode: mode_over(before.as_ref().map(Entry::metadata)),
            }),
            None => before.and_then(Entry::into_version),
        };
        let files = [old, after.and_then(Entry::into_version)];
        if Version::may_differ(&files, self.filled_at) && (self.visit)(path, files).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        if inner.iter().all(Option::is_none) && !holds_given {
            return Ok(ControlFlow::Continue(()));
        }
        if path.iter().count() == MAX_DEPTH {
            return Err(io::Error::other("it is nested too deeply"));
        }
        let upper = upper.and_then(|it| it.inner(name));
        Ok(self.folders(&inner, upper.as_ref(), path))
    }
}
