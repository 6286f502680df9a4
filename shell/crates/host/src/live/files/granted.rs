//! The host paths that a config names, each under a grant.

use std::io::{self, ErrorKind};

use nexus_base::{Failure, text};
use nexus_container::protocol::Purpose;
use nexus_environment::{Opened, Root, open_granted};
use nexus_grants::Granted;
use nexus_record::effects::files::{
    FileError, HostFolder, ListHostFolder, OpenRoot, ReadText, RootId, WORKSPACE,
};
use nexus_record::effects::grants::{Grant, Refusal};
use nexus_record::wire::MAX_CONFIG_BYTES;

use super::access::{check_length, describe, entries_of, for_engine, regular_size};
use crate::live::capabilities::{Capabilities, Perform};

const MAX_ROOTS: usize = 128;

/// A writable one is created if it is missing.
fn open_root(run: &mut Capabilities, granted: &Granted, writable: bool) -> io::Result<RootId> {
    let roots = &mut run.place.view().roots;
    if roots.len() == MAX_ROOTS {
        return Err(io::Error::other(format!(
            "a config may name {MAX_ROOTS} folders at most"
        )));
    }
    if writable {
        std::fs::create_dir_all(&granted.grant)?;
    }
    let (top, inner) = granted.open()?;
    if writable {
        top.create_dir_all(&inner)?;
    }
    top.open_dir(inner)?;
    roots.push(Root {
        path: granted.path(),
        writable,
    });
    Ok(roots.len() as RootId)
}

fn list_granted(run: &mut Capabilities, granted: &Granted) -> io::Result<HostFolder> {
    let path = granted.path();
    let opened = Opened {
        file: open_granted(granted, Purpose::List)?,
        hidden: run.place.view().hidden_in(&path),
    };
    let mut entries = Vec::new();
    for entry in entries_of(opened)? {
        let Some(mut described) = describe(&entry) else {
            continue;
        };
        if entry.file_type()?.is_symlink() {
            // Of a link that leaves the grants, nothing may be told. To open it names the grant.
            let target = run
                .place
                .view()
                .grants
                .admit_path(&path.join(entry.file_name()).to_string_lossy(), false);
            described.is_dir = target.is_none_or(|target| target.path().is_dir());
        }
        entries.push(described);
    }
    Ok(HostFolder {
        path: path.to_string_lossy().into_owned(),
        entries,
    })
}

/// The one way to a host path that a config names. `verb` says what is done there, for the error.
fn with_grant<T>(
    run: &mut Capabilities,
    verb: &str,
    path: &str,
    writable: bool,
    action: impl FnOnce(&mut Capabilities, &Granted) -> io::Result<T>,
) -> Result<Result<T, Refusal>, Failure> {
    if let Err(error) = check_length(path) {
        return Ok(Err(Refusal::Failed(error.to_string())));
    }
    let grants = &run.place.view().grants;
    let Some(granted) = grants.admit_path(path, writable) else {
        return Ok(Err(Refusal::Ungranted(match writable {
            true => Grant::Write(path.to_owned()),
            false => Grant::Read(grants.for_flag(path)),
        })));
    };
    run.has_named_files = true;
    let what = format!("cannot {verb} {path}");
    let result = run
        .place
        .view()
        .require_visible(&granted)
        .and_then(|()| action(run, &granted));
    Ok(for_engine(&what, result)?.map_err(|error| match error {
        FileError::NotFound => Refusal::Missing(format!(
            "{what}: {}",
            io::Error::from_raw_os_error(libc::ENOENT)
        )),
        FileError::Other(cause) => Refusal::Failed(format!("{what}: {cause}")),
    }))
}

impl Perform for OpenRoot {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        with_grant(run, "open", &self.path, self.writable, |run, granted| {
            open_root(run, granted, self.writable)
        })
    }

    fn dry_run(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        with_grant(
            run,
            "open",
            &self.path,
            self.writable,
            |run, granted| match open_root(run, granted, false) {
                // A live run would create it.
                Err(error) if self.writable && error.kind() == ErrorKind::NotFound => Ok(WORKSPACE),
                opened => opened,
            },
        )
    }
}

impl Perform for ReadText {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        with_grant(run, "read", &self.path, false, |_, granted| {
            let file = open_granted(granted, Purpose::Read)?;
            regular_size(&file)?;
            Ok(text::unix_lines(&text::read(file, MAX_CONFIG_BYTES)?))
        })
    }
}

impl Perform for ListHostFolder {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        with_grant(run, "list", &self.path, false, list_granted)
    }
}
