//! The host files that a config names. The shell parses no config, so they are read off the effects
//! of its boot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nexus_contract::events::Kind;

use super::Scope;
use crate::effects::files::{ListHostFolder, OpenRoot, ReadText};
use crate::effects::mcp::{Declare, Transport};
use crate::effects::{Effect, EffectRecord};
use crate::journal::Line;
use crate::paths;
use crate::sandbox::Policy;

/// Each text that the boot read, by its path. Notes that the run may write are not among them.
pub fn texts(lines: &[Line]) -> BTreeMap<String, String> {
    let notes: BTreeSet<_> = roots(lines, true)
        .intersection(&listed(lines).into_keys().collect())
        .cloned()
        .collect();
    let is_note = |path: &str| {
        notes
            .iter()
            .any(|folder| Path::new(path).parent() == Some(folder.as_ref()))
    };
    at_boot::<ReadText>(lines)
        .filter_map(|it| Some((it.call.path, it.result.ok()?)))
        .filter(|(path, _)| !is_note(path))
        .collect()
}

/// The folders and the programs, which the journal does not hold. What a run may write is left out,
/// since it changes that itself.
pub fn places(lines: &[Line], policy: &Policy) -> BTreeMap<String, Scope> {
    let (listed, opened, written) = (listed(lines), roots(lines, false), roots(lines, true));
    let is_link = |path: &Path, target: &Path| {
        let parent = path
            .parent()
            .and_then(|parent| listed.get(parent.to_str()?));
        parent.is_some_and(|parent| target.parent() != Some(parent.as_ref()))
    };
    let mut places: BTreeMap<_, _> = opened
        .iter()
        .map(|path| (path.clone(), Scope::Tree))
        .collect();
    for (path, target) in &listed {
        let is_inside_another = || {
            Path::new(path)
                .parent()
                .and_then(Path::to_str)
                .is_some_and(|parent| listed.contains_key(parent))
        };
        if opened.contains(path) || is_link(path.as_ref(), target.as_ref()) {
            places.insert(path.clone(), Scope::Skills);
        } else if !written.contains(path) && !is_inside_another() {
            places.insert(path.clone(), Scope::Entries);
        }
    }
    for declared in at_boot::<Declare>(lines) {
        if let Transport::Stdio(program) = declared.call.transport {
            let words = [&program.command]
                .into_iter()
                .chain(&program.args)
                .enumerate();
            places.extend(words.flat_map(|(position, word)| program_files(word, position, policy)));
        }
    }
    places
}

/// The granted paths in one word of a command line. A relative one lies in the workspace.
fn program_files(word: &str, position: usize, policy: &Policy) -> Vec<(String, Scope)> {
    let pieces = word.split([' ', '=']).filter(|_| !Path::new(word).exists());
    let absolute = [word]
        .into_iter()
        .chain(pieces)
        .filter(|path| path.starts_with('/'));
    let scope_of = |path: &str| {
        let path = paths::resolve(path);
        let is_under =
            |grants: &[std::path::PathBuf]| grants.iter().any(|grant| path.starts_with(grant));
        let is_writable =
            is_under(&policy.write) || policy.allow_all && path.starts_with(paths::resolve("."));
        let folder = path.parent()?;
        let is_folder_granted = policy
            .read
            .iter()
            .chain(&policy.write)
            .any(|grant| folder.starts_with(grant));
        let is_top = paths::resolve(".").starts_with(folder);
        match (path.is_file(), is_writable, is_under(&policy.read)) {
            (false, false, true) => Some(Scope::Tree),
            // A later argument may be the server's own data.
            (true, true, _) if position > 1 => None,
            (true, false, false) | (false, ..) => None,
            _ if path.extension().is_none() || !is_folder_granted && !policy.allow_all => {
                Some(Scope::File)
            }
            _ if is_writable || is_top => Some(Scope::Script),
            _ => Some(Scope::Package),
        }
    };
    absolute
        .filter_map(|path| Some((path.to_owned(), scope_of(path)?)))
        .collect()
}

/// Each folder that was listed, with the path that it resolved to.
fn listed(lines: &[Line]) -> BTreeMap<String, String> {
    at_boot::<ListHostFolder>(lines)
        .filter_map(|it| Some((it.call.path, it.result.ok()?.path)))
        .collect()
}

fn roots(lines: &[Line], writable: bool) -> BTreeSet<String> {
    let opened =
        at_boot::<OpenRoot>(lines).filter(|it| it.call.writable == writable && it.result.is_ok());
    opened.map(|it| it.call.path).collect()
}

fn at_boot<E: Effect>(lines: &[Line]) -> impl Iterator<Item = EffectRecord<E, E::Output>> {
    let boot = lines.iter().take_while(|line| !line.is(Kind::Input));
    boot.filter(|line| line.kind == E::KIND)
        .filter_map(|line| line.parse().ok())
}
