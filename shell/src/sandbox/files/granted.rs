//! The host paths that a config names, each under a grant.

use std::io::{self, ErrorKind};

use super::{check_length, describe, entries_of, for_engine, regular_size};
use crate::effects::files::{
    FileError, HostFolder, ListHostFolder, OpenRoot, ReadText, RootId, WORKSPACE,
};
use crate::effects::grants::{Grant, Refusal};
use crate::failure::Failure;
use crate::sandbox::environment::{self, Opened, Root};
use crate::sandbox::grants::Granted;
use crate::sandbox::keeper::protocol::Purpose;
use crate::sandbox::{Capabilities, Perform};
use crate::text;
use crate::wire::MAX_CONFIG_BYTES;

const MAX_ROOTS: usize = 128;

impl Capabilities {
    /// A writable one is created if it is missing.
    fn open_root(&mut self, granted: &Granted, writable: bool) -> io::Result<RootId> {
        let roots = &mut self.environment.roots;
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

    fn list_granted(&mut self, granted: &Granted) -> io::Result<HostFolder> {
        let path = granted.path();
        let opened = Opened {
            file: environment::open_granted(granted, Purpose::List)?,
            hidden: self.environment.hidden_in(&path),
        };
        let mut entries = Vec::new();
        for entry in entries_of(opened)? {
            let Some(mut described) = describe(&entry) else {
                continue;
            };
            if entry.file_type()?.is_symlink() {
                // Of a link that leaves the grants, nothing may be told. To open it names the grant.
                let target = self
                    .policy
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
        &mut self,
        verb: &str,
        path: &str,
        writable: bool,
        action: impl FnOnce(&mut Self, &Granted) -> io::Result<T>,
    ) -> Result<Result<T, Refusal>, Failure> {
        if let Err(error) = check_length(path) {
            return Ok(Err(Refusal::Failed(error.to_string())));
        }
        let Some(granted) = self.policy.admit_path(path, writable) else {
            let wanted = if writable { Grant::Write } else { Grant::Read };
            return Ok(Err(Refusal::Ungranted(wanted(path.to_owned()))));
        };
        self.has_named_files = true;
        let what = format!("cannot {verb} {path}");
        let result = self
            .environment
            .require_visible(&granted)
            .and_then(|()| action(self, &granted));
        Ok(for_engine(&what, result)?.map_err(|error| match error {
            FileError::NotFound => Refusal::Missing(format!(
                "{what}: {}",
                io::Error::from_raw_os_error(libc::ENOENT)
            )),
            FileError::Other(cause) => Refusal::Failed(format!("{what}: {cause}")),
        }))
    }
}

impl Perform for OpenRoot {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant(
            "open",
            &self.path,
            self.writable,
            |capabilities, granted| capabilities.open_root(granted, self.writable),
        )
    }

    fn dry_run(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant(
            "open",
            &self.path,
            self.writable,
            |capabilities, granted| match capabilities.open_root(granted, false) {
                // A live run would create it.
                Err(error) if self.writable && error.kind() == ErrorKind::NotFound => Ok(WORKSPACE),
                opened => opened,
            },
        )
    }
}

impl Perform for ReadText {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant("read", &self.path, false, |_, granted| {
            let file = environment::open_granted(granted, Purpose::Read)?;
            regular_size(&file)?;
            Ok(text::unix_lines(&text::read(file, MAX_CONFIG_BYTES)?))
        })
    }
}

impl Perform for ListHostFolder {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        capabilities.with_grant("list", &self.path, false, Capabilities::list_granted)
    }
}
