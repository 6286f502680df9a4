//! Off Linux there is nothing to confine a command with, so only `--allow-all` runs one.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitId, WaitIdOptions};

use super::keeper::deputy::{Deputy, Phases};
use super::keeper::protocol::{Confinement, Network, Plan, Purpose, Ready, User};
use super::keeper::{KEEPER_MODE, Launch};

const CAUSE: &str = "confinement needs Linux";

pub struct CpuLease;

impl CpuLease {
    pub fn take(_: Pid, _: usize) -> io::Result<Self> {
        Err(io::Error::other(CAUSE))
    }
}

#[derive(Default)]
pub struct Entered {
    pub deputy: Option<Deputy>,
    pub phases: Option<Phases>,
    pub ready: Ready,
    pub gifts: Vec<OwnedFd>,
    pub disk: Option<OwnedFd>,
}

pub struct Support {
    pub landlock_abi: i64,
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, String> {
    Err(CAUSE.to_owned())
}

pub fn maps_many_ids() -> bool {
    false
}

pub fn map_ids(_: Pid, _: &User) -> io::Result<()> {
    Err(io::Error::other(CAUSE))
}

pub fn open(_: &Path, _: Purpose) -> io::Result<OwnedFd> {
    Err(io::Error::other(CAUSE))
}

pub fn enter(plan: &Plan) -> anyhow::Result<Entered> {
    anyhow::ensure!(matches!(plan.confinement, Confinement::None), CAUSE);
    Ok(Entered::default())
}

pub fn spawn_keeper(socket: BorrowedFd, network: Option<Network>) -> io::Result<Pid> {
    if network.is_some() {
        return Err(io::Error::other(CAUSE));
    }
    let mut keeper = Command::new(std::env::current_exe()?);
    keeper
        .arg(KEEPER_MODE)
        .env_clear()
        .stdin(socket.try_clone_to_owned()?)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok(Pid::from_child(&keeper.spawn()?))
}

pub fn spawn_command(launch: Launch) -> io::Result<Pid> {
    let ([name, arguments @ ..], [stdin, stdout, stderr]) = (launch.arguments, launch.streams);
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

pub fn exits_within(child: Pid, patience: Duration) -> bool {
    let (began, peek) = (
        Instant::now(),
        WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT,
    );
    while matches!(process::waitid(WaitId::Pid(child), peek), Ok(None)) {
        if began.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}
