//! A case as a trial.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nexus_base::{Cause, Folder, SMALL_FILE};
use nexus_environment::{Actor, Workspace};
use nexus_grading::Assertions;
use nexus_host::Settings;
use nexus_record::RunInput;
use nexus_record::bundle::{self, About, ExpectedError};

use crate::spec::{Agent, AssertionVerifier, CaseRules, Subfolder, TrialSpec};

/// What a case's own files ask of its run.
pub struct CaseFiles {
    folder: Folder,
    assertions: Assertions,
    pub expected_error: Option<ExpectedError>,
}

impl CaseFiles {
    /// Refuses a case that any run would pass.
    pub fn read(folder: &Folder) -> Result<Self> {
        let About { expect_error, .. } = folder.yaml(bundle::CASE_FILE, SMALL_FILE)?;
        let assertions = Assertions::load(folder)?;
        if assertions.check_nothing() && expect_error.is_none() {
            let message = format!(
                "{} has no assertion that could fail, so any run would pass; add one",
                bundle::ASSERTIONS_FILE
            );
            return Err(Cause::InvalidCheck.error(message));
        }
        Ok(Self {
            folder: folder.clone(),
            assertions,
            expected_error: expect_error,
        })
    }

    pub fn verifier(self, rules: CaseRules) -> AssertionVerifier {
        let tests = Subfolder(self.folder, bundle::TESTS_FOLDER.to_owned());
        AssertionVerifier {
            assertions: self.assertions,
            tests: Some(tests),
            case: Some(rules),
        }
    }

    pub fn runs_commands(&self) -> bool {
        self.assertions.runs_commands()
    }

    /// The case's trial. `secrets` are the case's files that would give its answer away.
    pub fn spec<'a>(
        self,
        input: RunInput,
        rules: CaseRules<'a>,
        settings: Settings,
        secrets: &[PathBuf],
    ) -> Result<TrialSpec<'a>> {
        ensure!(
            !input.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        let trial = TrialSpec::new(placed(&self.folder, settings, secrets)?);
        Ok(trial.running(Agent::Engine(input.into()), Some(self.verifier(rules))))
    }

    /// A case's environment and its tests, with no agent and no assertion.
    pub fn bare_spec<'a>(
        folder: &Folder,
        settings: Settings,
        secrets: &[PathBuf],
    ) -> Result<TrialSpec<'a>> {
        let verifier = AssertionVerifier {
            assertions: Assertions::default(),
            tests: Some(Subfolder(folder.clone(), bundle::TESTS_FOLDER.to_owned())),
            case: None,
        };
        Ok(TrialSpec::new(placed(folder, settings, secrets)?)
            .running(Agent::Nobody, Some(verifier)))
    }
}

fn placed(case: &Folder, mut settings: Settings, secrets: &[PathBuf]) -> Result<Settings> {
    if case.dir(bundle::WORKSPACE_FOLDER)?.is_some() {
        let workspace = case.path().join(bundle::WORKSPACE_FOLDER);
        settings.container.workspace = Some(Workspace::at(&workspace));
        settings.hide_history_of(secrets);
    }
    settings.container.first_actor = Some(Actor::default());
    Ok(settings)
}
