//! What a run changed in its workspace, as a git patch.

mod patch;
pub(crate) mod upper;
pub(crate) mod version;
mod walk;

use std::ops::ControlFlow;
use std::time::Duration;

use nexus_base::Deadline;
use nexus_contract::secrets::Secrets;
use nexus_record::wire::Changes;

pub use self::patch::Audience;
use self::patch::patch;
use crate::container::Container;

const MAX_FILES: usize = 10_000;
/// The most of a diff that a report shows.
pub const MAX_SHOWN_BYTES: usize = 256 << 10;

/// Finds what the agent has changed. `diff` is empty if nothing changed.
pub fn find(container: &Container, secrets: &Secrets, audience: Audience) -> Changes {
    let found = container.as_root(|| std::io::Result::Ok(compare(container, secrets, audience)));
    found.unwrap_or_else(|_| compare(container, secrets, audience))
}

fn compare(container: &Container, secrets: &Secrets, audience: Audience) -> Changes {
    // A file has a limit of its own, so that one that is generated does not crowd out the rest.
    let (max_bytes, max_file_bytes, seconds) = match audience {
        Audience::Git => (8 << 20, 2 << 20, 30),
        Audience::People => (MAX_SHOWN_BYTES, 32 << 10, 5),
    };
    let mut changes = Changes::default();
    let deadline = Deadline::after(Duration::from_secs(seconds));
    let saw_all = walk::visit_changes(container, deadline, &mut |path, files| {
        if changes.files.len() == MAX_FILES || changes.diff.len() > max_bytes {
            return ControlFlow::Break(());
        }
        let room = max_file_bytes.min(max_bytes - changes.diff.len());
        let name = secrets.scrub(&path.to_string_lossy()).into_owned();
        match (patch(path, &files, secrets, audience), audience) {
            (Some(patch), _) if patch.is_empty() => return ControlFlow::Continue(()),
            (Some(patch), _) if patch.len() <= room => changes.diff += &patch,
            (_, Audience::Git) => changes.omitted.push(name.clone()),
            (Some(patch), Audience::People) => {
                let start = &patch[..patch.floor_char_boundary(max_file_bytes)];
                changes.diff += start;
                if start != patch {
                    changes.diff += "\n[… the rest of this file is left out]\n";
                }
            }
            (None, Audience::People) => {
                let name = nexus_contract::text::single_line(&name);
                changes.diff +=
                    &format!("diff --git a/{name} b/{name}\n[over 1 MiB, or unreadable]\n");
            }
        }
        changes.files.push(name);
        ControlFlow::Continue(())
    });
    if !saw_all && audience == Audience::People {
        changes.diff += "[… the rest of the workspace was not compared]\n";
    }
    changes.complete = saw_all && changes.omitted.is_empty();
    changes
}
