//! Edits a file, and swaps one that runs share. The engine never holds the bytes around an edit,
//! so scrubbing cannot alter them.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions};

use super::splice::Splice;
use super::{MAX_WHOLE_BYTES, for_engine, read_whole, regular_size};
use crate::effects::files::{Edited, Replace, StoreFile};
use crate::failure::Failure;
use crate::sandbox::keeper::protocol::Purpose;
use crate::sandbox::{Capabilities, Perform};

impl Capabilities {
    fn replace(&mut self, edit: &Replace) -> io::Result<Edited> {
        let (source, is_copied) = match (
            self.open(edit.root, &edit.path, Purpose::Read),
            edit.beneath,
        ) {
            (Err(error), Some(beneath)) if error.kind() == ErrorKind::NotFound => {
                (self.open(beneath, &edit.path, Purpose::Read)?.file, true)
            }
            (opened, _) => (opened?.file, false),
        };
        let before = read_whole(&source, MAX_WHOLE_BYTES)?;
        if matches!(before[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err(io::Error::other(
                "it is UTF-16, and not UTF-8; convert it first, as with iconv",
            ));
        }
        let splice = Splice::find(&before, &edit.old_text, &edit.new_text, edit.all);
        let matches = match splice.outcome() {
            Edited::Replaced(matches) => matches,
            refusal => return Ok(refusal),
        };
        let after = splice.apply(MAX_WHOLE_BYTES as usize).ok_or_else(|| {
            io::Error::other(format!(
                "it would pass the limit of {MAX_WHOLE_BYTES} bytes"
            ))
        })?;

        // In place, which keeps its mode, its owner and its other names.
        let target = self.open(edit.root, &edit.path, Purpose::Write)?.file;
        regular_size(&target)?;
        if let Err(error) = overwrite(&target, &after) {
            // The old content has its room on the disk still.
            drop(overwrite(&target, &before));
            return Err(self.environment.blame_disk_quota(error));
        }
        if is_copied {
            // Never set-user-id, since the copy has another owner.
            let mode = source.metadata()?.permissions().mode() & 0o777;
            target.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(Edited::Replaced(matches))
    }

    fn store(
        &mut self,
        StoreFile {
            root,
            name,
            content,
        }: &StoreFile,
    ) -> io::Result<()> {
        self.environment.require_writable(*root)?;
        let folder = self.open(*root, ".", Purpose::List)?;
        if Path::new(name).file_name() != Some(name.as_ref())
            || folder.hidden.contains(&name.into())
        {
            return Err(ErrorKind::NotFound.into());
        }
        let folder = Dir::from_std_file(folder.file);
        let Some(content) = content else {
            return folder.remove_file(name);
        };
        let draft = format!(
            ".{name}.{:016x}",
            getrandom::u64().map_err(io::Error::other)?
        );
        let mut file = folder.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        (file.write_all(content.as_bytes()))
            .and_then(|()| folder.rename(&draft, &folder, name))
            .inspect_err(|_| drop(folder.remove_file(&draft)))
    }
}

fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all_at(content, 0)?;
    file.set_len(content.len() as u64)
}

impl Perform for Replace {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot edit a file", capabilities.replace(self))
    }
}

impl Perform for StoreFile {
    fn perform(&mut self, capabilities: &mut Capabilities) -> Result<Self::Output, Failure> {
        for_engine("cannot store a file", capabilities.store(self))
    }
}
