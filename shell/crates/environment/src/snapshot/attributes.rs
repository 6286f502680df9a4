//! A file's extended attributes as the records of a tar archive.

use std::fs::File;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use rustix::fs::XattrFlags;

const PLAIN: &str = "SCHILY.xattr.";
/// For a value with a line break, which our reader of tar cannot take plainly.
const ENCODED: &str = "LIBARCHIVE.xattr.";
/// The kernel's limit on a value, and on the list of names.
const MAX_BYTES: usize = 64 << 10;

/// Whether a command could have set it. Only an image has users and capabilities.
fn is_kept(name: &str, has_owners: bool) -> bool {
    let is_of_rights = name == "security.capability" || name.starts_with("system.posix_acl_");
    let is_users = name.starts_with("user.") && !name.starts_with("user.overlay.");
    (is_users || is_of_rights && has_owners) && !name.contains(['=', '\n'])
}

pub fn records(file: &File, has_owners: bool) -> Vec<(String, Vec<u8>)> {
    let mut space = [std::mem::MaybeUninit::uninit(); MAX_BYTES];
    let listed = rustix::fs::flistxattr(file, &mut space).map(|(names, _)| names.to_vec());
    let listed = listed.unwrap_or_default();
    let names = listed.split(|byte| *byte == 0).flat_map(str::from_utf8);
    let record = |name: &str| {
        let (value, _) = rustix::fs::fgetxattr(file, name, &mut space).ok()?;
        Some(match value.contains(&b'\n') {
            true => (
                [ENCODED, name].concat(),
                STANDARD_NO_PAD.encode(value).into(),
            ),
            false => ([PLAIN, name].concat(), value.to_vec()),
        })
    };
    let mut records = Vec::from_iter(
        names
            .filter(|it| is_kept(it, has_owners))
            .filter_map(record),
    );
    records.sort();
    records
}

/// Sets those that this file system takes.
pub fn apply(records: &[(String, Vec<u8>)], file: &File, has_owners: bool) {
    for (key, value) in records {
        let plain = key.strip_prefix(PLAIN).map(|name| (name, value.clone()));
        let encoded = || {
            Some((
                key.strip_prefix(ENCODED)?,
                STANDARD_NO_PAD.decode(value).ok()?,
            ))
        };
        if let Some((name, value)) = plain.or_else(encoded)
            && is_kept(name, has_owners)
        {
            let _ = rustix::fs::fsetxattr(file, name, &value, XattrFlags::empty());
        }
    }
}
