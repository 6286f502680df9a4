//! Users and capabilities inside a user namespace.

use std::{fs, io};

use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::protocol::{IdRange, Powers, User};

/// Root's in an image: Docker's, less the one that makes devices.
const OF_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE);
/// The init process's capabilities, to measure and end every process. Since no command has both, none
/// can trace the init process.
const OF_INIT: CapabilitySet = CapabilitySet::KILL.union(CapabilitySet::SYS_PTRACE);
/// The capability that marks checks. It allows nothing inside a user namespace, but whoever lacks it
/// cannot trace whoever has it.
const MARK_OF_CHECKS: CapabilitySet = CapabilitySet::WAKE_ALARM;
const TO_SET_UP: CapabilitySet = OF_ROOT
    .union(MARK_OF_CHECKS)
    .union(OF_INIT)
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::NET_ADMIN);

/// The shell's part: says which of the host's ids stand behind the init process's.
pub fn map_ids(init: Pid, user: &User) -> io::Result<()> {
    let write = |name: &str, text: String| {
        fs::write(format!("/proc/{init}/{name}"), text).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput => {
                io::Error::other(format!("cannot map the user: {error}"))
            }
            _ => error,
        })
    };
    let (uid, gid) = (geteuid(), getegid());
    if let Powers::Container(IdRange {
        first_uid,
        first_gid,
        count,
    }) = user.powers
    {
        write("uid_map", format!("0 {uid} 1\n1 {first_uid} {count}"))?;
        return write("gid_map", format!("0 {gid} 1\n1 {first_gid} {count}"));
    }
    write("setgroups", "deny".to_owned())?;
    write("uid_map", format!("{} {uid} 1", user.uid))?;
    write("gid_map", format!("{} {gid} 1", user.gid))
}

/// A new namespace's capabilities would be lost at exec, since nobody is root in it yet.
pub fn keep_capabilities_across_exec() -> io::Result<()> {
    hold_only(TO_SET_UP, TO_SET_UP)
}

/// Has this thread open files as the user would, and gives its children the user's powers.
pub fn become_user(user: &User, is_checking: bool) -> io::Result<()> {
    let mark = if is_checking {
        MARK_OF_CHECKS
    } else {
        CapabilitySet::empty()
    };
    let mut of_root = OF_ROOT;
    of_root.set(CapabilitySet::SETFCAP, user.sets_capabilities);
    of_root.set(CapabilitySet::NET_RAW, is_checking || !user.guards_loopback);
    if user.powers == Powers::None {
        thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?;
    } else {
        let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        for capability in all.filter(|capability| !(of_root | mark).contains(*capability)) {
            match thread::remove_capability_from_bounding_set(capability) {
                // This kernel has no more.
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    if let Powers::Container(_) = user.powers {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        thread::set_keep_capabilities(true)?;
        if let Some(groups) = &user.groups {
            thread::set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
        }
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    } else {
        thread::set_no_new_privs(true)?;
    }
    let is_root = user.uid == 0 && user.powers != Powers::None;
    let held = if is_root { OF_INIT | of_root } else { OF_INIT };
    hold_only(held | mark, mark)
}

/// Drops this thread's other capabilities. Any program that it starts gets those that are `passed_on`.
pub fn hold_only(held: CapabilitySet, passed_on: CapabilitySet) -> io::Result<()> {
    let sets = CapabilitySets {
        effective: held,
        permitted: held,
        inheritable: passed_on,
    };
    thread::set_capabilities(None, sets)?;
    Ok(passed_on
        .iter()
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?)
}
