//! Where a case keeps a variant's recording. A case's first is its `journal/`, and each other is
//! `recordings/<variant>.jsonl`. A row's is `recordings/<variant>/<id>.jsonl` in its suite.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nexus_base::{Folder, paths, staging};
use nexus_contract::json;
use nexus_grading::Checks;
use nexus_host::FinishedRun;
use nexus_record::bundle::{self, Bundle, JOURNAL_FOLDER};
use nexus_trial::{CaseRecording, Provenance, RECORDINGS_FOLDER};

use super::agent::DEFAULT_NAME;
use super::context::RunContext;
use super::naming::{model_suffix, other_agent, variant_name};
use crate::case::Case;
use crate::suite;

pub struct Home {
    /// The case's, or its suite's.
    folder: Folder,
    /// The variant's file in that, or `None` if its recording is the journal.
    file: Option<PathBuf>,
    in_file: Option<CaseRecording>,
    in_journal: Option<CaseRecording>,
    missing: String,
}

fn file_named(name: &str) -> PathBuf {
    Path::new(RECORDINGS_FOLDER).join(format!("{name}.{}", CaseRecording::EXTENSION))
}

fn model_of(recording: &CaseRecording) -> Option<&str> {
    recording.run_header()?.default_role.as_deref()
}

impl Home {
    pub fn of(context: &RunContext, case: &Case) -> Result<Self> {
        let (options, folder) = (context.options, case.open()?);
        let (variant, update) = (variant_name(options, case), options.updates_cases());
        ensure!(
            !update
                || case
                    .real_path
                    .starts_with(paths::resolve(context.cases_dir)),
            "{} is a link out of the cases' folder, which --update does not write through; give its own folder as --cases-dir",
            case.path.display()
        );
        // Recording again is the cure for a damaged recording, so one must not stand in its way.
        let forgiving = |read: Result<_>| match read {
            Err(_) if options.live && update => Ok(None),
            read => read,
        };
        let (file, in_journal) = match &case.row {
            Some(row) => (
                file_named(&format!("{variant}/{}", suite::file_name(&row.id()))),
                None,
            ),
            None => {
                let read = Bundle::read(folder.clone()).map(CaseRecording::of_bundle);
                (file_named(&variant), forgiving(read)?)
            }
        };
        let read =
            || CaseRecording::of_file(folder.file(&file, usize::MAX)?, &folder.path().join(&file));
        let has_file = folder.has(&file);
        let in_file = forgiving(has_file.then(read).transpose())?;
        let model = options.model.as_deref();
        let suits_journal = match &in_journal {
            Some(journal) if options.live => model_of(journal) == model,
            // A replay tells for itself whether the model is another, unless it is of Go Nexus.
            Some(journal) => {
                journal.run_header().is_some() || !options.only_stale && !options.has_siblings
            }
            None => !options.has_siblings,
        };
        let is_journal = case.row.is_none()
            && other_agent(options, case).is_none()
            && !has_file
            && (model.is_none() || suits_journal);
        let missing = match is_journal {
            true => format!(
                "{} has no recording in {JOURNAL_FOLDER}/",
                case.path.display()
            ),
            false => format!("it has no recording under {RECORDINGS_FOLDER}/{variant}"),
        };
        let file = (!is_journal).then_some(file);
        let home = Self {
            folder,
            file,
            in_file,
            in_journal,
            missing,
        };
        if update {
            staging::require_writable(&home.make_way(home.file.as_deref())?)?;
        }
        Ok(home)
    }

    /// The variant's recording.
    pub fn own(&self) -> Option<&CaseRecording> {
        match self.file {
            Some(_) => self.in_file.as_ref(),
            None => self.in_journal.as_ref(),
        }
    }

    pub fn is_journal(&self) -> bool {
        self.file.is_none()
    }

    pub fn require_own(&self) -> Result<&CaseRecording> {
        let cure = "make one with `nexus eval run --only-stale` and your usual flags and grants";
        self.own()
            .ok_or_else(|| anyhow!("{}; {cure}", self.missing))
    }

    /// The recording that says what the case's request is, and that runs are compared with.
    pub fn reference(&self) -> Option<&CaseRecording> {
        self.in_journal.as_ref().or(self.own())
    }

    /// Makes the folder that is to hold the file, through no link, and gives it.
    fn make_way(&self, file: Option<&Path>) -> Result<PathBuf> {
        let mut folder = self.folder.path();
        for name in file.and_then(Path::parent).into_iter().flatten() {
            folder.push(name);
            staging::refuse_link(&folder)?;
        }
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(folder)
    }

    pub fn write_run(
        &self,
        run: &FinishedRun,
        provenance: &Provenance,
        checks: &Checks,
    ) -> Result<()> {
        let top = self.folder.path();
        if let Some(file) = &self.file {
            return CaseRecording::write(&top.join(file), run, provenance, checks);
        }
        let of_other_model = |old: &&CaseRecording| {
            model_of(old).is_some() && model_of(old) != run.input.default_role.as_deref()
        };
        if let Some(old) = self
            .in_journal
            .as_ref()
            .filter(of_other_model)
            .filter(|old| old.is_current())
        {
            let file = file_named(&[DEFAULT_NAME, &model_suffix(model_of(old))].concat());
            self.make_way(Some(&file))?;
            old.copy_to(&top.join(file), &old.checks().unwrap_or_default())?;
        }
        staging::replace_folder(&top.join(JOURNAL_FOLDER), |folder| {
            bundle::write_journal(folder, &run.header(), &run.folder.events)?;
            provenance.store(folder, &run.secrets)
        })?;
        checks.store(&top)
    }

    /// Gives the recording new results, unless they are those that it has.
    pub fn write_checks(&self, checks: &Checks) -> Result<()> {
        let own = self.require_own()?;
        match &self.file {
            _ if own
                .checks()
                .is_ok_and(|old| json::to_text(&old) == json::to_text(checks)) =>
            {
                Ok(())
            }
            Some(_) => own.copy_to(&own.path, checks),
            None => checks.store(&self.folder.path()),
        }
    }
}
