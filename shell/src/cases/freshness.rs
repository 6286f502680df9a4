//! Whether a recording, or a finished trial of a resumed run, still stands for its case.

use anyhow::Result;
use nexus_contract::{json, secrets::REDACTED};

use super::grader::Grader;
use super::report::Trial;
use super::selection::Case;
use super::tapes::Fit;
use crate::bundle::{self, JOURNAL_FOLDER};
use crate::failure::Cause;
use crate::journal::{RunHeader, format_1};
use crate::provenance::{self, Provenance, Reader, Recorded};
use crate::task::Task;
use crate::{paths, signals, stderr};

impl Grader<'_> {
    /// Fails unless each file that the recording knows of is as it was. `counts` picks among the
    /// case's own. Gives what could not be compared, if the recording is too old to insist on that.
    pub fn verify_files(
        &self,
        case: &Case,
        recorded: &Recorded,
        counts: impl Fn(&str) -> bool,
    ) -> Result<Vec<String>> {
        let mut then = recorded.provenance.clone();
        then.files = then.files.map(|files| files.filtered(&counts));
        let (mut now, mut unseen) = (then.clone(), Vec::new());
        now.files = Some(case.contents()?.filtered(&counts));
        let cases_dir = paths::resolve(self.cases_dir);
        for (written, source) in &then.named {
            match self.reader.again(written, source, &cases_dir)? {
                Some(found)
                    if recorded.has_digests
                        || !found.contents.is_missing()
                        || self.settings.policy.may_read(written) =>
                {
                    now.named.insert(written.clone(), found);
                }
                _ => unseen.push((
                    written.clone(),
                    format!("--allow-read {}", source.reach(written)),
                )),
            }
        }
        for (source, named) in [
            (&mut now.workspace, &self.command.workspace),
            (&mut now.tests, &None),
        ] {
            let Some(old) = source else { continue };
            let found = match named {
                Some(named) => Some(named.clone()),
                None if old.path.is_empty() => None,
                None => self.reader.again(&old.path, old, &cases_dir)?,
            };
            match found {
                Some(found) => *old = found,
                None if old.path.is_empty() => {
                    unseen.push(("the workspace".to_owned(), "--workspace".to_owned()))
                }
                None => unseen.push((old.path.clone(), format!("--allow-read {}", old.path))),
            }
        }
        if self.command.image.is_some() && (then.image.is_some() || !case.is_task) {
            now.image.clone_from(&self.command.image);
        }
        self.refuse(case, &then.differences(&now))?;

        let unseen = unseen.iter().map(|(what, flag)| {
            format!("cannot tell whether {what} has changed since the recording; pass {flag}")
        });
        let unseen: Vec<_> = unseen.collect();
        if recorded.has_digests && !unseen.is_empty() {
            return Err(Cause::Stale.error(unseen.join("; ")));
        }
        Ok(unseen)
    }

    /// A replay shows only the settings that its run had a use for, so this compares them all.
    pub fn verify_config(
        &self,
        case: &Case,
        recorded: &Recorded,
        header: &RunHeader,
        task: &Task,
    ) -> Result<()> {
        let is_same = header.is_of(task)
            || match &recorded.provenance.config {
                Some(then) => Reader::config(&task.config)?.as_ref() == Some(then),
                // Without their keys, these cannot give the digest that they had.
                None => {
                    !header.config_stored
                        || header.format == format_1::FORMAT && task.config.contains(REDACTED)
                        || json::to_text(&header.request).contains(REDACTED)
                }
            };
        self.refuse(
            case,
            &Vec::from_iter((!is_same).then(|| format!("{} has changed", bundle::CONFIG_FILE))),
        )
    }

    /// How well a stored trial suits the command. It is an error if the trial is stale.
    pub fn fit(&self, recorded: Result<Recorded>) -> Fit {
        let has_flags = |then: &Provenance| {
            self.command
                .flags
                .iter()
                .all(|(flag, value)| then.flags.get(flag) == Some(value))
        };
        match recorded {
            Ok(recorded) if has_flags(&recorded.provenance) => Fit::Exact,
            Ok(_) => Fit::Fresh,
            Err(_) => Fit::Stale,
        }
    }

    pub fn warn_if_files_are_unknown(&self, case: &Case, recorded: &Recorded) {
        let has_files = [bundle::WORKSPACE_FOLDER, bundle::TESTS_FOLDER]
            .iter()
            .any(|part| case.path.join(part).exists());
        if has_files && recorded.provenance.files.is_none() {
            stderr::warn(format_args!(
                "{}: its {JOURNAL_FOLDER}/ does not say what the workspace and the tests were, so a change to them goes unnoticed; record it again with {}",
                case.id,
                self.recording_command(case)
            ));
        }
    }

    /// Fails as stale if there is any difference.
    pub fn refuse(&self, case: &Case, differences: &[String]) -> Result<()> {
        if differences.is_empty() {
            return Ok(());
        }
        let (changes, cure) = (
            provenance::listed(differences),
            self.recording_command(case),
        );
        Err(Cause::Stale.error(format!(
            "the recording is stale: {changes}; record it again with {cure}"
        )))
    }

    /// The flags that make a stale recording fresh.
    pub fn recording_command(&self, case: &Case) -> String {
        let storing = match self.tapes {
            Some(tapes) => format!("--record {}", tapes.path.display()),
            None => "--update".to_owned(),
        };
        format!(
            "`nexus eval run --case {} --live {storing}` and your usual flags and grants",
            case.id
        )
    }

    /// Whether `--resume` keeps a finished trial. The run's plan has the rest of its provenance.
    pub fn still_stands(&self, case: &Case, trial: &Trial) -> bool {
        let Some(then) = trial
            .result
            .provenance
            .as_ref()
            .filter(|_| trial.result.score.is_some())
        else {
            return false;
        };
        let differences = || {
            let now = Provenance {
                files: Some(case.contents()?),
                named: self.reader.all_again(&then.named)?,
                image: then
                    .image
                    .as_ref()
                    .and_then(|_| self.prepared_image(case))
                    .or_else(|| then.image.clone()),
                grants: self.command.grants.clone(),
                ..then.clone()
            };
            anyhow::Ok(then.differences_on_resuming(&now))
        };
        // After a signal the files can no longer be read, and the trial is none the worse for that.
        differences().map_or(signals::caught().is_some(), |found| found.is_empty())
    }
}
