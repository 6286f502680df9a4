//! `nexus eval prepare`: has each task's image built or pulled, and puts it where `run` will look.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nexus_base::{OnceMap, one_line, output, signals, staged, stderr, workers};
use nexus_image::{Builder, Cache, Made};
use nexus_trial::{HarborTask, ImageSource};

use crate::eval_config::EvalConfig;
use crate::selection::{Case, Selection};

/// What the flags of `nexus eval prepare` ask for.
pub struct PrepareOptions {
    pub builder: Option<Builder>,
    pub force: bool,
    pub parallel: usize,
    pub config: Option<PathBuf>,
    pub selection: Selection,
}

struct Preparer<'a> {
    options: &'a PrepareOptions,
    cache: &'a Cache,
    max_time: Duration,
    /// Looked for only once there is work for it.
    builder: OnceMap<(), Builder>,
    /// The images by key, since many tasks may share an image. `None` for one that was there already.
    images: OnceMap<String, Option<Made>>,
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
        builder: OnceMap::default(),
        images: OnceMap::default(),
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
            let make = || self.make(&task, &machine.image, &key);
            done = done.or(self.images.get(key.clone(), make)?);
        }
        Ok(done)
    }

    fn make(&self, task: &HarborTask, source: &ImageSource, key: &str) -> Result<Option<Made>> {
        self.cache.require_place()?;
        let archive = self.cache.prepared(key);
        // Unpacked here, so that the first trial starts as quickly as the rest.
        let unpack = || nexus_image::load(&archive, self.cache).map(drop);
        if !self.options.force && archive.exists() && unpack().is_ok() {
            return Ok(None);
        }
        let wanted = self.options.builder;
        let builder = self.builder.get((), || Builder::find(wanted))?;
        let folder = archive.with_file_name("");
        let staging = fs::create_dir_all(&folder).and_then(|()| staged().tempdir_in(&folder));
        let staging = staging
            .with_context(|| format!("cannot write to {}; set --image-cache", folder.display()))?;
        let saved = staging.path().join("image.tar");
        let (name, context) = (source.name.as_deref(), source.context.as_deref());
        let timeout = source.build_timeout.min(self.max_time);
        let done = builder.export(&task.folder, name, context, timeout, &saved)?;
        // Docker saves for its user alone. The folder's mode is what the umask allows.
        let mode = folder.metadata()?.permissions().mode() & 0o666;
        fs::set_permissions(&saved, fs::Permissions::from_mode(mode))
            .and_then(|()| fs::rename(&saved, &archive))
            .with_context(|| format!("{} saved no image", builder.name()))?;
        unpack()
            .inspect_err(|_| drop(fs::remove_file(&archive)))
            .context("its image cannot be used")?;
        Ok(Some(done))
    }
}
