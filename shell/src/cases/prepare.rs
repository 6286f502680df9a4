//! `nexus eval prepare`: has each task's image built or pulled, and puts it where `run` will look.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;

use super::eval_config::EvalConfig;
use super::selection::{Case, Selection};
use crate::harbor::{Builder, HarborTask, ImageSource, Made};
use crate::image::{self, Cache};
use crate::stderr::{self, one_line};
use crate::{output, sandbox, signals, workers};

#[derive(Args)]
#[command(next_help_heading = "Building")]
pub struct PrepareOptions {
    /// What builds and pulls the images [default: the first of these that works]
    #[arg(long, value_name = "PROGRAM")]
    builder: Option<Builder>,
    /// Make each image again, as after a change to the image that it starts from
    #[arg(long)]
    force: bool,
    /// How many images are made at once [default: the number of CPUs, 4 at most]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    parallel: usize,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

/// `None` for an image that was there already.
type Outcome = Result<Option<Made>, String>;

struct Preparer<'a> {
    options: &'a PrepareOptions,
    cache: &'a Cache,
    max_time: Duration,
    /// Looked for only once there is work for it.
    builder: OnceLock<Result<Builder, String>>,
    /// By key, since many tasks may share an image.
    images: Mutex<BTreeMap<String, Arc<OnceLock<Outcome>>>>,
}

/// Says whether every task is ready. `max_time` caps a task's own limit on its build.
pub fn prepare(options: &PrepareOptions, cache: &Cache, max_time: Duration) -> Result<bool> {
    let config = EvalConfig::load(options.config.as_deref())?;
    let cases_dir = config.cases_dir(options.selection.cases_dir.as_deref());
    let all = Case::all_in(&cases_dir)?;
    let mut tasks = options
        .selection
        .share_of(&options.selection.among(&all, &cases_dir)?);
    tasks.retain(|case| case.is_task || case.open().is_err());
    let preparer = Preparer {
        options,
        cache,
        max_time,
        builder: OnceLock::new(),
        images: Mutex::default(),
    };
    let progress = stderr::progress_bar(Some(tasks.len() as u64), 0);
    let outcomes = workers::map(&tasks, options.parallel, |task| {
        let (outcome, id) = (preparer.prepare(task), one_line(&task.id));
        let line = match &outcome {
            Ok(None) => format!("unchanged {id}\n"),
            Ok(Some(Made::Built)) => format!("built {id}\n"),
            Ok(Some(Made::Pulled)) => format!("pulled {id}\n"),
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
    let ready = outcomes.iter().filter(|is_ready| **is_ready).count();
    output::stdout(format!("{ready} of {} tasks are ready\n", tasks.len()).as_bytes())?;
    if let Some(signal) = signals::caught() {
        bail!("stopped by {signal}");
    }
    Ok(ready == tasks.len())
}

impl Preparer<'_> {
    fn prepare(&self, case: &Case) -> Result<Option<Made>> {
        let task = HarborTask::read(case.open()?)?;
        let mut done = None;
        for machine in task.machines() {
            let key = machine.image.key(case.files()?);
            let slot = Arc::clone(
                self.images
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(key.clone())
                    .or_default(),
            );
            let make = || {
                self.make(&task, &machine.image, &key)
                    .map_err(|error| format!("{error:#}"))
            };
            match slot.get_or_init(make) {
                Ok(made) => done = done.or(*made),
                Err(cause) => bail!("{cause}"),
            }
        }
        Ok(done)
    }

    fn make(&self, task: &HarborTask, source: &ImageSource, key: &str) -> Result<Option<Made>> {
        self.cache.require_place()?;
        let archive = self.cache.prepared(key);
        // Unpacked here, so that the first trial starts as quickly as the rest.
        let unpack = || image::load(&archive, self.cache, sandbox::image_owners()).map(drop);
        if !self.options.force && archive.exists() && unpack().is_ok() {
            return Ok(None);
        }
        let find = || Builder::find(self.options.builder).map_err(|error| format!("{error:#}"));
        let builder = self
            .builder
            .get_or_init(find)
            .as_ref()
            .map_err(|cause| anyhow!("{cause}"))?;
        let folder = archive.with_file_name("");
        let staging = fs::create_dir_all(&folder).and_then(|()| {
            tempfile::Builder::new()
                .prefix(".nexus-")
                .tempdir_in(&folder)
        });
        let staging = staging
            .with_context(|| format!("cannot write to {}; set --image-cache", folder.display()))?;
        let staged = staging.path().join("image.tar");
        let done = builder.export(
            &task.folder,
            source,
            source.build_timeout.min(self.max_time),
            &staged,
        )?;
        // Docker saves for its user alone. The folder's mode is what the umask allows.
        let mode = folder.metadata()?.permissions().mode() & 0o666;
        fs::set_permissions(&staged, fs::Permissions::from_mode(mode))
            .and_then(|()| fs::rename(&staged, &archive))
            .with_context(|| format!("{} saved no image", builder.name()))?;
        unpack()
            .inspect_err(|_| drop(fs::remove_file(&archive)))
            .context("its image cannot be used")?;
        Ok(Some(done))
    }
}
