//! Edits a file, and swaps one that runs share. The engine never holds the bytes around an edit,
//! so scrubbing cannot alter them.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions};
use nexus_container::protocol::Purpose;
use nexus_record::effects::files::{Edited, Replace, StoreFile};

use super::access::{self, MAX_WHOLE_BYTES, blame_quota, open, overwrite, read_whole};
use super::splice::Splice;
use crate::live::capabilities::Capabilities;

fn replace(run: &mut Capabilities, edit: &Replace) -> io::Result<Edited> {
    let (source, is_copied) = match (
        open(run, edit.root, &edit.path, Purpose::Read),
        edit.beneath,
    ) {
        (Err(error), Some(beneath)) if error.kind() == ErrorKind::NotFound => {
            (open(run, beneath, &edit.path, Purpose::Read)?.file, true)
        }
        (opened, _) => (opened?.file, false),
    };
    let before = read_whole(&source, MAX_WHOLE_BYTES)?;
    if access::is_utf16(&before) {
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

    let target = open(run, edit.root, &edit.path, Purpose::Write)?.file;
    if let Err(error) = overwrite(&target, &after) {
        // The old content has its room on the disk still.
        drop(overwrite(&target, &before));
        return Err(blame_quota(run, error));
    }
    if is_copied {
        // Never set-user-id, since the copy has another owner.
        let mode = source.metadata()?.permissions().mode() & 0o777;
        access::as_root(run, || target.set_permissions(Permissions::from_mode(mode)))?;
    }
    Ok(Edited::Replaced(matches))
}

fn store(run: &mut Capabilities, wanted: &StoreFile) -> io::Result<()> {
    let (root, name, content) = (&wanted.root, &wanted.name, &wanted.content);
    run.place.view().require_writable(*root)?;
    let folder = open(run, *root, ".", Purpose::List)?;
    if Path::new(name).file_name() != Some(name.as_ref()) || folder.hidden.contains(&name.into()) {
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

access::file_effects! {
    Replace = replace, "cannot edit a file", in_dry_run: false;
    StoreFile = store, "cannot store a file", in_dry_run: false;
}
