//! The plan for commands that run on the host's own file system: under Landlock, or unconfined.

use std::io;
use std::path::{Path, PathBuf};

use nexus_base::paths;
use nexus_container::protocol::{Access, Confinement, MAX_FILE_BYTES, Plan};
use nexus_container::{Quota, Quotas};
use nexus_record::Occupant;
use nexus_record::effects::commands::Tier;

use crate::blueprint::Blueprint;
use crate::system;

/// Holds the checks' own home and temp folder, and the tests.
pub const CHECKS_FOLDER: &str = "checks";
const STATE_FOLDER: &str = "shell";

pub fn plan(blueprint: &Blueprint, tier: Tier, warnings: &mut Vec<String>) -> io::Result<Plan> {
    blueprint.folder.open_to(Occupant::Commands)?;
    let state_folder = blueprint.folder.path.join(STATE_FOLDER);
    let own: Vec<_> = blueprint
        .own_host_folders()
        .into_iter()
        .chain([state_folder.clone()])
        .collect();
    let checks_folder = blueprint
        .spec
        .first_actor
        .is_some()
        .then(|| blueprint.folder.path.join(CHECKS_FOLDER));
    own.iter()
        .chain(&checks_folder)
        .try_for_each(std::fs::create_dir_all)?;
    let confinement = if tier == Tier::Landlock {
        Confinement::Landlock(access(blueprint, own, checks_folder, warnings))
    } else {
        Confinement::None
    };
    Ok(Plan {
        confinement,
        quotas: Quotas::from_fn(|quota| match (quota, tier) {
            // Only each file's size can be bounded here.
            (Quota::Disk, _) => MAX_FILE_BYTES,
            (_, Tier::Unconfined) => blueprint.spec.quotas.of(quota).unwrap_or(u64::MAX),
            _ => blueprint.spec.limit(quota),
        }),
        state_folder,
    })
}

fn access(
    blueprint: &Blueprint,
    own: Vec<PathBuf>,
    checks_folder: Option<PathBuf>,
    warnings: &mut Vec<String>,
) -> Access {
    let settings = system::ACCOUNTS
        .iter()
        .chain(&system::RESOLVER)
        .map(PathBuf::from)
        .chain(system::maven_settings());
    let mut access = Access {
        system: system::entries()
            .iter()
            .map(|(path, _)| path.clone())
            .chain(settings)
            .collect(),
        list: Vec::new(),
        read: Vec::new(),
        write: [own, blueprint.view.grants.write.clone()].concat(),
        network: blueprint.view.grants.command_net,
        checks_folder,
    };
    for grant in &blueprint.view.grants.read {
        let (suite, shown) = blueprint.view.hidden.suite_under(grant).unzip();
        let whole = Some(grant).filter(|grant| suite != Some(grant));
        for path in whole.into_iter().chain(shown.into_iter().flatten()) {
            grant_around_hidden(blueprint, path, &mut access);
        }
    }
    for grant in &blueprint.view.grants.write {
        let inside = blueprint.view.hidden_in(grant).into_iter();
        let mut hidden = inside.map(|hidden| grant.join(hidden));
        let exposed = hidden.find(|hidden| *hidden != blueprint.folder.path);
        warnings.extend(exposed.map(|exposed| {
            format!("Landlock cannot hide {} inside --allow-write {}, so commands can reach it; move it, or narrow the grant", exposed.display(), grant.display())
        }));
    }
    access
}

/// Landlock has no rule that takes something away, so all else in the folder is granted singly.
fn grant_around_hidden(blueprint: &Blueprint, path: &Path, access: &mut Access) {
    let hidden = blueprint.view.hidden_in(path);
    if hidden.is_empty() {
        return access.read.push(path.to_owned());
    }
    access.list.push(path.to_owned());
    let entries = paths::entries(path);
    for entry in entries.filter(|entry| !hidden.contains(&entry.file_name().into())) {
        grant_around_hidden(blueprint, &entry.path(), access);
    }
}
