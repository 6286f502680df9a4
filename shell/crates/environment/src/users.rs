//! Who a container's commands are, there and on the host.

use nexus_container::confinement;
use nexus_container::protocol::{IdRange, Powers, User};
use nexus_grants::Grants;
use nexus_image::Account;
use rustix::process::{getegid, geteuid};

use crate::spec::{Actor, ContainerSpec};

/// The ids that the container has beside root's, or `None` if it has only one.
pub(crate) fn range(spec: &ContainerSpec, grants: &Grants) -> Option<IdRange> {
    let image = spec.image.as_ref()?;
    // Our own id is the only one that is sure to reach our grants, so that user must have it.
    let must_be_us = !spec.is_task
        && image.facts.account.uid != 0
        && grants.path_grants(false).next().is_some()
        && !geteuid().is_root();
    if must_be_us {
        None
    } else {
        confinement::id_range().ok()
    }
}

pub(crate) fn user(spec: &ContainerSpec, grants: &Grants, actor: &Actor) -> User {
    let Some(image) = &spec.image else {
        return User {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            groups: None,
            powers: Powers::None,
            sets_capabilities: false,
            guards_loopback: false,
        };
    };
    let Account {
        uid,
        gid,
        mut groups,
        ..
    } = actor.account_in(image).clone();
    let (range, is_root) = (range(spec, grants), geteuid().is_root());
    groups.retain(|id| range.is_some_and(|range| *id <= range.count));
    // A grant may be open to us only through one of our groups.
    let keeps_our_groups = uid == 0 && !is_root && grants.path_grants(false).next().is_some();
    User {
        uid,
        gid,
        groups: (!keeps_our_groups).then_some(groups),
        powers: match range {
            Some(range) => Powers::Container(range),
            None if uid == 0 => Powers::LoneRoot,
            None => Powers::None,
        },
        // Those that the machine's root gives to a file in a grant would hold on the host.
        sets_capabilities: !is_root || grants.write.is_empty(),
        guards_loopback: spec.guards_loopback,
    }
}

/// Refuses a user whom no container of this process's can have.
pub fn admit(account: &Account) -> Result<(), String> {
    match account.uid.max(account.gid) {
        id @ u32::MAX => Err(format!("{id} is not the id of a user or a group")),
        id if is_past_range(id) => Err(format!(
            "a container here lacks the id {id}; {}",
            fix_for(id)
        )),
        _ => Ok(()),
    }
}

pub(crate) fn is_past_range(id: u32) -> bool {
    confinement::id_range().is_ok_and(|range| id > range.count)
}

/// Whether an image can have only one user here.
pub fn has_one_id() -> bool {
    confinement::id_range().is_err()
}

/// What would give a container this id.
pub fn fix_for(id: u32) -> String {
    match confinement::id_range() {
        Ok(_) if geteuid().is_root() => "use a lower one".to_owned(),
        Ok(_) => format!("widen your range in /etc/subuid and /etc/subgid to {id} ids"),
        Err(fix) => fix,
    }
}
