//! The host files that a config names. The shell parses no config, so they are read off the effects
//! of its boot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use nexus_base::paths;
use nexus_contract::events::Kind;
use nexus_grants::Grants;
use nexus_record::effects::files::{ListHostFolder, OpenRoot, ReadText};
use nexus_record::effects::mcp::{Declare, Transport};
use nexus_record::effects::{Effect, EffectRecord};
use nexus_record::journal::Line;

use super::source::Scope;

const SCRIPT_EXTENSIONS: [&str; 13] = [
    "bash", "cjs", "jar", "js", "lua", "mjs", "mts", "php", "pl", "py", "rb", "sh", "ts",
];
/// What lies here differs from machine to machine.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/etc", "/lib", "/nix", "/opt", "/sbin", "/usr"];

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
pub fn places(lines: &[Line], search_paths: &[String], grants: &Grants) -> BTreeMap<String, Scope> {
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
        let parent = Path::new(path).parent().and_then(Path::to_str);
        let is_inside_another = || parent.is_some_and(|parent| listed.contains_key(parent));
        if opened.contains(path) || is_link(path.as_ref(), target.as_ref()) {
            places.insert(path.clone(), Scope::Skills);
        } else if !written.contains(path) && !is_inside_another() {
            places.insert(path.clone(), Scope::Entries);
        }
    }
    let mut add = |path: &str, role| {
        let scope = path
            .starts_with('/')
            .then(|| scope_of(&paths::resolve(path), role, grants));
        places.extend(scope.flatten().map(|scope| (path.to_owned(), scope)));
    };
    search_paths.iter().for_each(|path| add(path, Role::Code));
    for declared in at_boot::<Declare>(lines) {
        if let Transport::Stdio(program) = declared.call.transport {
            add(&program.command, Role::Code);
            // A relative path lies in the workspace. One word may hold a flag's value, or a whole command.
            for word in &program.args {
                let pieces = word.split([' ', '=']).filter(|_| !Path::new(word).exists());
                pieces
                    .chain([word.as_str()])
                    .for_each(|path| add(path, Role::Argument));
            }
        }
    }
    places
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Code,
    /// If the server may write it, it may be the server's own data.
    Argument,
}

/// How much counts of a path that an MCP server is started with. `None` unless it is granted.
fn scope_of(path: &Path, role: Role, grants: &Grants) -> Option<Scope> {
    let here = paths::resolve(".");
    let is_script = path
        .extension()
        .is_some_and(|own| SCRIPT_EXTENSIONS.iter().any(|known| own == *known));
    let is_systems =
        SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)) && !path.starts_with(&here);
    let is_granted = |path: &Path| {
        let mut granted = grants.read.iter().chain(&grants.write);
        grants.allow_all && !is_systems || granted.any(|grant| path.starts_with(grant))
    };
    let is_writable = grants.allow_all || grants.write.iter().any(|grant| path.starts_with(grant));
    let folder = path.parent()?;
    let is_package = folder
        .ancestors()
        .any(|above| above.ends_with("node_modules") || above.join("pyvenv.cfg").exists());
    let is_data = is_writable && role == Role::Argument && !is_script;
    if is_package || !path.exists() || !is_granted(path) || is_data {
        return None;
    }
    Some(match (path.is_dir(), is_script && is_granted(folder)) {
        (true, _) => Scope::Tree,
        (false, false) => Scope::File,
        (false, true) if is_writable || here.starts_with(folder) => Scope::Script,
        (false, true) => Scope::Package,
    })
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
