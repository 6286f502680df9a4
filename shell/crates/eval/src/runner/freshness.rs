//! Whether a recording, or a finished trial of a resumed run, still stands for its case.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nexus_base::{Cause, Deadline, paths, signals, stderr};
use nexus_contract::json;
use nexus_contract::secrets::REDACTED;
use nexus_host::{Replayed, Settings, replay};
use nexus_record::RunInput;
use nexus_record::bundle::{self, JOURNAL_FOLDER};
use nexus_record::journal::{Journal, RunHeader, format_1};
use nexus_trial::formats::harbor::is_of_tests;
use nexus_trial::{AgentRun, HarborTask, ImageId, Places, Provenance, Recorded, provenance};

use super::context::RunContext;
use super::store::Fit;
use crate::case::Case;
use crate::report::TrialReport;
use crate::suite::TESTS_KEY;

/// Fails unless each file that the recording knows of is as it was. `counts` picks among the
/// case's own. Gives what could not be compared, if the recording is too old to insist on that.
pub fn verify_files(
    context: &RunContext,
    case: &Case,
    recorded: &Recorded,
    counts: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut then = recorded.provenance.clone();
    then.files = then.files.map(|files| files.filtered(&counts));
    let (mut now, mut unseen) = (then.clone(), Vec::new());
    now.files = Some(case.contents()?.filtered(&counts));
    now.folders = case.folders()?;
    if context.options.regrade {
        then.folders.remove(TESTS_KEY);
        now.folders.remove(TESTS_KEY);
    }
    let cases_dir = paths::resolve(context.cases_dir);
    for (written, source) in &then.named {
        match context.reader.again(written, source, &cases_dir)? {
            Some(found)
                if recorded.has_digests
                    || !found.contents.is_missing()
                    || context.settings.grants.may_read(written) =>
            {
                now.named.insert(written.clone(), found);
            }
            _ => unseen.push((
                written.clone(),
                format!(
                    "--allow-read {}",
                    context.settings.grants.for_flag(&source.reach(written))
                ),
            )),
        }
    }
    for (source, named) in [
        (&mut now.workspace, &context.command.workspace),
        (&mut now.tests, &None),
    ] {
        let Some(old) = source else { continue };
        let found = match named {
            Some(named) => Some(named.clone()),
            None if old.path.is_empty() => None,
            None => context.reader.again(&old.path, old, &cases_dir)?,
        };
        match found {
            Some(found) => *old = found,
            None if old.path.is_empty() => {
                unseen.push(("the workspace".to_owned(), "--workspace".to_owned()))
            }
            None => unseen.push((old.path.clone(), format!("--allow-read {}", old.path))),
        }
    }
    if context.command.image.is_some() && (then.image.is_some() || !case.is_task) {
        now.image.clone_from(&context.command.image);
    }
    if context.command.program.is_some() {
        now.program.clone_from(&context.command.program);
    }
    let untested = |it: &Provenance| {
        it.with_files(
            it.files
                .as_ref()
                .map(|it| it.filtered(|path| !is_of_tests(path))),
        )
    };
    let may_regrade = || {
        context.store.is_some()
            && recorded.has_digests
            && untested(&then).differences(&untested(&now)).is_empty()
    };
    refuse(context, case, &then.differences(&now)).map_err(|error| match may_regrade() {
        true => Cause::Stale.error(format!(
            "{error}, or pass --regrade to run the new tests with no model"
        )),
        false => error,
    })?;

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
    context: &RunContext,
    case: &Case,
    recorded: &Recorded,
    header: &RunHeader,
    task: &RunInput,
) -> Result<()> {
    let is_same = header.is_of(task)
        || header.program.is_some()
        || match &recorded.provenance.config {
            Some(then) => context.config_digest(task)?.as_ref() == Some(then),
            // Without their keys, these cannot give the digest that they had.
            None => {
                !header.config_stored
                    || header.format == format_1::FORMAT && task.config.contains(REDACTED)
                    || json::to_text(&header.request).contains(REDACTED)
            }
        };
    let file = context
        .agent
        .file()
        .map_or(bundle::CONFIG_FILE, |it| &it.path);
    refuse(
        context,
        case,
        (!is_same).then(|| format!("{file} has changed")).as_slice(),
    )
}

/// How well a stored trial suits the command. It is an error if the trial is stale.
pub fn fit(context: &RunContext, recorded: Result<Recorded>) -> Fit {
    let flags = || context.command.flags.iter();
    let has_flags = |then: &Provenance| flags().all(|(flag, it)| then.flags.get(flag) == Some(it));
    match recorded {
        Ok(recorded) if has_flags(&recorded.provenance) => Fit::Exact,
        Ok(_) => Fit::Fresh,
        Err(_) => Fit::Stale,
    }
}

pub fn warn_if_files_are_unknown(
    context: &RunContext,
    case: &Case,
    places: &Places,
    recorded: &Recorded,
) {
    if places.parts().next().is_some() && recorded.provenance.files.is_none() {
        stderr::warn(format_args!(
            "{}: its {JOURNAL_FOLDER}/ does not say what the workspace and the tests were, so a change to them goes unnoticed; record it again with {}",
            case.id,
            recording_command(context, case)
        ));
    }
}

/// Fails as stale if there is any difference.
pub fn refuse(context: &RunContext, case: &Case, differences: &[String]) -> Result<()> {
    if differences.is_empty() {
        return Ok(());
    }
    let changes = provenance::listed(differences);
    let cure = cure(context, case);
    Err(Cause::Stale.error(format!(
        "the recording is stale: {changes}; record it again with {cure}"
    )))
}

/// The command that makes a stale recording fresh. It is the same for all, so that they are told of once.
fn cure(context: &RunContext, case: &Case) -> String {
    // What a regrade finds stale, a replay may not.
    if context.options.regrade {
        return recording_command(context, case);
    }
    let storing = context
        .store
        .map(|store| format!(" --record {}", store.path.display()));
    format!(
        "`nexus eval run --only-stale{}` and your usual flags and grants",
        storing.unwrap_or_default()
    )
}

/// The command that records a case again, stale or not.
pub fn recording_command(context: &RunContext, case: &Case) -> String {
    let storing = match context.store {
        Some(store) => format!("--record {}", store.path.display()),
        None => "--update".to_owned(),
    };
    format!(
        "`nexus eval run --case {} --live {storing}` and your usual flags and grants",
        case.id
    )
}

/// Whether `--resume` keeps a finished trial. The run's plan has the rest of its provenance.
pub fn still_stands(context: &RunContext, case: &Case, trial: &TrialReport) -> bool {
    let Some(then) = trial
        .result
        .provenance
        .as_ref()
        .filter(|_| trial.result.score.is_some())
    else {
        return false;
    };
    let differences = || {
        let prepared = then
            .image
            .iter()
            .find_map(|_| prepared_image(context, case));
        let now = Provenance {
            files: Some(case.identity()?),
            folders: case.folders()?,
            config: match context.agent.file().filter(|_| !case.is_task) {
                Some(agent) => agent.digest()?,
                None => then.config.clone(),
            },
            judge: case
                .row
                .as_ref()
                .map_or(&then.judge, |_| &context.command.judge)
                .clone(),
            named: context.reader.all_again(&then.named)?,
            image: prepared.or_else(|| then.image.clone()),
            grants: context.command.grants.clone(),
            ..then.clone()
        };
        anyhow::Ok(then.differences_on_resuming(&now))
    };
    // After a signal the files can no longer be read, and the trial is none the worse for that.
    differences().map_or(signals::caught().is_some(), |found| found.is_empty())
}

/// The image that a task would get now, if it has one.
fn prepared_image(context: &RunContext, case: &Case) -> Option<ImageId> {
    let task = HarborTask::read(case.open().ok().filter(|_| case.is_task)?).ok()?;
    context.task_host(case).ok()?.image_id(&task).ok()
}

/// Replays one of our own recordings, which must still stand for the input.
pub fn replay(
    context: &RunContext,
    case: &Case,
    recording: &Arc<Journal>,
    path: &Path,
    input: &RunInput,
) -> Result<AgentRun> {
    let name = path.display().to_string();
    let Settings {
        timeout, ceilings, ..
    } = *context.settings;
    let Replayed {
        response,
        matched,
        observed,
        ..
    } = replay::replay(input, recording, &name, Deadline::after(timeout), ceilings)?;
    if let Some(failure) = response.error.as_ref().filter(|_| !matched) {
        ensure!(failure.cause != Cause::Host, failure.clone());
        let cure = cure(context, case);
        return Err(Cause::Stale.error(format!(
            "the recording is stale, or damaged: {failure}; record it again with {cure}"
        )));
    }
    let observed = observed.unwrap_or_else(|| recording.lines.clone());
    Ok(AgentRun {
        response,
        observed,
        live: None,
        recording: Some(Arc::clone(recording)),
    })
}

/// Whether it is one of a case's files that a replay does not read for itself. Git rewrites its own.
pub fn is_unread(places: &Places, path: &str) -> bool {
    let inner = |part| Path::new(path).strip_prefix(part).ok();
    let usual = [bundle::WORKSPACE_FOLDER, bundle::TESTS_FOLDER];
    places
        .parts()
        .chain(usual)
        .filter_map(inner)
        .any(|inner| !inner.starts_with(".git"))
}
