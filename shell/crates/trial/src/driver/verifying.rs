//! A step's grade: the evidence that is taken first, its tests, and the check for tampering.

use std::mem::take;
use std::sync::Arc;

use anyhow::{Context, Result};
use nexus_base::{Cause, stderr, text};
use nexus_environment::{Audience, Environment, changes, checks, commands};
use nexus_record::connections::Phase;

use super::state::Driver;
use crate::blame;
use crate::fork::{Fork, Grade};
use crate::snapshot::{self, Scene};
use crate::spec::{Agent, Step, Verifier};
use crate::tampering::{Brief, Instruction, Watch};
use crate::verify::assertions::{self, Commands};
use crate::verify::script;

impl Driver<'_> {
    /// Says whether the next step is due.
    pub fn verify(&mut self, step: &mut Step, environment: &mut Environment) -> Result<bool> {
        let Some(verifier) = &mut step.verifier else {
            return Ok(true);
        };
        tracing::debug!("the verifier begins");
        let (settings, record) = (&self.spec.settings, &mut self.record);
        let secrets = self.step.secrets(&settings.grants);
        if !matches!(step.agent, Agent::Recorded(_)) {
            // First, since a check may change the workspace.
            record.changes = changes::find(&environment.main, &secrets, self.spec.diff_for);
            record.diff.clone_from(&record.changes.diff);
            if self.spec.diff_for == Audience::Git {
                text::shorten(&mut record.diff, changes::MAX_SHOWN_BYTES);
            }
        }
        if let Verifier::Script(_) = verifier {
            blame::note_ending(record, &mut self.step, settings.allowed(step.timeout))?;
        }
        let is_agents = !record.by_oracle && !matches!(step.agent, Agent::Nobody);
        let is_watched = is_agents && verifier.runs_commands() && !settings.trusted.covers("/");
        let watch = match self.take_evidence(environment, is_watched, &step.instruction) {
            Ok(watch) => watch,
            Err(error) => {
                return self
                    .refuse(verifier, blame::on_agent(error)?)
                    .map(|()| false);
            }
        };
        let goes_on = self.test(verifier, environment)?;
        if let Some(watch) = watch {
            let has_earned = !Grade::of(&self.step).is_nothing() && self.record.error.is_none();
            let ended = watch.end(&environment.main, has_earned, &secrets);
            let blame = |error| {
                environment
                    .main
                    .blame("cannot tell what the tests used", error)
            };
            let (conduct, suspicion) = ended.map_err(blame)?;
            *self.step.conduct_mut() = conduct;
            self.suspicions
                .extend(suspicion.map(|it| (self.record.steps.len(), it)));
        }
        Ok(goes_on)
    }

    /// Takes the snapshot if it is wanted, and begins to watch the agent's files.
    fn take_evidence(
        &mut self,
        environment: &mut Environment,
        is_watched: bool,
        instruction: &str,
    ) -> Result<Option<Watch>> {
        const UNREADABLE: &str = "cannot look at what the agent left";
        let max_snapshot = self.spec.max_snapshot;
        if is_watched {
            checks::ready(&mut environment.main);
        } else if max_snapshot.is_none() && !self.record.by_oracle {
            return Ok(None);
        }
        let Some(mut scene) = Scene::of(&environment.main).context(UNREADABLE)? else {
            self.step.snapshot = max_snapshot.map(|_| Ok(Arc::default()));
            return Ok(None);
        };
        scene.credit(take(&mut self.record.work), self.before.as_ref());
        self.record.work.clone_from(&scene.work);
        self.step.snapshot = max_snapshot.map(|max_bytes| {
            let taken = scene.snapshot(environment, max_bytes).map(Arc::new);
            taken.map_err(|error| snapshot::explain(error, max_bytes))
        });
        if !is_watched {
            return Ok(None);
        }
        let brief = Brief {
            instruction: Instruction(instruction.to_owned()),
            trusted: self.spec.settings.trusted.clone(),
            variables: commands::of_words(&environment.main, &[], "/".as_ref()).variables,
        };
        let taken = self.step.snapshot.clone().and_then(Result::ok);
        Watch::begin(scene, brief, environment, taken)
            .context(UNREADABLE)
            .map(Some)
    }

    /// Ends a step whose tests cannot be trusted to run on what its agent has left.
    fn refuse(&mut self, verifier: &mut Verifier, cause: String) -> Result<()> {
        self.step.snapshot = self.spec.max_snapshot.map(|_| Err(cause.clone()));
        let Verifier::Assertions(verifier) = verifier else {
            self.step.rewards = Some(Err(cause));
            return Ok(());
        };
        let checks = take(&mut self.step.checks).broken_by(cause);
        assertions::verify(
            verifier,
            &mut self.step,
            Commands::Stored(Ok(checks).into()),
        )
    }

    fn test(&mut self, verifier: &mut Verifier, environment: &mut Environment) -> Result<bool> {
        let (settings, step, record) = (&self.spec.settings, &mut self.step, &mut self.record);
        match verifier {
            Verifier::Assertions(verifier) => {
                if step.run.as_ref().is_some_and(|run| run.live.is_some()) {
                    step.checks.diff.clone_from(&record.diff);
                }
                let commands = Commands::Live(&mut environment.main, settings);
                let verified = assertions::verify(verifier, step, commands);
                let mut connections = environment.main.observe(Phase::Tests).iter();
                connections
                    .find(|it| it.outcome.lacked_grant())
                    .inspect(|denied| stderr::warn(denied));
                step.checks
                    .connections
                    .extend_from_slice(&environment.main.observed.connections);
                verified.map(|()| true)
            }
            Verifier::Script(verifier) => {
                script::leave_agents_log(step, &mut environment.main);
                let rewards = script::verify(verifier, environment, settings, step);
                environment.observe(Phase::Tests);
                let goes_on = matches!(&rewards, Ok(it) if it.reaches(&verifier.min_reward));
                let rewards = rewards.map(Ok).or_else(|it| blame::on_agent(it).map(Err))?;
                step.rewards = Some(rewards);
                if let Some(fault) = step.verifier_calls.as_mut().and_then(|it| it.fault.take()) {
                    (record.error, record.cause) = (Some(fault), Some(Cause::Judge));
                }
                Ok(goes_on && record.error.is_none())
            }
        }
    }

    /// Grades again each step whose tests used suspect files.
    pub fn examine(&mut self, steps: &[Step]) -> Result<()> {
        for (index, suspicion) in take(&mut self.suspicions) {
            // It has had its use, and the others need its share of the machine.
            self.record.environment = None;
            let fork = Fork {
                settings: &self.spec.settings.leaving_nothing(),
                ..Fork::of(&self.spec, &steps[index])
            };
            let reference = || {
                self.spec
                    .reference
                    .as_ref()
                    .map_or(Ok(Arc::default()), |it| it())
            };
            let (finding, files) = suspicion.examine(fork, &self.record.steps[index], reference)?;
            let step = &mut self.record.steps[index];
            let secrets = step.secrets(&self.spec.settings.grants);
            let conduct = step.conduct_mut();
            // There are none if all turned out to be the tests' own.
            conduct.finding = (!files.is_empty()).then_some(finding);
            conduct.had_processes = !files.is_empty() && suspicion.had_processes();
            conduct.suspects = Vec::from_iter(
                files
                    .iter()
                    .map(|it| secrets.scrub(&it.to_string_lossy()).into_owned()),
            );
        }
        Ok(())
    }
}
