//! A case as a trial.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nexus_base::{Cause, Folder, SMALL_FILE};
use nexus_environment::{Actor, Workspace};
use nexus_grading::Assertions;
use nexus_host::Settings;
use nexus_program::Launch;
use nexus_record::RunInput;
use nexus_record::bundle::{self, About, ExpectedError};

use crate::spec::{Agent, AssertionVerifier, CaseRules, Subfolder, TrialSpec};

/// Where a case's workspace and its tests are, in its folder or its suite's.
#[derive(Clone)]
pub struct Places {
    pub folder: Folder,
    pub workspace: Option<String>,
    pub tests: Option<String>,
}

/// What a case's own files ask of its run.
pub struct CaseFiles {
    pub places: Places,
    assertions: Assertions,
    pub expected_error: Option<ExpectedError>,
}

impl Places {
    pub fn of_case(folder: Folder) -> Self {
        let existing = |name: &str| folder.has(name).then(|| name.to_owned());
        Self {
            workspace: existing(bundle::WORKSPACE_FOLDER),
            tests: existing(bundle::TESTS_FOLDER),
            folder,
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.workspace.iter().chain(&self.tests).map(String::as_str)
    }

    /// The environment and the tests, with no agent and no assertion.
    pub fn bare_spec<'a>(&self, settings: Settings, secrets: &[PathBuf]) -> Result<TrialSpec<'a>> {
        let verifier = self.verifier(Assertions::default(), None);
        Ok(self
            .trial(settings, secrets)?
            .running(Agent::Nobody, Some(verifier)))
    }

    fn verifier<'a>(
        &self,
        assertions: Assertions,
        case: Option<CaseRules<'a>>,
    ) -> AssertionVerifier<'a> {
        let tests = self
            .tests
            .clone()
            .map(|name| Subfolder(self.folder.clone(), name));
        AssertionVerifier {
            assertions,
            tests,
            case,
        }
    }

    fn trial<'a>(&self, mut settings: Settings, secrets: &[PathBuf]) -> Result<TrialSpec<'a>> {
        if let Some(name) = &self.workspace
            && self.folder.dir(name)?.is_some()
        {
            settings.container.workspace = Some(Workspace::at(&self.folder.path().join(name)));
            settings.hide_history_of(secrets);
        }
        settings.container.first_actor = Some(Actor::default());
        Ok(TrialSpec::new(settings))
    }
}

impl CaseFiles {
    pub fn read(folder: &Folder) -> Result<Self> {
        let About { expect_error, .. } = folder.yaml(bundle::CASE_FILE, SMALL_FILE)?;
        let (assertions, places) = (Assertions::load(folder)?, Places::of_case(folder.clone()));
        Self::new(assertions, expect_error, places, bundle::ASSERTIONS_FILE)
    }

    /// Refuses a case that any run would pass. `file` is the one that has the assertions.
    pub fn new(
        assertions: Assertions,
        expected_error: Option<ExpectedError>,
        places: Places,
        file: &str,
    ) -> Result<Self> {
        if assertions.check_nothing() && expected_error.is_none() {
            let message =
                format!("{file} has no assertion that could fail, so any run would pass; add one");
            return Err(Cause::InvalidCheck.error(message));
        }
        Ok(Self {
            places,
            assertions,
            expected_error,
        })
    }

    pub fn verifier(self, rules: CaseRules) -> AssertionVerifier {
        self.places.verifier(self.assertions, Some(rules))
    }

    pub fn runs_commands(&self) -> bool {
        self.assertions.runs_commands()
    }

    /// The case's trial. `secrets` are the case's files that would give its answer away.
    pub fn spec<'a>(
        self,
        (input, program): (RunInput, Option<&Launch>),
        rules: CaseRules<'a>,
        settings: Settings,
        secrets: &[PathBuf],
    ) -> Result<TrialSpec<'a>> {
        ensure!(
            !input.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let mut trial = self.places.trial(settings, secrets)?;
        if let Some(launch) = program {
            Launch::admit(&input)?;
            launch.equip(&mut trial.settings)?;
        }
        Ok(trial.running(Agent::given(input, program), Some(self.verifier(rules))))
    }
}
