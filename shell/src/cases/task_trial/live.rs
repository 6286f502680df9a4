//! Runs a task for real: for each step its set-up, the agent or the solution, and then the tests.

use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::files_that_count;
use super::station::Station;
use super::tape::{StepRecord, Tape};
use crate::bundle::{self, JOURNAL_FOLDER};
use crate::cases::agent::Agent;
use crate::cases::blame::Blame;
use crate::cases::grader::Grader;
use crate::cases::report::Trial;
use crate::cases::selection::Case;
use crate::cases::sources::Sources;
use crate::deadline::Deadline;
use crate::folder::Listing;
use crate::harbor::{ARTIFACTS_FOLDER, HarborTask, Role, SOLUTION_SCRIPT, Step};
use crate::journal::{FORMAT, Journal};
use crate::run::{self, Trace, Venue};
use crate::task::Task;
use crate::{signals, stderr};

const SOLUTION_PLACE: &str = "/solution";
const SETUP_SCRIPT: &str = "setup.sh";
const NO_NETWORK: &str = "it asks for the network, and ran without; --allow-command-net or --allow-command-host grants that";

struct Sitting<'a> {
    grader: &'a Grader<'a>,
    case: &'a Case,
    task: &'a HarborTask,
    station: Station<'a>,
    trial: &'a mut Trial,
    tape: Tape,
    /// The agent's runs, by step, if they are to be recorded.
    runs: Vec<(usize, Task, Trace, Sources)>,
}

impl Grader<'_> {
    /// An error means that nothing came of it that is worth recording.
    pub(super) fn run_task(
        &self,
        case: &Case,
        task: &HarborTask,
        trial: &mut Trial,
    ) -> Result<Tape> {
        let by_oracle = matches!(self.agent, Agent::Oracle);
        let (files, named) = (case.files()?, task.host_variables());
        // All of them now, so that what is missing costs no model call.
        let station = |machine, roles: &[Role]| {
            Station::new(self, &task.folder, files, machine, roles, &named)
        };
        let (mut roles, mut verifiers) = (Vec::new(), Vec::new());
        for step in &task.steps {
            let script = format!("{}/{SOLUTION_SCRIPT}", step.solution);
            ensure!(
                !by_oracle || task.folder.has(&script),
                "it has no {script} for --oracle to run"
            );
            roles.push(if by_oracle { &step.oracle } else { &step.agent }.clone());
            roles.extend(step.hooks.iter().map(|(_, role)| role.clone()));
            verifiers.push(match &step.separate {
                Some(separate) => Some(station(
                    &separate.machine,
                    std::slice::from_ref(&step.verifier),
                )?),
                None => {
                    roles.push(step.verifier.clone());
                    None
                }
            });
        }
        let (station, mut omissions) = (station(&task.machine, &roles)?, task.omissions.clone());
        omissions
            .iter()
            .for_each(|omission| stderr::warn(format_args!("{}: {omission}", case.id)));
        if verifiers
            .iter()
            .flatten()
            .chain([&station])
            .any(|station| station.lacks_network)
        {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| {
                stderr::warn(format_args!(
                    "{}, and perhaps others: {NO_NETWORK}",
                    case.id
                ))
            });
            omissions.push(NO_NETWORK.to_owned());
        }
        let tape = Tape {
            format: FORMAT,
            by_oracle,
            files: files_that_count(case, by_oracle)?,
            strategy: task.strategy,
            planned_steps: task.steps.len(),
            omissions,
            ..Tape::default()
        };
        let mut sitting = Sitting {
            grader: self,
            case,
            task,
            station,
            trial,
            tape,
            runs: Vec::new(),
        };
        sitting.station.start()?;
        for (step, verifier) in task.steps.iter().zip(verifiers) {
            if !sitting.take_step(step, verifier)? {
                break;
            }
        }
        sitting.record()
    }
}

impl Sitting<'_> {
    /// Says whether the next step is due.
    fn take_step(&mut self, step: &Step, verifier: Option<Station>) -> Result<bool> {
        let mut record = StepRecord {
            name: step.name.clone(),
            instruction: step.instruction.clone(),
            ..StepRecord::default()
        };
        self.station.act_as(if self.tape.by_oracle {
            &step.oracle
        } else {
            &step.agent
        })?;
        self.set_up(step)
            .with_context(|| format!("step {}", step.name))?;
        match self.grader.agent.config() {
            Some((config, path)) => self.run_agent(step, config, path, &mut record)?,
            None => {
                self.station
                    .upload(&step.solution, SOLUTION_PLACE.as_ref())?;
                let script = format!("{SOLUTION_PLACE}/{SOLUTION_SCRIPT}");
                record.solution = Some(self.station.run_script(&script, step.oracle.timeout)?);
            }
        }
        self.tape.diff = self.station.environment.changes();
        for (command, role) in &step.hooks {
            self.station.act_as(role)?;
            self.station.run(command, role.timeout)?;
        }
        let (tests, rewards) = match verifier {
            Some(verifier) => self.hand_over(step, verifier)?.test(step)?,
            None => self.station.test(step)?,
        };
        let goes_on = rewards
            .as_ref()
            .is_ok_and(|rewards| rewards.reaches(&step.min_reward));
        (record.tests, record.rewards) = (
            Some(tests),
            Some(rewards.map_err(|error| format!("{error:#}"))),
        );
        self.tape.steps.push(record);
        Ok(goes_on && self.tape.error.is_none())
    }

    fn set_up(&mut self, step: &Step) -> Result<()> {
        if let Some(folder) = &step.workdir_files {
            self.station
                .upload(folder, &self.station.environment.workdir())?;
            if self.task.folder.join(folder).has(SETUP_SCRIPT) {
                let ran = self
                    .station
                    .run(&format!("bash \"$PWD/{SETUP_SCRIPT}\""), Duration::MAX)?;
                let last_words = ran.last_words().map(|words| format!(", and {words}"));
                ensure!(
                    ran.exit_code == Some(0),
                    "{SETUP_SCRIPT} {}{}",
                    ran.ending(),
                    last_words.unwrap_or_default()
                );
            }
        }
        step.health_check
            .iter()
            .try_for_each(|check| self.station.await_health(check))
    }

    fn run_agent(
        &mut self,
        step: &Step,
        config: &str,
        path: Option<&str>,
        record: &mut StepRecord,
    ) -> Result<()> {
        let task = Task {
            config: config.to_owned(),
            config_path: path.map(String::from),
            inputs: vec![step.instruction.clone()],
            overlay: true,
            default_role: self.grader.options.model.clone(),
            label: Some(self.case.id.clone()),
            ..Task::default()
        };
        let station = &mut self.station;
        let deadline = Deadline::after(station.allowed(step.agent.timeout));
        let venue = Venue::Given(Box::new(station.environment.take()));
        let completed = run::execute_in(venue, &task, &station.settings, deadline);
        let failure = completed.response.error;
        let Some(mut trace) = completed.trace else {
            bail!(failure.context("the run did not begin")?);
        };
        station.environment = trace.release_environment();
        let lines = Journal::read_lines(&trace.session.events)?;
        self.trial.add_run(&step.name, &lines, &lines);
        if let Some(failure) = failure {
            match Blame::of(&failure, &lines) {
                // The flag that the message goes on to name cannot lift a task's own limit.
                Blame::Agent => {
                    record.stopped = failure.message.split("; raise").next().map(String::from)
                }
                Blame::Provider => self.tape.error = Some(failure.to_string()),
                Blame::Setup => bail!(failure),
            }
        }
        if self.grader.tapes.is_some() {
            let sources = self
                .grader
                .freshness(&lines)
                .gather(Listing::default(), false)?;
            self.runs
                .push((self.tape.steps.len(), task, trace, sources));
            record.has_recording = true;
        }
        Ok(())
    }

    fn hand_over<'b>(&mut self, step: &Step, mut verifier: Station<'b>) -> Result<Station<'b>> {
        verifier.start().context("its verifier")?;
        let (own, workdir) = (
            step.separate.iter().flat_map(|it| &it.artifacts),
            self.station.environment.workdir(),
        );
        for path in own
            .map(|path| workdir.join(path))
            .chain([ARTIFACTS_FOLDER.into()])
        {
            let copied = self
                .station
                .environment
                .hand_over(&path, &mut verifier.environment);
            copied.with_context(|| format!("cannot copy {} to the verifier", path.display()))?;
        }
        Ok(verifier)
    }

    fn record(self) -> Result<Tape> {
        ensure!(signals::caught().is_none(), "it was not finished");
        if let Some(tapes) = self.grader.tapes {
            bundle::replace_folder(
                &tapes.place(self.case, self.trial.result.epoch)?,
                |folder: &Path| {
                    for (index, task, trace, sources) in &self.runs {
                        let store_sources =
                            |bundle: &Path| sources.store(&bundle.join(JOURNAL_FOLDER));
                        trace.publish(
                            task,
                            &folder.join(Tape::folder_of_step(*index)),
                            store_sources,
                        )?;
                    }
                    self.tape.store(folder)
                },
            )?;
        }
        Ok(self.tape)
    }
}
