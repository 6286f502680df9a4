//! What a run changed in its workspace, as a git patch.

mod comparison;
mod ignores;
mod index;
mod patch;
mod repository;
pub(crate) mod upper;
pub(crate) mod version;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::iter;
use std::time::Duration;

use nexus_base::Deadline;
use nexus_contract::secrets::Secrets;
use nexus_record::wire::Changes;

use self::comparison::Comparison;
pub use self::patch::Audience;
use self::patch::patch;
use self::repository::Repository;
use self::walk::Change;
use crate::container::Container;

const MAX_FILES: usize = 10_000;
/// About what the head of a file's patch takes.
const BYTES_PER_FILE: u64 = 256;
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
    let Some(filled_at) = container.filled_at() else {
        return concluded(changes, true, audience);
    };
    // The walk must leave time for the patches.
    let [for_walk, deadline] =
        [seconds * 2 / 3, seconds].map(|it| Deadline::after(Duration::from_secs(it)));
    let Some(comparison) = Comparison::open(container, filled_at, for_walk) else {
        return concluded(changes, false, audience);
    };
    // A reader should see what an agent has told git to ignore.
    let (found, mut saw_all) = walk::changes(&comparison, audience == Audience::People);

    let hash = Repository::hash(comparison.repository().as_ref());
    let (mut sections, mut room) = (BTreeMap::new(), max_bytes);
    for change in by_claim(&found) {
        let is_full = sections.len() == MAX_FILES || audience == Audience::People && room == 0;
        if is_full || deadline.check().is_err() {
            saw_all = false;
            break;
        }
        let path = &change.path;
        let name = secrets.scrub(&path.to_string_lossy()).into_owned();
        let patch = comparison.read(path, |files| patch(path, files, secrets, audience, hash));
        let section = match (patch.ok().flatten(), audience) {
            (Some(patch), _) if patch.is_empty() => continue,
            (Some(patch), _) if patch.len() <= max_file_bytes.min(room) => Some(patch),
            (_, Audience::Git) => None,
            (Some(mut patch), Audience::People) => {
                if patch.len() > max_file_bytes {
                    patch.truncate(patch.floor_char_boundary(max_file_bytes));
                    patch += "\n[… the rest of this file is left out]\n";
                }
                Some(patch)
            }
            (None, Audience::People) => {
                let name = nexus_contract::text::single_line(&name);
                Some(format!(
                    "diff --git a/{name} b/{name}\n[over 1 MiB, or unreadable]\n"
                ))
            }
        };
        room = room.saturating_sub(section.as_ref().map_or(0, String::len));
        // What git ignores comes last, since a report may cut the end off.
        sections.insert((change.is_ignored, path), (name, section));
    }
    for (name, section) in sections.into_values() {
        match section {
            Some(section) => changes.diff += &section,
            None => changes.omitted.push(name.clone()),
        }
        changes.files.push(name);
    }
    concluded(changes, saw_all, audience)
}

fn concluded(mut changes: Changes, saw_all: bool, audience: Audience) -> Changes {
    if !saw_all && audience == Audience::People {
        changes.diff += "[… the rest of the workspace was not compared]\n";
    }
    changes.complete = saw_all && changes.omitted.is_empty();
    changes
}

/// The changes in the order in which they get room. Build output comes as many or large new files of
/// one kind in one place, so such a crowd goes last, whatever it is called.
fn by_claim(found: &[Change]) -> Vec<&Change> {
    let mut weights = HashMap::<_, u64>::new();
    for change in found {
        for crowd in crowds(change) {
            let weight = weights.entry(crowd).or_default();
            *weight = weight.saturating_add(change.bytes.saturating_add(BYTES_PER_FILE));
        }
    }
    let mut changes = Vec::from_iter(found);
    changes.sort_by_cached_key(|change| {
        let mut weights = Vec::from_iter(crowds(change).map(|crowd| weights[&crowd]));
        weights.reverse();
        (change.is_ignored, change.is_new, weights)
    });
    changes
}

/// The files like this one in its own folder, and then in and below each folder up to its home.
fn crowds(change: &Change) -> impl Iterator<Item = impl Eq + Hash> {
    let kind = (change.is_ignored, change.is_new, change.path.extension());
    let folders = change.path.ancestors().skip(1);
    let around = folders.take_while(|folder| folder.starts_with(&change.home));
    let own = (kind, change.path.parent(), false);
    iter::once(own).chain(around.map(move |folder| (kind, Some(folder), true)))
}
