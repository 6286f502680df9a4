//! Starts the session's `files/` as a private copy of the operator's folder.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use super::Session;
use crate::deadline::Deadline;
use crate::sandbox::{Policy, WORKSPACE_FOLDER};
use crate::stderr::Warnings;
use crate::wire::{ErrorCode, Failure};

/// A large file is copied in pieces, with a look at the deadline between them.
const PIECE_BYTES: u64 = 8 << 20;

pub fn copy(
    source: &Path,
    session: &Session,
    deadline: &Deadline,
    warnings: &mut Warnings,
) -> Result<(), Failure> {
    let (source, target) = (Policy::resolve(source), session.path.join(WORKSPACE_FOLDER));
    let mut copier = Copier {
        session,
        deadline,
        warnings,
    };
    fs::create_dir_all(&target).map_err(|error| failed(&source, &error))?;
    copier.contents(&source, &target)
}

struct Copier<'a> {
    session: &'a Session,
    deadline: &'a Deadline,
    warnings: &'a mut Warnings,
}

impl Copier<'_> {
    fn contents(&mut self, source: &Path, target: &Path) -> Result<(), Failure> {
        let entries = fs::read_dir(source).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.map_err(|error| failed(source, &error))? {
            self.deadline.check()?;
            let (source, target) = (entry.path(), target.join(entry.file_name()));
            // The workspace may hold the temp folder or the kept sessions, and so this very copy.
            if source != self.session.path && source != self.session.shelf() {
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
            self.warnings.write(&format!(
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
    Failure::new(
        ErrorCode::EngineBoot,
        format!(
            "engine boot: --workspace: cannot copy {}: {error}",
            source.display()
        ),
    )
}
