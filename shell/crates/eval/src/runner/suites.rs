//! What a suite adds to the command line for its rows: an agent, a judge, and its own folder.

use std::sync::Arc;

use anyhow::Result;
use nexus_grants::Grants;
use nexus_host::Settings;
use nexus_trial::{Provenance, Reader};

use super::agent::{AgentFile, ChosenAgent};
use super::concealment;
use super::context::RunContext;
use super::judging::{ChosenJudge, Judging};
use crate::suite::Suite;

/// The agent and the judge that a suite names, each unless the command names its own.
pub struct SuiteChoices {
    pub suite: Arc<Suite>,
    pub agent: Option<ChosenAgent>,
    judge: Option<ChosenJudge>,
    names_judge: bool,
}

pub struct SuiteContext {
    choices: SuiteChoices,
    settings: Settings,
    reader: Reader,
    judging: Judging,
    command: Provenance,
}

impl SuiteChoices {
    pub fn read(
        suite: &Arc<Suite>,
        agent: &ChosenAgent,
        judge: &ChosenJudge,
        grants: &Grants,
    ) -> Result<Self> {
        let own_agent = agent
            .given_as()
            .is_none()
            .then(|| suite.agent(grants))
            .transpose()?;
        let own_judge = suite.judge(grants)?;
        Ok(Self {
            suite: Arc::clone(suite),
            agent: own_agent
                .map(|(path, config)| ChosenAgent::Given(AgentFile::new(&path, config))),
            names_judge: own_judge.is_some(),
            judge: own_judge
                .filter(|_| judge.name.is_none())
                .map(ChosenJudge::of),
        })
    }
}

impl SuiteContext {
    pub fn new(choices: SuiteChoices, run: &RunContext) -> Self {
        let settings = concealment::settings_of_suite(
            &choices.suite,
            run.settings,
            run.options.runs_commands(),
        );
        let judging = Judging {
            is_asked: run.judging.is_asked || choices.names_judge && run.options.live,
            is_required: choices.names_judge,
        };
        let judge = choices.judge.as_ref().unwrap_or(run.judge);
        Self {
            command: Provenance {
                judge: judge.name.clone().filter(|_| judging.is_asked),
                ..run.command.clone()
            },
            reader: Reader::new(&settings, run.cache),
            settings,
            judging,
            choices,
        }
    }

    pub fn over<'a>(&'a self, run: &RunContext<'a>) -> RunContext<'a> {
        RunContext {
            settings: &self.settings,
            reader: &self.reader,
            command: &self.command,
            judging: self.judging,
            agent: self.choices.agent.as_ref().unwrap_or(run.agent),
            judge: self.choices.judge.as_ref().unwrap_or(run.judge),
            ..*run
        }
    }
}
