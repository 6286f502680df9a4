//! Starts the session's `files/` as a private copy of the operator's folder.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Capabilities, Reporter, WORKSPACE_FOLDER};
use crate::deadline::Deadline;
use crate::failure::{ErrorCode, Failure};
use crate::paths;

/// A large file is copied in pieces, with a look at the deadline between them.
const PIECE_BYTES: u64 = 8 << 20;

/// A host folder that may be copied into a session.
#[derive(Clone)]
pub struct Workspace(PathBuf);

impl Workspace {
    pub fn named_by_operator(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// The folder `inner` of a case, if it has one. A case is as untrusted as its config, and a
    /// link could name any folder on the host.
    pub fn of_case(case: &Path, inner: &str) -> Result<Option<Self>, String> {
        let folder = case.join(inner);
        let is_linked = folder
            .ancestors()
            .take_while(|part| *part != case)
            .any(Path::is_symlink);
        if is_linked && folder.exists() {
            return Err(format!(
                "{inner} is behind a link; copy the files, or pass --workspace"
            ));
        }
        Ok(folder.is_dir().then_some(Self(folder)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

pub(super) fn copy(
    source: &Workspace,
    sessions_folder: &Path,
    capabilities: &mut Capabilities,
) -> Result<(), Failure> {
    let Capabilities {
        session,
        deadline,
        reporter,
        ..
    } = capabilities;
    let (source, target) = (
        paths::resolve(source.path()),
        session.join(WORKSPACE_FOLDER),
    );
    fs::create_dir_all(&target).map_err(|error| failed(&source, &error))?;
    Copier {
        skipped: [session, sessions_folder],
        deadline,
        reporter,
    }
    .contents(&source, &target)
}

struct Copier<'a> {
    skipped: [&'a Path; 2],
    deadline: &'a Deadline,
    reporter: &'a mut Reporter,
}

impl Copier<'_> {
    fn contents(&mut self, source: &Path, target: &Path) -> Result<(), Failure> {
        let entries = fs::read_dir(source).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.map_err(|error| failed(source, &error))? {
            self.deadline.check()?;
            let (source, target) = (entry.path(), target.join(entry.file_name()));
            // The workspace may hold the temp folder or the kept sessions, and so this very copy.
            if !self.skipped.contains(&source.as_path()) {
                self.entry(
                    &source,
                    &target,
                    &entry.metadata().map_err(|error| failed(&source, &error))?,
                )?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, source: &Path, target: &Path, metadata: &Metadata) -> Result<(), Failure> {
        let failed = |error| failed(source, &error);
        let copy = if metadata.is_symlink() {
            return fs::read_link(source)
                .and_then(|link| std::os::unix::fs::symlink(link, target))
                .map_err(failed);
        } else if metadata.is_dir() {
            fs::create_dir(target).map_err(failed)?;
            self.contents(source, target)?;
            File::open(target).map_err(failed)?
        } else if metadata.is_file() {
            let (original, mut copy) = (
                File::open(source).map_err(failed)?,
                File::create(target).map_err(failed)?,
            );
            while io::copy(&mut (&original).take(PIECE_BYTES), &mut copy).map_err(failed)?
                == PIECE_BYTES
            {
                self.deadline.check()?;
            }
            copy
        } else {
            self.reporter.warn(&format!(
                "--workspace: skipped {}, which is not a file, folder or link",
                source.display()
            ));
            return Ok(());
        };
        // `make` goes by the times.
        metadata
            .modified()
            .and_then(|time| copy.set_modified(time))
            .and_then(|()| copy.set_permissions(metadata.permissions()))
            .map_err(failed)
    }
}

fn failed(source: &Path, error: &io::Error) -> Failure {
    let what = format!("--workspace: cannot copy {}", source.display());
    match Failure::check_host(&what, error) {
        Ok(()) => Failure::new(
            ErrorCode::EngineBoot,
            format!("engine boot: {what}: {error}"),
        ),
        Err(fault) => fault,
    }
}
