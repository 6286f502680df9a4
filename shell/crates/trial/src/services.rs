//! Starts the containers' own programs, each once those that it needs are far enough, and waits until
//! all are ready, as `docker compose up --wait` does.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nexus_base::{Deadline, text};
use nexus_container::protocol::{LOG_FILE, Restart, Service, ServiceState, Status};
use nexus_environment::{Container, Environment, MAIN_SERVICE, commands};
use nexus_grading::CommandResult;
use nexus_record::effects::commands::Shell;

use crate::health_check::Probe;
use crate::service_record::{ServiceRecord, quoted};

/// How long an entry point gets to start its services, if it never runs the command that it is given.
const TO_ENTER: Duration = Duration::from_secs(2);
/// How long a program with no health check gets to come to rest. Docker waits for no such thing, but
/// is so slow that tasks get by without.
const TO_SETTLE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Program {
    pub service: String,
    pub entry: Entry,
    pub folder: PathBuf,
    pub health: Option<Probe>,
    pub needs: Vec<(String, Stage)>,
    /// Whether it is said to listen on a TCP port.
    pub has_ports: bool,
}

impl Program {
    /// Whether it takes any command to start it, or to see that it is ready.
    pub fn runs_anything(&self) -> bool {
        self.health.is_some() || !matches!(&self.entry, Entry::Idle(words) if words.is_empty())
    }

    fn is_served(&self) -> bool {
        matches!(self.entry, Entry::Words { .. })
    }
}

#[derive(Clone)]
pub enum Entry {
    /// The agent's container only waits, after this entry point, if it has one.
    Idle(Vec<String>),
    Words {
        words: Vec<String>,
        restart: Restart,
        has_open_input: bool,
    },
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Waiting,
    /// It has no health check, so even those that need only its start wait until it is at rest.
    Settling,
    /// Its health check has yet to pass.
    Started,
    Ready,
    Completed,
}

struct Progress<'a> {
    program: &'a Program,
    goal: Stage,
    stage: Stage,
    started: Instant,
    next_look: Instant,
    failed_checks: u32,
    was_at_rest: bool,
}

pub fn start(
    programs: &[Program],
    environment: &mut Environment,
    deadline: Deadline,
) -> Result<()> {
    let outcome = bring_up(programs, environment, deadline);
    // One may have died after it seemed ready, and be why another never was.
    for program in programs.iter().filter(|it| it.is_served()) {
        let container = environment
            .service(&program.service)
            .context("it has no container")?;
        let state = container.service_state(false).unwrap_or_default();
        let end = state
            .last_end
            .filter(|it| state.has_ended && !matches!(it, Status::Exited(0)));
        if let Some(end) = end {
            return Err(explain(anyhow!("it {}", ending(&end)), program, container));
        }
    }
    outcome
}

fn bring_up(programs: &[Program], environment: &mut Environment, deadline: Deadline) -> Result<()> {
    let mut all = Vec::from_iter(programs.iter().map(|program| Progress {
        program,
        goal: goal_of(&program.service, programs),
        stage: Stage::Waiting,
        started: Instant::now(),
        next_look: Instant::now(),
        failed_checks: 0,
        was_at_rest: false,
    }));
    loop {
        let mut next_look = None::<Instant>;
        for index in 0..all.len() {
            let program = all[index].program;
            let has_reached = |(name, stage): &(String, Stage)| {
                all.iter()
                    .any(|it| it.program.service == *name && it.stage >= *stage)
            };
            if all[index].is_done() || !program.needs.iter().all(has_reached) {
                continue;
            }
            let (progress, name) = (&mut all[index], &program.service);
            if progress.next_look <= Instant::now() {
                let container = environment.service(name).context("it has no container")?;
                let advanced = progress.advance(container, deadline);
                advanced.map_err(|error| explain(error, program, container))?;
            }
            next_look = next_look.into_iter().chain([progress.next_look]).min();
        }
        let Some(next_look) = next_look else {
            return Ok(());
        };
        if deadline.time_left().is_zero() {
            let late = all.iter().filter(|it| !it.is_done());
            let late = Vec::from_iter(late.map(|it| it.program.service.as_str())).join(", ");
            bail!(
                "these services were not ready in time, which a longer environment.build_timeout_sec would extend: {late}"
            );
        }
        let slice = deadline.next_slice()?;
        std::thread::sleep(slice.min(next_look.saturating_duration_since(Instant::now())));
    }
}

fn goal_of(service: &str, programs: &[Program]) -> Stage {
    let mut needs = programs.iter().flat_map(|it| &it.needs);
    match needs.any(|(name, stage)| name == service && *stage == Stage::Completed) {
        true => Stage::Completed,
        false => Stage::Ready,
    }
}

fn explain(error: anyhow::Error, program: &Program, container: &Container) -> anyhow::Error {
    if !program.is_served() {
        return error;
    }
    error.context(format!(
        "service {}{}",
        program.service,
        quoted(&container.log())
    ))
}

impl Progress<'_> {
    fn is_done(&self) -> bool {
        self.stage >= self.goal
    }

    fn advance(&mut self, container: &mut Container, deadline: Deadline) -> Result<()> {
        if self.stage == Stage::Waiting {
            launch(self.program, container)?;
            self.started = Instant::now();
        }
        self.stage = self.look(container, deadline)?;
        let pause = (self.started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.next_look = Instant::now()
            + if self.is_done() {
                Duration::ZERO
            } else {
                pause
            };
        Ok(())
    }

    fn look(&mut self, container: &mut Container, deadline: Deadline) -> Result<Stage> {
        let Program {
            entry,
            health,
            folder,
            has_ports,
            ..
        } = self.program;
        let state = match entry {
            Entry::Idle(_) if health.is_none() => return Ok(Stage::Completed),
            Entry::Idle(_) => ServiceState {
                is_running: true,
                is_at_rest: true,
                ..ServiceState::default()
            },
            Entry::Words { .. } => container.service_state(*has_ports)?,
        };
        match &state.last_end {
            Some(Status::Exited(0))
                if state.has_ended && (health.is_none() || self.goal == Stage::Completed) =>
            {
                return Ok(Stage::Completed);
            }
            Some(end) if state.has_ended => bail!("it {}", ending(end)),
            _ => {}
        }
        let Some(probe) = health.as_ref().filter(|_| self.goal != Stage::Completed) else {
            // Twice, since one look may fall between two processes.
            let has_settled =
                std::mem::replace(&mut self.was_at_rest, state.is_at_rest) && state.is_at_rest;
            let is_overdue = self.started.elapsed() > TO_SETTLE;
            if let (Some(end), true, 5..) = (&state.last_end, is_overdue, state.restarts) {
                bail!("it keeps being restarted, and last {}", ending(end));
            }
            let is_up = has_settled || is_overdue && state.is_running;
            return Ok(if is_up { Stage::Ready } else { Stage::Settling });
        };
        let command = commands::of_words(container, &probe.words, folder);
        let result =
            CommandResult::of_command(container, command, probe.timeout.min(deadline.time_left()))?;
        if result.succeeded() && state.is_running {
            // A database first sets itself up with a passing server, which Docker's later look misses.
            let is_sure = state.is_at_rest || self.started.elapsed() >= probe.interval;
            return Ok(if is_sure {
                Stage::Ready
            } else {
                Stage::Started
            });
        }
        self.failed_checks += 1;
        if self.failed_checks >= probe.tries && self.started.elapsed() >= probe.patience
            || deadline.time_left() < LONGEST_PAUSE * 2
        {
            let command = text::clip(&probe.words.join(" "));
            bail!(
                "its health check never passed: `{command}` {}",
                result.account()
            );
        }
        Ok(Stage::Started)
    }
}

fn launch(program: &Program, container: &mut Container) -> Result<()> {
    if !program.runs_anything() {
        return Ok(());
    }
    let folder = container.folder_to_fill(&program.folder);
    folder.context("cannot create its image's working folder")?;
    match &program.entry {
        Entry::Idle(entrypoint) if entrypoint.is_empty() => Ok(()),
        Entry::Idle(entrypoint) => enter(entrypoint, program, container),
        Entry::Words {
            words,
            restart,
            has_open_input,
        } => Ok(container.serve(Service {
            command: commands::of_words(container, words, &program.folder),
            restart: *restart,
            has_open_input: *has_open_input,
            is_sidecar: program.service != MAIN_SERVICE,
        })?),
    }
}

fn enter(entrypoint: &[String], program: &Program, container: &mut Container) -> Result<()> {
    let folder = program.folder.to_string_lossy();
    // Harbor gives it a command that idles. Ours first says that its turn has come.
    let entrypoint = shlex::try_join(entrypoint.iter().map(String::as_str))?;
    let idle = "sh -c 'echo >&3; exec sleep infinity 3>&-'";
    let script = format!(
        "cd {} || exit; read -t {} < <({entrypoint} {idle} 3>&1 >{LOG_FILE} 2>&1; echo $?); exit ${{REPLY:-0}}",
        shlex::try_quote(&folder)?,
        TO_ENTER.as_secs()
    );
    let ran = CommandResult::of(container, Shell::Bash, &script, TO_ENTER * 10);
    let mut ran = ran.context("its image's entry point")?;
    if !ran.succeeded() {
        ran.output += &container.log();
        bail!("its image's entry point {}", ran.account());
    }
    Ok(())
}

fn ending(status: &Status) -> String {
    match status {
        Status::Exited(code) => format!("exited {code}"),
        Status::NotStarted(cause) => format!("could not start, since {cause}"),
        Status::OverQuota(quota) => format!("was ended, since it passed {quota}"),
    }
}

/// What has become of each service that has a program of its own.
pub fn records(programs: &[Program], environment: &mut Environment) -> Vec<ServiceRecord> {
    let served = programs.iter().filter(|it| it.is_served());
    let record = |Program { service, .. }: &Program| {
        let container = environment.service(service)?;
        let state = container.service_state(false).unwrap_or_default();
        let was_to_end = goal_of(service, programs) == Stage::Completed;
        let death = state
            .last_end
            .filter(|_| !was_to_end)
            .map(|end| match state.restarts {
                0 => ending(&end),
                count => format!("{} (restarts: {count})", ending(&end)),
            });
        let (name, log) = (service.clone(), container.log());
        Some(ServiceRecord { name, death, log })
    };
    served.filter_map(record).collect()
}
