//! A program with its model, ready for one trial.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use nexus_environment::program_files::{ProgramFiles, ProgramMount};
use nexus_environment::{Isolation, clash_with_program};
use nexus_gateway::Models;
use nexus_grants::ModelName;
use nexus_host::Settings;
use nexus_record::RunInput;

use crate::program::Program;

#[derive(Clone)]
pub struct Launch {
    pub(crate) program: Arc<Program>,
    pub(crate) model: ModelName,
    pub(crate) models: Arc<Models>,
    files: Arc<ProgramFiles>,
}

impl Launch {
    /// `mounts` are its [`Program::files`], which all its trials share. It sends nothing yet.
    pub fn new(
        program: &Arc<Program>,
        mounts: &[ProgramMount],
        model: Option<&str>,
        settings: &Settings,
    ) -> Result<Self> {
        let model = program.model(model)?;
        program.installation()?;
        Ok(Self {
            program: Arc::clone(program),
            files: ProgramFiles(mounts.to_vec()).into(),
            models: Models::connect(std::slice::from_ref(&model), &settings.grants)?,
            model,
        })
    }

    /// Gives the trial's container the program's files.
    pub fn equip(
        &self,
        Settings {
            container, grants, ..
        }: &mut Settings,
    ) -> Result<()> {
        ensure!(
            container.isolation != Isolation::Landlock,
            "--agent-program needs namespaces; leave out --isolation landlock"
        );
        ensure!(
            !grants.allow_all || container.image.is_some(),
            "--agent-program cannot hold under --allow-all, which runs commands unconfined; add --image, or give narrower grants"
        );
        container.program = Some(Arc::clone(&self.files));
        if let Some(place) = clash_with_program(container, grants) {
            bail!(
                "{}: its files cannot lie at {}, which the image, the working folder or a grant has taken; mount them elsewhere",
                self.program.given,
                place.display()
            );
        }
        Ok(())
    }

    /// Refuses an input that a program cannot be given.
    pub fn admit(input: &RunInput) -> Result<()> {
        let has_history = input
            .extras
            .as_ref()
            .is_some_and(|it| !it.messages.is_empty());
        ensure!(
            input.inputs.len() == 1 && !has_history,
            "it has several turns, and an agent program takes one instruction"
        );
        Ok(())
    }
}
