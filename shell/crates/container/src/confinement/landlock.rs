//! The `landlock` tier, which needs no privilege and no namespace.
//!
//! One thread of the init process is confined, and starts every command. So commands can signal each
//! other and nothing else, while the other threads stay free to watch and answer them. Checks have
//! such a thread too. The agent's domain lies inside theirs, so they reach it and it cannot reach them.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::FileType;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::CapabilitySet;

use super::calls::{checked, open_grant};
use super::seccomp::{self, Sockets};
use super::{bpf, ids, supervisor};
use crate::confined::{Confined, PhaseStart};
use crate::protocol::Access;
use crate::restricted_thread::RestrictedThread;

/// The oldest Landlock that will do. Under an older one, a command could truncate any file that its
/// user may write.
const MIN_ABI: i64 = 3;
const FIRST_ABI_WITH_SCOPES: i64 = 6;
const NEWEST: ABI = ABI::V6;
const DEVICES: [&str; 3] = ["/dev/zero", "/dev/random", "/dev/urandom"];
/// What `/proc` tells of the machine. The supervisor opens what it tells of a run's own processes.
const MACHINE_FACTS: [&str; 10] = [
    "cgroups",
    "cpuinfo",
    "filesystems",
    "loadavg",
    "meminfo",
    "stat",
    "sys",
    "uptime",
    "version",
    "vmstat",
];

pub struct Support {
    pub landlock_abi: i64,
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, String> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes a null pointer, touches no memory and returns a number.
    let abi = checked(unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0_usize,
            ASK_VERSION,
        )
    });
    match abi.map_err(|error| format!("Landlock is not available ({error})"))? {
        abi @ ..MIN_ABI => Err(format!(
            "Landlock has ABI {abi}, and {MIN_ABI} is needed (Linux 6.2)"
        )),
        abi => bpf::architecture().map(|_| Support {
            landlock_abi: abi,
            scopes_signals: abi >= FIRST_ABI_WITH_SCOPES,
        }),
    }
}

pub fn enter(access: &Access) -> Result<Confined> {
    // With no new privileges, not even root regains a capability at exec.
    rustix::thread::set_no_new_privs(true)?;
    ids::hold_only(CapabilitySet::empty(), CapabilitySet::empty())?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let (mut entered, mut agent) = (Confined::default(), RestrictedThread::spawn()?);
    let checks_have_begun = Arc::<AtomicBool>::default();
    if let Some(folder) = &access.checks_folder {
        let mut wider = access.clone();
        wider.write.push(folder.clone());
        let checks = agent;
        enter_domain(&checks, &wider)?;
        agent = checks.run(RestrictedThread::spawn)??;
        filter_calls(&checks, &wider, Arc::default())?;
        let (agent, begun) = (agent.clone(), Arc::clone(&checks_have_begun));
        entered.phases = Some(Box::new(move |phase| {
            begun.fetch_or(phase.is_checking, Ordering::SeqCst);
            Ok(PhaseStart {
                thread: if phase.is_checking { &checks } else { &agent }.clone(),
                folders: Vec::new(),
            })
        }));
    }
    enter_domain(&agent, access)?;
    filter_calls(&agent, access, checks_have_begun)?;
    entered.thread = Some(agent);
    Ok(entered)
}

fn enter_domain(thread: &RestrictedThread, access: &Access) -> Result<()> {
    let ruleset = ruleset(access)?;
    thread.run(|| ruleset.restrict_self())??;
    Ok(())
}

fn filter_calls(
    thread: &RestrictedThread,
    access: &Access,
    hides_others: Arc<AtomicBool>,
) -> Result<()> {
    let sockets = Sockets {
        unix: false,
        internet: access.network,
        by_socketcall: false,
    };
    let listener = thread.run(move || seccomp::for_landlock(sockets))?;
    if let Some(listener) = listener.context("cannot install the seccomp filter")? {
        supervisor::start(listener, access, hides_others)?;
    }
    Ok(())
}

fn ruleset(access: &Access) -> Result<RulesetCreated, RulesetError> {
    let reading = AccessFs::from_read(NEWEST);
    let writing = AccessFs::from_all(NEWEST) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let facts = MACHINE_FACTS.map(|name| format!("/proc/{name}"));
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(&access.system, reading))?
        .add_rules(path_beneath_rules(facts, reading))?
        .add_rules(path_beneath_rules(DEVICES, reading))?
        .add_rules(path_beneath_rules(["/proc"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(["/dev/null"], writing))?
        .add_rules(grant_rules(&access.list, AccessFs::ReadDir.into()))?
        .add_rules(grant_rules(&access.read, reading))?
        .add_rules(grant_rules(&access.write, writing))
}

fn grant_rules(
    paths: &[PathBuf],
    rights: BitFlags<AccessFs>,
) -> impl Iterator<Item = Result<PathBeneath<OwnedFd>, RulesetError>> {
    paths
        .iter()
        .filter_map(|path| open_grant(path).ok())
        .map(move |grant| {
            let is_folder = rustix::fs::fstat(&grant)
                .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
            let of_file = rights & AccessFs::from_file(NEWEST);
            let rights = if is_folder { rights } else { of_file };
            Ok(PathBeneath::new(grant, rights))
        })
}

/// Enters a domain that forbids only what every domain does: to trace a process outside it. Where
/// there is no Landlock, this does nothing.
pub fn enter_open_domain() {
    let enter = || {
        Ruleset::default()
            .handle_access(AccessFs::Refer)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
            .no_new_privs(false)
            .restrict_self()
    };
    drop(enter());
}
