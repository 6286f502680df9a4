//! Fills a container's workspace: with a copy of the operator's folder, and a request's `files` over that.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::fchown;
use std::path::{Component, Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, OpenOptions, Permissions, PermissionsExt};
use nexus_base::{Cause, Failure};

use crate::copy::{Copier, Origin};
use crate::disk;

/// The mode of a given file: that of the one that it replaces, so that a script still runs.
pub fn mode_over(replaced: Option<&Metadata>) -> u32 {
    let file = replaced.filter(|file| file.is_file());
    file.map_or(0o644, |file| file.permissions().mode() & 0o777)
}

pub fn boot_failure(cause: &str) -> Failure {
    Failure::new(Cause::Config, format!("engine boot: {cause}"))
}

/// Copies a workspace. Only a target that is under the disk `quota` can be too small for it.
pub fn copy_in(
    source: &Path,
    target: &Dir,
    origin: Origin,
    quota: Option<String>,
    warnings: &mut Vec<String>,
) -> Result<(), Failure> {
    let mut copier = Copier::new(origin, target);
    let copied =
        Dir::open_ambient_dir(source, ambient_authority()).and_then(|source| copier.copy(&source));
    let skipped = copier.skipped.iter().map(|(path, cause)| {
        let path = source.join(path);
        format!("--workspace: skipped {}, {cause}", path.display())
    });
    warnings.extend(skipped);
    let Err(error) = copied else { return Ok(()) };
    if let (io::ErrorKind::StorageFull, Some(quota)) = (error.kind(), quota) {
        return Err(boot_failure(&format!(
            "the workspace does not fit in {quota}"
        )));
    }
    let what = format!(
        "--workspace: cannot copy {}",
        source.join(copier.at).display()
    );
    Failure::check_host(&what, &error)?;
    Err(boot_failure(&format!("{what}: {error}")))
}

/// Writes a request's files. `quota` gives the one to blame for a full disk.
pub fn lay_over(
    top: &Dir,
    files: &BTreeMap<PathBuf, String>,
    owner: Option<(u32, u32)>,
    quota: impl Fn() -> Option<String>,
) -> Result<(), Failure> {
    for (path, text) in files {
        if let Err(error) = lay(top, path, text, owner) {
            let what = format!("files: cannot write {path:?}");
            let error = disk::blame_quota(error, quota());
            Failure::check_host(&what, &error)?;
            return Err(Failure::new(Cause::Request, format!("{what}: {error}")));
        }
    }
    Ok(())
}

/// Writes through no link, so the file is where its path says.
fn lay(top: &Dir, path: &Path, text: &str, owner: Option<(u32, u32)>) -> io::Result<()> {
    let (uid, gid) = owner.unzip();
    let (mut parts, mut folder) = (path.components(), top.try_clone()?);
    let Some(Component::Normal(name)) = parts.next_back() else {
        return Err(io::ErrorKind::InvalidFilename.into());
    };
    for part in parts {
        match folder.symlink_metadata(part) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => {
                return Err(io::Error::other(format!(
                    "the workspace's {:?} is a file or a link, and no folder",
                    part.as_os_str()
                )));
            }
            Err(_) => {
                folder.create_dir(part)?;
                fchown(folder.open(part)?, uid, gid)?;
            }
        }
        folder = folder.open_dir(part)?;
    }
    let replaced = folder.symlink_metadata(name).ok();
    if replaced.is_some() {
        folder.remove_file(name)?;
    }
    let mut file = folder.open_with(name, OpenOptions::new().write(true).create_new(true))?;
    fchown(&file, uid, gid)?;
    file.set_permissions(Permissions::from_mode(mode_over(replaced.as_ref())))?;
    file.write_all(text.as_bytes())
}
