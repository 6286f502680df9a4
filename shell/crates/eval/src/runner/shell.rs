//! `nexus eval shell`: a terminal in one case or task, as it starts or as a recorded agent left it.

use anyhow::{Context, Result, bail, ensure};
use nexus_base::stderr;
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_trial::formats::harbor::{self, Worker};
use nexus_trial::shell::Visit;
use nexus_trial::snapshot::stored::SnapshotIndex;
use nexus_trial::{HarborTask, TaskHost, stored};

use super::agent::ChosenAgent;
use super::concealment;
use super::options::{RunOptions, ShellOptions};
use super::store::{Fit, TrialStore};
use crate::case::Case;
use crate::eval_config::EvalConfig;

/// Gives the exit status of the shell, or of the command.
pub fn shell(
    options: &RunOptions,
    own: &ShellOptions,
    mut settings: Settings,
    cache: &Cache,
) -> Result<i32> {
    settings.timeout_multiplier = options.timeout_multiplier;
    let config = EvalConfig::load(options.config.as_deref())?;
    let cases_dir = config.cases_dir(options.selection.cases_dir.as_deref());
    let all = Case::all_in(&cases_dir, &settings.grants)?;
    let case = match options.selection.among(&all, &cases_dir)?[..] {
        [only] => only,
        ref several => bail!(
            "there are {} cases to choose from; name one with --case",
            several.len()
        ),
    };
    let agent = ChosenAgent::chosen_by(options)?;
    let store = options
        .replay
        .as_ref()
        .map(|_| TrialStore::open(options, &agent))
        .transpose()?
        .flatten();
    settings.hide([config.reports_dir(options.report_dir.as_deref())]);
    settings.hide(store.iter().map(|store| &store.path));
    concealment::hide_cases(&mut settings, &all, &cases_dir);
    concealment::hide_outputs(&mut settings, &[case]);
    if let Some(suite) = case.suite() {
        settings = concealment::settings_of_suite(suite, &settings, true);
    }

    let task = case
        .is_task
        .then(|| HarborTask::read(case.open()?))
        .transpose()?;
    let spec = match &task {
        Some(task) => {
            let host = TaskHost {
                settings: &settings,
                cache,
                cases_dir: &cases_dir,
                files: case.files()?,
            };
            harbor::spec(&host, task, Worker::Nobody)?.0
        }
        None => (case.places()?)
            .bare_spec(concealment::settings_of(case, &settings), &case.secrets())?,
    };
    let names = Vec::from_iter(spec.steps.iter().map(|step| step.name.as_str()));
    let find = |name: &String| {
        let found = names.iter().position(|it| it == name);
        found.with_context(|| match names[..] {
            [""] => format!("{} has no steps; leave out --step", case.id),
            _ => format!(
                "{} has no step {name:?}; it has {}",
                case.id,
                names.join(", ")
            ),
        })
    };
    let (mut step, mut snapshot) = (own.step.as_ref().map(find).transpose()?, None);
    if let Some(store) = &store {
        let trial = store.find(case, own.epoch, |_| Fit::Fresh)?;
        let index =
            SnapshotIndex::load(&trial).with_context(|| trial.path().display().to_string())?;
        let step = *step.get_or_insert(index.last_step());
        snapshot = Some(index.snapshot(step, &store.folder_of(case)?, options.max_snapshot)?);
        let then = stored::provenance(&trial)
            .and_then(|it| it.image)
            .and_then(|it| it.digest);
        if then != spec.settings.container.image_digest() {
            stderr::warn("this is not the image that the trial was recorded in");
        }
    }
    let step = step.unwrap_or(0);
    let solution = task
        .iter()
        .filter(|_| own.with_solution)
        .find_map(|task| task.solution_of(step));
    ensure!(
        solution.is_some() || !own.with_solution,
        "only a task has a solution; leave out --with-solution"
    );
    let visit = Visit {
        step,
        snapshot,
        with_tests: own.with_tests,
        solution,
        command: &own.command,
    };
    nexus_trial::shell::open(&spec, visit).with_context(|| case.id.clone())
}
