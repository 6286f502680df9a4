//! A case as a trial.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nexus_base::{Cause, Folder, SMALL_FILE};
use nexus_environment::{Actor, Workspace};
use nexus_host::Settings;
use nexus_record::RunInput;
use nexus_record::bundle::{self, About, ExpectedError};

use crate::grading::Assertions;
use crate::spec::{AssertionVerifier, CaseRules, Subfolder, TrialSpec};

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

    /// The case's trial. `secrets` are the case's files that would give its answer away.
    pub fn spec<'a>(
        self,
        input: RunInput,
        rules: CaseRules<'a>,
        mut settings: Settings,
        secrets: &[PathBuf],
    ) -> Result<TrialSpec<'a>> {
        ensure!(
            !input.inputs.is_empty(),
            "{} lists no inputs",
            bundle::INPUTS_FILE
        );
        if self.folder.dir(bundle::WORKSPACE_FOLDER)?.is_some() {
            settings.container.workspace = Some(Workspace::at(
                &self.folder.path().join(bundle::WORKSPACE_FOLDER),
            ));
            settings.hide_history_of(secrets);
        }
        settings.container.first_actor = Some(Actor::default());
        Ok(TrialSpec::new(settings).running(input.into(), Some(self.verifier(rules))))
    }
}
