//! Users and capabilities inside a user namespace.

use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::protocol::{ID_COUNT, Powers, User, host_id};

/// Root's in an image: Docker's, less those that make devices, raw packets and file capabilities.
const OF_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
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

/// Whether an image can have more than one user, which only the machine's real root can give it.
pub fn maps_many_ids() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        let needed = CapabilitySet::SETUID
            | CapabilitySet::SETGID
            | CapabilitySet::CHOWN
            | CapabilitySet::FOWNER
            | CapabilitySet::DAC_OVERRIDE;
        geteuid().is_root()
            && thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))
            && fs::read_to_string("/proc/self/uid_map")
                .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
    });
    *CAN
}

/// The shell's part: says which of the host's ids stand behind the init process's.
pub fn map_ids(init: Pid, user: &User) -> io::Result<()> {
    let write = |name: &str, text: &str| fs::write(format!("/proc/{init}/{name}"), text);
    if user.powers == Powers::Container {
        let map = format!("0 0 1\n1 {} {}", host_id(1), ID_COUNT - 1);
        return write("uid_map", &map).and_then(|()| write("gid_map", &map));
    }
    write("setgroups", "deny")?;
    write("uid_map", &format!("{} {} 1", user.uid, geteuid().as_raw()))?;
    write("gid_map", &format!("{} {} 1", user.gid, getegid().as_raw()))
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
    if user.powers == Powers::None {
        thread::set_capabilities_secure_bits(
            CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
        )?;
    } else {
        let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
        for capability in all.filter(|capability| !(OF_ROOT | mark).contains(*capability)) {
            match thread::remove_capability_from_bounding_set(capability) {
                // This kernel has no more.
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    if user.powers == Powers::Container {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        thread::set_keep_capabilities(true)?;
        let groups = user.groups.iter().copied().map(Gid::from_raw);
        thread::set_thread_groups(&Vec::from_iter(groups))?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    } else {
        thread::set_no_new_privs(true)?;
    }
    let is_root = user.uid == 0 && user.powers != Powers::None;
    let held = if is_root { OF_INIT | OF_ROOT } else { OF_INIT };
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
