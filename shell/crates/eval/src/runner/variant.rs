//! One variant's run: grades its trials side by side, and writes its reports.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;

use anyhow::{Result, bail, ensure};
use nexus_base::{fingerprint, lock, paths, signals, stderr, workers};
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_trial::{ProgramId, Provenance, Reader, Soundness, provenance};

use super::agent::ChosenAgent;
use super::context::RunContext;
use super::judging::{ChosenJudge, Judging};
use super::options::{MAX_EPOCHS, RunOptions};
use super::store::TrialStore;
use super::suites::{SuiteChoices, SuiteContext};
use super::{concealment, freshness, grading};
use crate::case::{self, Case};
use crate::report::{self, Conditions, Summary, Ticker, TrialReport, html};
use crate::run_log::{self, Plan, RunKey, RunLog, SelectionKey, TrialReports};
use crate::selection::NamePattern;

/// The folder, in a run's own, for the trials that could not be stored where they belong.
const SPARE_STORE: &str = "unrecorded";

/// What all the variants of a command share.
pub struct Shared<'a> {
    pub all: &'a [Case],
    /// Those of all shards together.
    pub selected: &'a [&'a Case],
    pub cases_dir: &'a Path,
    pub reports_dir: &'a Path,
    pub judge: &'a ChosenJudge,
    pub settings: &'a Settings,
    pub cache: &'a Cache,
}

/// An agent and a model, with all that can be found wrong before the first trial.
pub struct Variant<'a> {
    options: &'a RunOptions,
    agent: ChosenAgent,
    store: Option<TrialStore>,
    suites: Vec<SuiteChoices>,
}

impl<'a> Variant<'a> {
    pub fn new(options: &'a RunOptions, shared: &Shared) -> Result<Self> {
        let agent = ChosenAgent::chosen_by(options)?;
        verify(options, &agent, shared.selected)?;
        if let Some(program) = agent.program() {
            program.verify(&shared.settings.grants, options.live)?;
            options
                .live
                .then(|| program.model(options.model.as_deref()))
                .transpose()?;
        }
        let suites = case::suites_of(shared.selected.iter().copied()).into_iter();
        let read = |suite| SuiteChoices::read(suite, &agent, shared.judge, &shared.settings.grants);
        Ok(Self {
            suites: suites.map(read).collect::<Result<_>>()?,
            store: TrialStore::open(options, &agent)?,
            options,
            agent,
        })
    }

    /// What tells its trials from another variant's, under `--record` or `--replay`.
    pub fn stored_as(&self) -> Option<(String, Option<&str>)> {
        let model = self.options.model.as_deref();
        self.store.as_ref().map(|_| (self.agent.name(), model))
    }

    fn conditions(&self, selected: &[&Case], command: &Provenance) -> Conditions {
        let Self {
            options,
            agent,
            store,
            suites,
        } = self;
        let recorded_epochs = || {
            let store = store
                .as_ref()
                .filter(|_| !options.live || options.only_stale)?;
            selected.iter().filter_map(|it| store.epochs_of(it)).max()
        };
        let is_shared = options.selection.shard.count > 1;
        let agent_name = match (agent, &options.model) {
            // Such a replay takes whichever agent is there.
            (ChosenAgent::Default, None) => "as recorded".to_owned(),
            _ => agent.name(),
        };
        let has_agent = agent.given_as().is_some() || selected.iter().any(|case| case.is_task);
        let digest = || {
            let configs = suites
                .iter()
                .filter_map(|it| Some(&it.agent.as_ref()?.file()?.config));
            let parts = selected.iter().map(|case| &case.id).chain(configs);
            fingerprint::<8>(&Vec::from_iter(parts.map(String::as_str)).join("/"))
        };
        Conditions {
            mode: match options.full || !options.deterministic {
                _ if options.audit => Conditions::AUDIT,
                true => "full",
                false => "deterministic",
            }
            .to_owned(),
            agent: has_agent.then_some(agent_name),
            agent_file: agent.given_as().map(String::from),
            model: options.model.clone(),
            epochs: options
                .epochs
                .or_else(recorded_epochs)
                .unwrap_or(1)
                .clamp(1, MAX_EPOCHS),
            shard: is_shared.then_some(options.selection.shard),
            selection: is_shared.then(digest),
            provenance: Some(command.condensed()),
        }
    }

    /// Gives the folder of its reports, and whether every trial passed.
    pub fn run(mut self, shared: &Shared) -> Result<(PathBuf, bool)> {
        let Shared {
            all,
            selected,
            cases_dir,
            reports_dir,
            judge,
            cache,
            ..
        } = *shared;
        let (options, mut settings) = (self.options, shared.settings.clone());
        let cases = options.selection.share_of(selected);
        let own = [
            Some(reports_dir),
            settings.keep.folder(),
            self.store.as_ref().map(|store| &*store.path),
        ];
        let own: Vec<_> = own.into_iter().flatten().map(Path::to_owned).collect();
        settings.hide(own);
        concealment::hide_cases(&mut settings, all, cases_dir);
        let reader = Reader::new(&settings, cache);
        let program = self.agent.program();
        let mounts = program.map_or(Ok(Vec::new()), |it| it.files(&settings.container.hidden))?;
        let command = Provenance {
            program: program.map(|it| ProgramId::of(it, &mounts)).transpose()?,
            model: options.model.clone(),
            judge: judge.name.clone().filter(|_| options.full),
            ..reader.of_command(&settings)?
        };
        let conditions = self.conditions(selected, &command);
        let epochs = conditions.epochs;
        let wanted: Vec<_> = cases
            .iter()
            .flat_map(|case| (1..=epochs).map(move |epoch| (*case, epoch)))
            .collect();
        // Opened first, so that a bad folder costs no live run.
        let share = html::share(wanted.len());
        let (log, finished) = open_log(options, &conditions, cases_dir, reports_dir, share)?;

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
        self.store
            .iter_mut()
            .for_each(|store| store.epochs = epochs);
        let (store, misplaced) = (self.store.as_ref(), AtomicUsize::new(0));
        let tasks = cases.iter().filter(|case| case.is_task);
        let context = RunContext {
            options,
            settings: &settings,
            judge,
            judging: Judging {
                is_asked: options.full,
                is_required: false,
            },
            agent: &self.agent,
            mounts: &mounts,
            store,
            spare_store: &TrialStore::new(
                log.folder.join(SPARE_STORE),
                options,
                &self.agent,
                epochs,
            ),
            misplaced: &misplaced,
            cache,
            cases_dir,
            run_folder: &log.folder,
            reader: &reader,
            command: &command,
            soundness: &tasks
                .map(|task| (task.id.clone(), Soundness::default()))
                .collect(),
        };
        let suites = self.suites.into_iter();
        let suites = suites.map(|it| (it.suite.real_path.clone(), SuiteContext::new(it, &context)));
        let ticker = (!options.is_quiet).then(|| Ticker::for_stdout(epochs));
        let trials = grade_all(
            &context,
            &suites.collect(),
            (&wanted, jobs),
            &log,
            (finished, ticker),
        );
        if let Some(store) = store.filter(|_| options.live || options.update) {
            cases.iter().for_each(|case| store.sweep(case));
        }
        if options.replay.is_some() {
            warn_of_mixed_limits(&trials);
        }
        let report = report::publish(&log.folder, conditions, &trials)?;
        let passed = match options.is_quiet {
            true => report.has_passed(),
            false => report.announce(&log.folder)?,
        };
        if let Some(signal) = signals::caught() {
            bail!("stopped by {signal}; --resume goes on from here");
        }
        let misplaced = misplaced.into_inner();
        ensure!(
            misplaced == 0,
            "{misplaced} of the trials could not be stored where they belong; their grades stand"
        );
        Ok((log.folder, passed))
    }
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
    ensure!(
        !options.only_stale || options.record.is_some() || tasks == 0,
        "tasks hold no recordings, so --only-stale needs --record with the folder that has them"
    );
    let has_vendor = matches!(&options.model, Some(model) if model.contains('/'));
    ensure!(
        !options.live || tasks == 0 || !is_default || has_vendor,
        "tasks need an agent; pass --agent FILE, --agent-program, --oracle, or --model with a vendor's model, such as openai/gpt-5"
    );
    if options.oracle && tasks < cases.len() {
        stderr::warn("--oracle is for tasks; a case runs under its own config");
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
        let finished = if live && !options.only_stale {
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

/// `suites` are by their folders.
fn grade_all(
    context: &RunContext,
    suites: &BTreeMap<PathBuf, SuiteContext>,
    (wanted, jobs): (&[(&Case, u32)], usize),
    log: &RunLog,
    (finished, ticker): (TrialReports, Option<Ticker>),
) -> Vec<TrialReport> {
    let progress = stderr::progress_bar(Some(wanted.len() as u64), 0);
    let state = Mutex::new((finished, ticker, Summary::default()));
    let state = || lock(&state);
    let mut trials = workers::map(wanted, jobs, |&(case, epoch)| {
        let suite = case.suite().and_then(|suite| suites.get(&suite.real_path));
        let context = &suite.map_or(*context, |suite| suite.over(context));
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
        let (_, ticker, so_far) = &mut *state();
        if let Some(ticker) = ticker {
            progress.suspend(|| ticker.print(&trial.result));
        }
        so_far.add(&trial.result);
        progress.set_message(so_far.tally());
        progress.inc(1);
        trial
    });
    progress.finish_and_clear();
    for (&(case, _), trial) in wanted.iter().zip(&mut trials) {
        if grading::withdraw_if_unsound(context, case, trial) {
            log.note(trial);
            state()
                .1
                .iter_mut()
                .for_each(|ticker| ticker.print(&trial.result));
        }
    }
    trials
}
