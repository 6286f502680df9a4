//! `nexus eval run`: finds the cases, grades their trials side by side, and writes the reports.

mod agent;
mod audit;
mod case;
mod concealment;
mod context;
mod freshness;
mod grading;
mod judge;
mod options;
mod regrading;
mod shell;
mod store;
mod task;

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;

use anyhow::{Result, bail, ensure};
use nexus_base::{fingerprint, lock, paths, signals, stderr, workers};
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_trial::{Provenance, Reader, Soundness, provenance};

use self::agent::ChosenAgent;
use self::context::RunContext;
pub use self::options::{MAX_EPOCHS, RunOptions, ShellOptions};
pub use self::shell::shell;
use self::store::TrialStore;
use crate::eval_config::EvalConfig;
use crate::report::{self, Conditions, Summary, TrialReport, html};
use crate::run_log::{self, Plan, RunKey, RunLog, SelectionKey, TrialReports};
use crate::selection::{Case, NamePattern};

/// The folder, in a run's own, for the trials that could not be stored where they belong.
const SPARE_STORE: &str = "unrecorded";

/// Says whether every trial passed.
pub fn run(options: &RunOptions, mut settings: Settings, cache: &Cache) -> Result<bool> {
    settings.timeout_multiplier = options.timeout_multiplier;
    let config = EvalConfig::load(options.config.as_deref())?;
    let cases_dir = config.cases_dir(options.selection.cases_dir.as_deref());
    let reports_dir = config.reports_dir(options.report_dir.as_deref());
    let all = Case::all_in(&cases_dir)?;
    let mut selected = options.selection.among(&all, &cases_dir)?;
    if options.audit {
        keep_tasks(&mut selected)?;
    }
    let cases = options.selection.share_of(&selected);
    let agent = ChosenAgent::chosen_by(options)?;
    verify(options, &agent, &selected)?;
    let store = TrialStore::open(options, &agent)?;
    let recorded_epochs = || {
        let store = store.as_ref().filter(|_| !options.live)?;
        selected.iter().filter_map(|it| store.epochs_of(it)).max()
    };
    let epochs = options
        .epochs
        .or_else(recorded_epochs)
        .unwrap_or(1)
        .clamp(1, MAX_EPOCHS);
    let is_full = options.full || !options.deterministic;
    let is_shared = options.selection.shard.count > 1;
    let agent_name = match (&agent, &options.model) {
        // Such a replay takes whichever agent is there.
        (ChosenAgent::Default, None) => "as recorded".to_owned(),
        _ => agent.name(),
    };
    if options.live {
        settings.keep = settings.keep.pooled()?;
    }
    let own = [
        Some(&*reports_dir),
        settings.keep.folder(),
        store.as_ref().map(|store| &*store.path),
    ];
    let own: Vec<_> = own.into_iter().flatten().map(Path::to_owned).collect();
    settings.hide(own);
    concealment::hide_suite(&mut settings, &all, &cases_dir);
    let (reader, judge_name) = (Reader::new(&settings, cache), config.judge_name());
    let command = Provenance {
        model: options.model.clone(),
        judge: judge_name.clone().filter(|_| options.full),
        ..reader.of_command(&settings)?
    };
    let conditions = Conditions {
        mode: match is_full {
            _ if options.audit => Conditions::AUDIT,
            true => "full",
            false => "deterministic",
        }
        .to_owned(),
        agent: selected
            .iter()
            .any(|case| case.is_task)
            .then_some(agent_name),
        model: options.model.clone(),
        epochs,
        shard: is_shared.then_some(options.selection.shard),
        selection: is_shared.then(|| digest_of(&selected)),
        provenance: Some(command.condensed()),
    };
    let wanted: Vec<_> = cases
        .iter()
        .flat_map(|case| (1..=epochs).map(move |epoch| (*case, epoch)))
        .collect();
    // Opened first, so that a bad folder costs no live run.
    let share = html::share(wanted.len());
    let (log, finished) = open_log(options, &conditions, &cases_dir, &reports_dir, share)?;

    settings.hide([&log.folder]);
    let mut jobs = workers::or_usual(options.parallel).min(wanted.len());
    if options.runs_commands() {
        // A task never shares the host's network, and waits for the memory that it asks for.
        settings.container.capacity.jobs = jobs;
        if cases.iter().any(|case| !case.is_task) {
            jobs = settings.side_by_side(jobs);
        }
        concealment::hide_outputs(&mut settings, &cases);
    }
    let spare = log.folder.join(SPARE_STORE);
    let spare_store = TrialStore::new(spare, &agent, options.model.as_deref(), epochs);
    let context = RunContext {
        options,
        settings: &settings,
        config: &config,
        judge_name,
        agent: &agent,
        store: store.as_ref(),
        spare_store: &spare_store,
        misplaced: AtomicUsize::new(0),
        cache,
        cases_dir: &cases_dir,
        run_folder: &log.folder,
        reader: &reader,
        command: &command,
        soundness: cases
            .iter()
            .map(|case| (case.id.clone(), Soundness::default()))
            .collect(),
    };
    let trials = grade_all(&context, (&wanted, jobs), &log, finished);
    if let Some(store) = store.as_ref().filter(|_| options.live || options.update) {
        cases.iter().for_each(|case| store.sweep(case));
    }
    if options.replay.is_some() {
        warn_of_mixed_limits(&trials);
    }
    let passed = report::publish(&log.folder, conditions, &trials)?;
    if let Some(signal) = signals::caught() {
        bail!("stopped by {signal}; --resume goes on from here");
    }
    let misplaced = context.misplaced.into_inner();
    ensure!(
        misplaced == 0,
        "{misplaced} of the trials could not be stored where they belong; their grades stand"
    );
    Ok(passed)
}

fn keep_tasks(cases: &mut Vec<&Case>) -> Result<()> {
    let others = cases.extract_if(.., |case| !case.is_task).count();
    ensure!(
        !cases.is_empty(),
        "only a task can be audited, since a case has no reference solution"
    );
    if others > 0 {
        stderr::warn("only the tasks are audited, since a case has no reference solution");
    }
    Ok(())
}

fn warn_of_mixed_limits(trials: &[TrialReport]) {
    let known = trials
        .iter()
        .filter_map(|trial| Some((&trial.result.case_id, trial.result.provenance.as_ref()?)));
    let flags_of = |it: &Provenance| Provenance {
        flags: it.flags.clone(),
        ..Provenance::default()
    };
    // Format 2 has no config's digest, and no limits. The oracle has no config.
    let has_configs = known.clone().any(|(_, it)| it.config.is_some());
    let known = known.filter(|(_, it)| it.config.is_some() == has_configs);
    let mut limits = known.map(|(id, it)| (id, flags_of(it)));
    if let Some((first, usual)) = limits.next()
        && let Some((other, own)) = limits.find(|(_, own)| *own != usual)
    {
        stderr::warn(format_args!(
            "these trials were not recorded alike: from {first} to {other}, {}",
            provenance::listed(&usual.differences(&own))
        ));
    }
}

fn digest_of(cases: &[&Case]) -> String {
    let ids: Vec<_> = cases.iter().map(|case| case.id.as_str()).collect();
    fingerprint::<8>(&ids.join("/"))
}

/// Refuses flags that would leave every trial without a meaning.
fn verify(options: &RunOptions, agent: &ChosenAgent, cases: &[&Case]) -> Result<()> {
    let tasks = cases.iter().filter(|case| case.is_task).count();
    let is_default = matches!(agent, ChosenAgent::Default);
    if !options.live && options.replay.is_none() {
        ensure!(
            tasks == 0 || tasks < cases.len(),
            "tasks hold no recordings; pass --live, or --replay with what --record wrote"
        );
        ensure!(
            options.epochs <= Some(1),
            "a case holds one recording, so --epochs needs --live or --replay"
        );
    }
    let has_vendor = matches!(&options.model, Some(model) if model.contains('/'));
    ensure!(
        !options.live || tasks == 0 || !is_default || has_vendor,
        "tasks need an agent; pass --agent FILE, --oracle, or --model with a vendor's model, such as openai/gpt-5"
    );
    if !is_default && tasks < cases.len() {
        stderr::warn("--agent and --oracle are for tasks; a case runs under its own config");
    }
    Ok(())
}

/// Opens the run's log, and gives the trials that a resumed run has finished.
fn open_log(
    options: &RunOptions,
    conditions: &Conditions,
    cases_dir: &Path,
    reports: &Path,
    share: usize,
) -> Result<(RunLog, TrialReports)> {
    let RunOptions { live, update, .. } = *options;
    let folder = |path: &Path| paths::resolve(path).display().to_string();
    let selection = &options.selection;
    let texts = |patterns: &[NamePattern]| patterns.iter().map(|it| it.text.clone()).collect();
    let run = RunKey {
        cases_dir: folder(cases_dir),
        selection: SelectionKey {
            case: texts(&selection.case),
            exclude: texts(&selection.exclude),
            limit: selection.limit,
            tags: selection.tags.clone(),
            shard: selection.shard,
        },
        agent: conditions.agent.clone(),
        model: conditions.model.clone(),
        mode: conditions.mode.clone(),
        live,
        update,
        store: options
            .record
            .as_deref()
            .or(options.replay.as_deref())
            .map(folder),
    };
    let plan = Plan {
        run,
        provenance: conditions.provenance.clone(),
    };
    if options.resume
        && let Some(log) = RunLog::resume(reports, &plan, live)?
    {
        // A replay costs little, and must find out again whether it is stale.
        let finished = if live {
            run_log::read(&log.folder, share, |_| true)?
        } else {
            TrialReports::new()
        };
        let last = finished.keys().map(|(_, epoch)| *epoch).max();
        if let Some(more) = last.filter(|last| *last > conditions.epochs) {
            bail!(
                "the run in {} has {more} epochs; pass --epochs {more} or more to resume it",
                log.folder.display()
            );
        }
        stderr::say(format_args!("resuming {}", log.folder.display()));
        log.reopen();
        return Ok((log, finished));
    }
    Ok((RunLog::begin(reports, &plan, live)?, TrialReports::new()))
}

fn grade_all(
    context: &RunContext,
    (wanted, jobs): (&[(&Case, u32)], usize),
    log: &RunLog,
    finished: TrialReports,
) -> Vec<TrialReport> {
    let progress = stderr::progress_bar(Some(wanted.len() as u64), 0);
    let state = Mutex::new((finished, Summary::default()));
    let state = || lock(&state);
    let mut trials = workers::map(wanted, jobs, |&(case, epoch)| {
        let earlier = state().0.remove(&(case.id.clone(), epoch));
        let trial = earlier
            .filter(|trial| freshness::still_stands(context, case, trial))
            .unwrap_or_else(|| {
                let mut trial = grading::grade(context, case, epoch);
                trial.trim(html::MAX_TRIAL_BYTES);
                log.note(&trial);
                trial.trim(html::share(wanted.len()));
                trial
            });
        let (_, so_far) = &mut *state();
        so_far.add(&trial.result);
        progress.set_message(so_far.tally());
        progress.inc(1);
        trial
    });
    progress.finish_and_clear();
    for (&(case, _), trial) in wanted.iter().zip(&mut trials) {
        if grading::withdraw_if_unsound(context, case, trial) {
            log.note(trial);
        }
    }
    trials
}
