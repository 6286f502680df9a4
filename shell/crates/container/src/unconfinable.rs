//! Off Linux there is nothing to confine a command with, so only `--allow-all` runs one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitId, WaitIdOptions};

use crate::confined::{Confined, Launch};
use crate::protocol::{Confinement, INIT_FLAG, IdRange, Plan, Purpose, User};

const CAUSE: &str = "confinement needs Linux";

pub struct CpuLease;

impl CpuLease {
    pub fn take(_: Pid, _: usize) -> io::Result<Self> {
        Err(io::Error::other(CAUSE))
    }
}

pub struct Opens;

impl Opens {
    pub fn new() -> io::Result<Self> {
        Err(io::Error::other(CAUSE))
    }

    pub fn watch(&self, _: &std::fs::File) -> io::Result<i32> {
        Err(io::Error::other(CAUSE))
    }

    pub fn finish(self) -> Option<std::collections::BTreeSet<i32>> {
        None
    }
}

pub struct Support {
    pub landlock_abi: i64,
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, String> {
    Err(CAUSE.to_owned())
}

pub fn id_range() -> Result<IdRange, String> {
    Err(CAUSE.to_owned())
}

pub fn as_owner_of_range<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    Ok(work())
}

pub fn as_root_beside<T>(_: Pid, _: impl FnOnce() -> T) -> io::Result<T> {
    Err(io::Error::other(CAUSE))
}

pub fn is_mount_point(_: impl AsFd, _: &Path) -> bool {
    false
}

pub fn inherited_descriptors() -> process::Rlimit {
    process::getrlimit(process::Resource::Nofile)
}

pub fn open(_: &Path, _: Purpose) -> io::Result<OwnedFd> {
    Err(io::Error::other(CAUSE))
}

pub struct LinkEnd<'a> {
    pub init: Pid,
    pub netlink: BorrowedFd<'a>,
    pub address: std::net::Ipv4Addr,
}

pub fn link(_: &LinkEnd, _: &LinkEnd) -> io::Result<()> {
    Err(io::Error::other(CAUSE))
}

pub fn white_out(_: &Path) -> io::Result<()> {
    Err(io::Error::other(CAUSE))
}

pub fn enter(plan: &Plan) -> anyhow::Result<Confined> {
    anyhow::ensure!(matches!(plan.confinement, Confinement::None), CAUSE);
    Ok(Confined::default())
}

pub fn spawn_init(
    socket: BorrowedFd,
    user: Option<&User>,
    _: Option<Pid>,
    log: Option<BorrowedFd>,
) -> io::Result<Pid> {
    if user.is_some() {
        return Err(io::Error::other(CAUSE));
    }
    let mut init = Command::new(std::env::current_exe()?);
    init.arg(INIT_FLAG)
        .env_clear()
        .stdin(socket.try_clone_to_owned()?)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if let Some(log) = log {
        init.arg("--log").stderr(log.try_clone_to_owned()?);
    }
    Ok(Pid::from_child(&init.spawn()?))
}

pub fn spawn_command(launch: Launch) -> io::Result<Pid> {
    let (name, arguments) = launch
        .arguments
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)?;
    let [stdin, stdout, stderr] = launch.streams;
    let variables = launch
        .variables
        .iter()
        .filter_map(|variable| variable.to_str()?.split_once('='));
    let mut command = Command::new(launch.program);
    command
        .arg0(name)
        .args(arguments)
        .envs(variables)
        .current_dir(launch.folder)
        .process_group(0);
    Ok(Pid::from_child(
        &command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?,
    ))
}

/// Only Linux can arrange that.
pub fn end_with_caller(_: &mut Command) {}

pub fn exits_within(child: Pid, timeout: Duration) -> bool {
    let began = Instant::now();
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while matches!(process::waitid(WaitId::Pid(child), peek), Ok(None)) {
        if began.elapsed() > timeout {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}
