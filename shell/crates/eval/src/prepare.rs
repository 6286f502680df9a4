//! `nexus eval prepare`: has each task's images pulled or built, and puts them where `run` will look.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nexus_base::{OnceMap, one_line, output, paths, signals, stderr, workers};
use nexus_host::multiplied;
use nexus_image::{Builder, Cache, Made, Mirror, Order, Preparer, Pruned, Unwanted};
use nexus_trial::HarborTask;

use crate::case::Case;
use crate::eval_config::EvalConfig;
use crate::selection::Selection;

/// What the flags of `nexus eval prepare` ask for.
pub struct PrepareOptions {
    pub builder: Option<Builder>,
    pub mirror: Option<Mirror>,
    pub force: bool,
    pub parallel: usize,
    /// Caps a task's own limit on each of its images, once that is multiplied.
    pub max_time: Duration,
    pub timeout_multiplier: f64,
    pub config: Option<PathBuf>,
    pub selection: Selection,
}

/// Says whether every task is ready.
pub fn prepare(options: &PrepareOptions, cache: &Cache) -> Result<bool> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let cases_dir = config.cases_dir(options.selection.cases_dir.as_deref());
    let all = Case::folders_in(&cases_dir)?;
    let mut tasks = options
        .selection
        .share_of(&options.selection.among(&all, &cases_dir)?);
    tasks.retain(|case| case.is_task || case.open().is_err());
    let progress = stderr::progress_bar(Some(tasks.len() as u64), 0);
    let preparer = Preparer {
        cache,
        wanted_builder: options.builder,
        mirror: options.mirror.as_ref(),
        force: options.force,
        progress: &progress,
        done: <_>::default(),
    };
    let suite = paths::resolve(&cases_dir);
    let outcomes = workers::map(&tasks, options.parallel, |task| {
        let (outcome, id) = (
            prepare_task(&preparer, options, &suite, task),
            one_line(&task.id),
        );
        let line = match &outcome {
            Ok(Made::Unchanged) => format!("unchanged {id}\n"),
            Ok(Made::Built) => format!("built {id}\n"),
            Ok(Made::Pulled) => format!("pulled {id}\n"),
            Err(error) => {
                let cause: String = format!("{error:#}")
                    .lines()
                    .map(|line| format!("     {}\n", one_line(line)))
                    .collect();
                format!("ERROR {id}\n{cause}")
            }
        };
        drop(progress.suspend(|| output::stdout(line.as_bytes())));
        progress.inc(1);
        outcome.is_ok()
    });
    progress.finish_and_clear();
    preparer.finish()?;
    let ready = outcomes.iter().filter(|is_ready| **is_ready).count();
    output::stdout(format!("{ready} of {} tasks are ready\n", tasks.len()).as_bytes())?;
    if let Some(signal) = signals::caught() {
        bail!("stopped by {signal}");
    }
    Ok(ready == tasks.len())
}

fn prepare_task(
    preparer: &Preparer,
    options: &PrepareOptions,
    suite: &Path,
    case: &Case,
) -> Result<Made> {
    let (task, mut made) = (HarborTask::read(case.open()?)?, Made::Unchanged);
    for (suffix, image) in task.images() {
        let label = format!("{}{suffix}", case.id);
        let prepared = preparer.prepare(&Order {
            key: &image.key(case.files()?),
            label: &label,
            suite,
            task: &task.folder,
            name: image.name.as_deref(),
            build: image.build.as_ref(),
            timeout: multiplied(image.timeout, options.timeout_multiplier).min(options.max_time),
        });
        made = made.max(if suffix.is_empty() {
            prepared?
        } else {
            prepared.context(label)?
        });
    }
    Ok(made)
}

/// `nexus cache prune`. A task's image is outdated once no folder that it was prepared for has a task
/// that would get it.
pub fn prune(cache: &Cache, unused_for: Option<Duration>) -> Result<Pruned> {
    let keys = OnceMap::default();
    let is_current = |suite: &Path, key: &str| {
        let keys = keys.get(suite.to_owned(), || Ok(keys_in(suite).map(Arc::new)));
        keys.is_ok_and(|keys| keys.is_none_or(|keys| keys.contains(key)))
    };
    cache.prune(&Unwanted::Outdated {
        is_current: &is_current,
        unused_for,
    })
}

/// `None` if a task cannot be read, since any image may be that one's.
fn keys_in(suite: &Path) -> Option<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    for case in Case::folders_in(suite)
        .iter()
        .flatten()
        .filter(|case| case.is_task)
    {
        let (task, files) = (
            HarborTask::read(case.open().ok()?).ok()?,
            case.files().ok()?,
        );
        keys.extend(task.images().iter().map(|(_, image)| image.key(files)));
    }
    Some(keys)
}
