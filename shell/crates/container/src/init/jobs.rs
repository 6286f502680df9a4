//! The commands that an init process has started and not yet reported on. Each leads a session, which
//! is what a timeout or a quota ends. What it leaves running otherwise lasts for the run.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitOptions};
use tracing::debug;

use super::program;
use super::service::Served;
use super::shell_state::{Note, ShellState};
use super::watchdog::{Breach, Watchdog};
use crate::channel::Channel;
use crate::confined::Launch;
use crate::disk::SharedDisk;
use crate::protocol::{Command, Fault, Plan, Program, Report, Service, Status};
use crate::quotas::Quota;
use crate::restricted_thread::{RestrictedThread, as_commands_would};
use crate::{confinement, processes};

struct Job {
    leader: Pid,
    socket: UnixStream,
    note: Option<Note>,
    /// Whether the disk was full already. Such a command may be there to make room.
    began_on_full_disk: bool,
    ended_for: Option<Quota>,
}

pub struct Jobs {
    pub thread: Option<RestrictedThread>,
    /// Opened once, since a command may lock `/dev`.
    no_input: OwnedFd,
    running: Vec<Job>,
    pub served: Option<Served>,
    watchdog: Watchdog,
    state: ShellState,
    /// What the next report is to say.
    notices: Vec<String>,
    pub has_children: bool,
}

impl Jobs {
    pub fn new(
        plan: &Plan,
        thread: Option<RestrictedThread>,
        disk: Option<SharedDisk>,
    ) -> io::Result<Self> {
        Ok(Self {
            thread,
            no_input: File::open("/dev/null")?.into(),
            running: Vec::new(),
            served: None,
            watchdog: Watchdog::new(plan.quotas, disk),
            state: ShellState::new(&plan.state_folder)?,
            notices: Vec::new(),
            has_children: false,
        })
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.running.iter().map(|job| job.socket.as_fd())
    }

    pub fn time_until_watch(&self) -> Option<Duration> {
        let restart = self.served.as_ref().and_then(|it| it.due);
        let restart = restart.map(|due| due.saturating_duration_since(Instant::now()));
        let look = self.has_children.then(|| self.watchdog.time_left());
        restart.into_iter().chain(look).min()
    }

    pub fn serve(&mut self, service: Service) {
        self.served = Some(Served::new(service, self.thread.clone()));
        self.start_service_if_due();
    }

    fn start_service_if_due(&mut self) {
        let is_due = |it: &mut Served| it.due.is_some_and(|due| due <= Instant::now());
        let Some(mut served) = self.served.take_if(is_due) else {
            return;
        };
        self.watchdog.note_disk();
        let (command, thread) = (served.service.command.clone(), served.thread.clone());
        let launch = |(stdin, output)| self.launch(command, thread, stdin, output);
        match served
            .begin()
            .and_then(launch)
            .unwrap_or_else(|it| Err(it.to_string()))
        {
            Ok((leader, _)) => served.leader = Some(leader),
            Err(cause) => served.note_end(Status::NotStarted(cause)),
        }
        self.served = Some(served);
    }

    /// The file tools write while nothing is watched, and only a tmpfs would refuse them.
    pub fn is_over_polled_quota(&self) -> bool {
        self.watchdog.is_polled() && self.watchdog.is_disk_full()
    }

    pub fn halt(&mut self) {
        self.served = None;
        processes::clear_all();
    }

    pub fn start(
        &mut self,
        command: Command,
        socket: UnixStream,
        stdin: Option<OwnedFd>,
        output: [OwnedFd; 2],
    ) {
        let began_on_full_disk = self.watchdog.note_disk();
        let status = match self.launch(command, self.thread.clone(), stdin, output) {
            Ok(Ok((leader, note))) => {
                return self.running.push(Job {
                    leader,
                    socket,
                    note,
                    began_on_full_disk,
                    ended_for: None,
                });
            }
            Ok(Err(cause)) => Ok(Status::NotStarted(cause)),
            Err(error) => match self.watchdog.crowd() {
                Some(breach) => {
                    self.enforce(&breach);
                    Ok(Status::NotStarted(
                        self.watchdog.name(Quota::Processes) + " was used up; try again",
                    ))
                }
                None => Err(error.into()),
            },
        };
        self.report(&socket, status);
    }

    /// The outer error is the machine's, and the inner one the agent's own doing.
    fn launch(
        &mut self,
        command: Command,
        thread: Option<RestrictedThread>,
        stdin: Option<OwnedFd>,
        [stdout, stderr]: [OwnedFd; 2],
    ) -> io::Result<Result<(Pid, Option<Note>), String>> {
        if self.watchdog.is_disk_far_past_quota() {
            let quota = self.watchdog.name(Quota::Disk);
            return Ok(Err(format!("what was written is far past {quota}")));
        }
        let found = match &command.program {
            Program::Script(shell, _) => program::of_shell(*shell),
            Program::Words(words) => program::of_words(words, &command),
        };
        let (program, mut arguments) = match found {
            Ok(found) => found,
            Err(cause) => return Ok(Err(cause)),
        };
        let (setting, note) = self.state.prepare(command, &mut self.notices);
        // An earlier command may have removed or locked it.
        let recreate = |error| std::fs::create_dir(&setting.folder).map_err(|_| error);
        let found = setting.folder.join(".").metadata();
        if let Err(error) = found.map(drop).or_else(recreate) {
            return Ok(Err(format!("cannot enter the working folder: {error}")));
        }
        arguments.extend(setting.script.map(Into::into));
        let launch = Launch {
            program: program.clone(),
            arguments,
            variables: setting.variables,
            folder: setting.folder,
            streams: [
                stdin.map_or_else(|| self.no_input.try_clone(), Ok)?,
                stdout,
                stderr,
            ],
        };
        match as_commands_would(thread.as_ref(), || confinement::spawn_command(launch)) {
            Ok(leader) => {
                debug!(pid = leader.as_raw_pid(), "started a command");
                self.watchdog.expect_growth();
                self.has_children = true;
                Ok(Ok((leader, note)))
            }
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)
                ) =>
            {
                Err(error)
            }
            Err(error) => {
                // Its variables may have outgrown what a program can be given.
                self.state.forget();
                Ok(Err(format!("cannot run {}: {error}", program.display())))
            }
        }
    }

    /// Ends the commands that the shell has given up. `has_hung_up` is asked once for each of the `sockets`.
    pub fn end_abandoned(&mut self, mut has_hung_up: impl FnMut() -> bool) {
        for job in self.running.extract_if(.., |_| has_hung_up()) {
            debug!(
                pid = job.leader.as_raw_pid(),
                "ending a command that the shell gave up"
            );
            processes::clear_session(job.leader);
        }
    }

    pub fn begin_phase(&mut self, is_checking: bool) {
        self.watchdog.is_checking = is_checking;
        self.state.forget();
    }

    /// Adopted orphans are reaped along the way, so that they do not pile up as zombies.
    pub fn reap(&mut self) {
        let mut ended = Vec::new();
        self.has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let code = status
                        .exit_status()
                        .unwrap_or(128 + status.terminating_signal().unwrap_or_default());
                    if let Some(served) = self.served.as_mut().filter(|it| it.leader == Some(pid)) {
                        let quota = served.ended_for.take().map(|it| self.watchdog.name(it));
                        served.note_end(quota.map_or(Status::Exited(code), Status::OverQuota));
                    }
                    ended.extend(
                        self.running
                            .extract_if(.., |job| job.leader == pid)
                            .map(|job| (job, code)),
                    );
                }
                other => break other.is_ok(),
            }
        };
        for (job, code) in ended {
            debug!(pid = job.leader.as_raw_pid(), code, "a command ended");
            let status = self.judge(&job, code);
            if job.note.is_some_and(|note| !self.state.take_up(note))
                && matches!(status, Status::Exited(_))
            {
                self.notices
                    .push("this command's folder and variables do not carry over".to_owned());
            }
            self.report(&job.socket, Ok(status));
        }
    }

    /// The kernel refuses a process or a write at once, so a command often ends before a watch.
    fn judge(&mut self, job: &Job, code: i32) -> Status {
        let disk = self.watchdog.is_disk_full().then_some(Quota::Disk);
        let met = disk.or_else(|| {
            (self.has_children && self.watchdog.was_crowded()).then_some(Quota::Processes)
        });
        let is_its_doing = code != 0 && !(disk.is_some() && job.began_on_full_disk);
        let memory = self
            .watchdog
            .free_excess_segments()
            .then_some(Quota::Memory);
        if let Some(quota) = job.ended_for.or(memory).or(met.filter(|_| is_its_doing)) {
            processes::clear_session(job.leader);
            return Status::OverQuota(self.watchdog.name(quota));
        }
        self.notices
            .extend(met.map(|quota| self.watchdog.name(quota) + " is used up"));
        Status::Exited(code)
    }

    pub fn watch(&mut self) {
        self.start_service_if_due();
        if !self.has_children || !self.watchdog.time_left().is_zero() {
            return;
        }
        // A test must live to say that the agent's program failed, so only that is ended.
        match self.watchdog.look() {
            Some(Breach {
                quota: Quota::Memory | Quota::Disk,
                heaviest: Some(process),
                ..
            }) if self.watchdog.is_checking => {
                let _ = process::kill_process(process, process::Signal::KILL);
            }
            Some(breach) => self.enforce(&breach),
            None => {}
        }
    }

    fn enforce(
        &mut self,
        Breach {
            quota,
            session,
            program,
            ..
        }: &Breach,
    ) {
        debug!(program, "ending what passed {}", self.watchdog.name(*quota));
        if let Some(served) = &mut self.served
            && served
                .leader
                .is_some_and(|leader| session.is_none_or(|it| it == leader))
        {
            served.ended_for = Some(*quota);
        }
        let mut is_background = true;
        for job in self
            .running
            .iter_mut()
            .filter(|job| session.is_none_or(|session| session == job.leader))
        {
            job.ended_for.get_or_insert(*quota);
            is_background = false;
        }
        if is_background {
            let quota = self.watchdog.name(*quota);
            let notice =
                format!("a background process ({program}) was ended, because it passed {quota}");
            if !self.notices.contains(&notice) {
                self.notices.push(notice);
            }
        }
        session.map_or_else(processes::end_all, processes::end_session);
    }

    fn report(&mut self, socket: &UnixStream, status: Result<Status, Fault>) {
        let report = status.map(|status| Report {
            status,
            notices: std::mem::take(&mut self.notices),
        });
        // The shell may just have given up on it.
        drop(Channel::blocking(socket).send(&report, &[]));
    }
}
