//! The ids that this process can give to an image's users. This runs in the shell.
//!
//! The machine's root may use any. Another user has those in `/etc/subuid`, and only inside a user
//! namespace that `newuidmap` has mapped them into. That is slow, so one such namespace serves the
//! whole process. Each id is itself there.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, getegid, geteuid, kill_process};
use rustix::thread::{self, CapabilitySet, LinkNameSpaceType};

use super::{spawn, vfork};
use crate::orphans;
use crate::protocol::IdRange;

/// Above the ids that systems give to users and to containers.
const FIRST_OF_ROOT: u32 = 0x7000_0001;
const FIRST_TO_SUGGEST: u32 = 100_000;
/// Enough for `nobody`, whom many programs become.
const MIN_COUNT: u32 = 65_535;

/// The range, with the namespace in which it is ours if we are not root.
static FOUND: LazyLock<Result<(IdRange, Option<File>), String>> = LazyLock::new(|| {
    let found = if is_machines_root() {
        let (first_uid, first_gid) = (FIRST_OF_ROOT, FIRST_OF_ROOT);
        let count = u32::MAX - FIRST_OF_ROOT;
        Ok((
            IdRange {
                first_uid,
                first_gid,
                count,
            },
            None,
        ))
    } else {
        delegated()
    };
    found.inspect_err(|fix| tracing::debug!("images have one user; {fix}"))
});

/// The error says how to get one.
pub fn id_range() -> Result<IdRange, String> {
    FOUND
        .as_ref()
        .map(|(range, _)| *range)
        .map_err(String::clone)
}

/// Whether the range is ours only inside [`as_owner_of_range`].
pub fn is_delegated() -> bool {
    matches!(*FOUND, Ok((_, Some(_))))
}

/// Does `work` with root's rights over the range's files, and over our own.
pub fn as_owner_of_range<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let Ok((_, Some(namespace))) = &*FOUND else {
        return Ok(work());
    };
    vfork::stand_in(|| {
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))?;
        Ok(work())
    })?
}

fn is_machines_root() -> bool {
    let needed = CapabilitySet::SETUID
        | CapabilitySet::SETGID
        | CapabilitySet::CHOWN
        | CapabilitySet::FOWNER
        | CapabilitySet::DAC_OVERRIDE;
    geteuid().is_root()
        && thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))
        && fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn delegated() -> Result<(IdRange, Option<File>), String> {
    let uid = geteuid().to_string();
    let name = user_name(&uid).unwrap_or_else(|| uid.clone());
    let tables =
        ["/etc/subuid", "/etc/subgid"].map(|it| fs::read_to_string(it).unwrap_or_default());
    let [uids, gids] = tables.each_ref().map(|table| widest(table, [&name, &uid]));
    let Some(((first_uid, uids), (first_gid, gids))) = uids.zip(gids) else {
        let ends = tables
            .iter()
            .flat_map(|it| ranges(it))
            .map(|(_, first, count)| first + count);
        let first = u64::from(ends.fold(FIRST_TO_SUGGEST, u32::max));
        let free = format!("{first}-{}", first + u64::from(MIN_COUNT));
        return Err(format!(
            "install newuidmap (package uidmap) and get a range in /etc/subuid, as with `sudo usermod --add-subuids {free} --add-subgids {free} {name}`"
        ));
    };
    let count = uids.min(gids);
    let range = IdRange {
        first_uid,
        first_gid,
        count,
    };
    match mapped_namespace(range) {
        Ok(namespace) => Ok((range, Some(namespace))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(
            "install newuidmap and newgidmap (package uidmap), which map the range in /etc/subuid"
                .to_owned(),
        ),
        Err(error) => Err(format!(
            "mend the range in /etc/subuid, which could not be mapped ({error})"
        )),
    }
}

/// A directory service's users are not in `/etc/passwd`. `newuidmap` checks the name in any case.
fn user_name(uid: &str) -> Option<String> {
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let line = users.lines().find(|it| it.split(':').nth(2) == Some(uid));
    let listed = line.and_then(|line| line.split(':').next());
    listed.map(String::from).or(std::env::var("USER").ok())
}

/// Each line's owner, first id and size.
fn ranges(table: &str) -> impl Iterator<Item = (&str, u32, u32)> {
    table.lines().filter_map(|line| {
        let mut fields = line.trim().split(':');
        let (owner, first, count) = (fields.next()?, fields.next()?, fields.next()?);
        let (first, count): (u32, u32) = (first.parse().ok()?, count.parse().ok()?);
        first.checked_add(count).map(|_| (owner, first, count))
    })
}

/// The user's largest range, if that is large enough.
fn widest(table: &str, names: [&str; 2]) -> Option<(u32, u32)> {
    let own =
        ranges(table).filter(|(owner, _, count)| names.contains(owner) && *count >= MIN_COUNT);
    own.map(|(_, first, count)| (first, count))
        .max_by_key(|(_, count)| *count)
}

/// An init process that never gets a plan holds the namespace while it is mapped.
fn mapped_namespace(range: IdRange) -> io::Result<File> {
    let (_ours, theirs) = UnixStream::pair()?;
    let holder =
        orphans::register_init(|| spawn::start_init(theirs.as_fd(), libc::CLONE_NEWUSER, None))?;
    let namespace =
        map_into(holder, range).and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    let _ = kill_process(holder, Signal::KILL);
    orphans::reap_init(holder);
    namespace
}

fn map_into(holder: Pid, range: IdRange) -> io::Result<()> {
    let maps = [
        ("newuidmap", geteuid().as_raw(), range.first_uid),
        ("newgidmap", getegid().as_raw(), range.first_gid),
    ];
    let started = maps.map(|(program, own, first)| {
        Command::new(program)
            .arg(holder.to_string())
            .args([own, own, 1, first, first, range.count].map(|number| number.to_string()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
    });
    for output in started.map(|child| child?.wait_with_output()) {
        let output = output?;
        if !output.status.success() {
            return Err(io::Error::other(
                String::from_utf8_lossy(&output.stderr).trim(),
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_largest_range_counts_if_nobody_fits_in_it() {
        let table = "# ranges\nann:100000:65536\r\n1000:300000:200000\nbob:900000:900000\ncy:1:9\n";
        assert_eq!(widest(table, ["ann", "7"]), Some((100_000, 65_536)));
        assert_eq!(widest(table, ["ann", "1000"]), Some((300_000, 200_000)));
        assert_eq!(widest(table, ["cy", "8"]), None);
        assert_eq!(widest("cy:4294967000:65536", ["cy", "8"]), None);
    }
}
