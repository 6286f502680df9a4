//! What a file tool's path means: the same as to a command. Under namespaces the init process opens it.

use std::io;
use std::path::{Path, PathBuf};

use nexus_base::{Deadline, paths};
use nexus_container::protocol::{Opening, Purpose};
use nexus_record::effects::commands::Tier;
use nexus_record::effects::files::{RootId, WORKSPACE};
use rustix::process::geteuid;

use crate::container::Container;
use crate::filling::boot_failure;
use crate::layout;
use crate::namespaces::Namespaces;
use crate::view::Opened;
use crate::workspace::WorkspaceSize;

/// Starts the namespaces, if this run is to have them and they would make a difference.
fn enter_if_needed(
    container: &mut Container,
    has_absolute_path: bool,
    deadline: Deadline,
) -> io::Result<()> {
    let blueprint = &container.blueprint;
    let is_required = blueprint.flag_that_needs_namespaces().is_some();
    let wants_overlay =
        container.is_planned() && blueprint.workspace_size() == Some(WorkspaceSize::Large);
    if is_required || has_absolute_path || container.tier().is_some() || wants_overlay {
        match container.choose_tier(deadline)? {
            Ok(Tier::Namespaces) => drop(container.init(deadline)?),
            Err(cause) if is_required => return Err(boot_failure(&cause).into()),
            _ => {}
        }
    }
    Ok(())
}

/// The folder as commands name it.
pub fn path_of(container: &mut Container, root: RootId, deadline: Deadline) -> io::Result<PathBuf> {
    if root != WORKSPACE {
        return Ok(container.view().root(root)?.path.clone());
    }
    enter_if_needed(container, false, deadline)?;
    match container.namespaces() {
        Some(namespaces) => Ok(namespaces.places.workdir.clone()),
        None => container.copy_workspace_to_host(deadline),
    }
}

/// The absolute path, if the file tools are to take it as a command would.
pub fn locate(
    container: &mut Container,
    root: RootId,
    path: &Path,
    deadline: Deadline,
) -> io::Result<Option<PathBuf>> {
    enter_if_needed(container, path.is_absolute(), deadline)?;
    let path = path_of(container, root, deadline)?.join(path);
    let normal = paths::normalise(&path);
    Ok(reach(container)
        .iter()
        .any(|place| normal.starts_with(place))
        .then_some(path))
}

/// Where the file tools work. Commands also see the system's folders.
fn reach(container: &Container) -> Vec<PathBuf> {
    let mut reach = match container.namespaces() {
        Some(_) if container.spec().image.is_some() => vec!["/".into()],
        Some(Namespaces { places, .. }) => {
            let workspace = [&places.workdir]
                .into_iter()
                .chain(&places.own_path)
                .cloned();
            workspace
                .chain([layout::TEMP, layout::HOME, "/dev/shm"].map(PathBuf::from))
                .collect()
        }
        None => container.blueprint.own_host_folders().into(),
    };
    reach.extend(container.view().granted(false).cloned());
    reach
}

/// The host's id for the user whose rights the file tools have.
pub fn user(container: &Container) -> u32 {
    let owner = container.blueprint.owner_on_host(&container.phase.actor);
    owner.map_or_else(|| geteuid().as_raw(), |(uid, _)| uid)
}

pub fn open(
    container: &mut Container,
    root: RootId,
    path: &Path,
    purpose: Purpose,
    deadline: Deadline,
) -> io::Result<Opened> {
    let whole = |file| Opened {
        file,
        hidden: Vec::new(),
    };
    if root != WORKSPACE && purpose == Purpose::Write {
        container.view().require_writable(root)?;
        // An absolute path may lead into the workspace.
        container.is_pristine = false;
    }
    if root == WORKSPACE
        && matches!(purpose, Purpose::Read | Purpose::List)
        && let Some(opened) = container.read_in_place(path, purpose)
    {
        return opened;
    }
    let mut folder = path_of(container, root, deadline)?;
    if root == WORKSPACE {
        match container.open_in_copy(path, purpose) {
            Some(Ok(file)) => return Ok(whole(file)),
            // A link may lead out of the copy, and so needs what an absolute path does.
            Some(Err(error))
                if error.kind() == io::ErrorKind::PermissionDenied
                    && paths::normalise(&folder.join(path)).starts_with(&folder) =>
            {
                enter_if_needed(container, true, deadline)?;
                folder = path_of(container, root, deadline)?;
            }
            _ => {}
        }
    }
    // A config that names a folder narrows the tools to it.
    let is_in_named_folder = root != WORKSPACE && path.is_relative();
    let within = if is_in_named_folder {
        vec![folder.clone()]
    } else {
        reach(container)
    };
    let opening = Opening {
        path: folder.join(path),
        purpose,
        within,
    };
    // Under `--allow-all`, a folder that was opened after the start is not mounted.
    let may_be_unmounted = is_in_named_folder && container.view().grants.allow_all;
    match container.namespaces() {
        Some(namespaces) if !may_be_unmounted => {
            Ok(whole(namespaces.init.open(opening, deadline)?.into()))
        }
        _ => container
            .view()
            .open(&opening, &container.blueprint.own_host_folders()),
    }
}
