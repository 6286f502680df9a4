//! `nexus eval run`: finds the cases, runs each variant on them, and compares the variants.

mod agent;
mod audit;
mod case;
mod concealment;
mod context;
mod freshness;
mod grading;
mod home;
mod judge;
mod judging;
mod naming;
mod options;
mod regrading;
mod shell;
mod store;
mod storing;
mod suites;
mod task;
mod variant;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use nexus_base::{one_line, output, stderr};
use nexus_host::Settings;
use nexus_image::Cache;

use self::judging::ChosenJudge;
pub use self::options::{MAX_EPOCHS, RunOptions, ShellOptions};
pub use self::shell::shell;
use self::variant::{Shared, Variant};
use crate::case::Case;
use crate::compare;
use crate::eval_config::EvalConfig;

/// Says whether every trial passed. The variants differ only in their agents and models.
pub fn run(variants: &[RunOptions], mut settings: Settings, cache: &Cache) -> Result<bool> {
    let options = variants.first().context("there is nothing to run")?;
    settings.timeout_multiplier = options.timeout_multiplier;
    let config = EvalConfig::load(options.config.as_deref())?;
    let cases_dir = config.cases_dir(options.selection.cases_dir.as_deref());
    let all = Case::all_in(&cases_dir, &settings.grants)?;
    let mut selected = options.selection.among(&all, &cases_dir)?;
    if options.audit {
        keep_tasks(&mut selected)?;
    }
    naming::refuse_namesakes(variants, &selected)?;
    if options.live {
        settings.keep = settings.keep.pooled()?;
    }
    let shared = Shared {
        all: &all,
        selected: &selected,
        cases_dir: &cases_dir,
        reports_dir: &config.reports_dir(options.report_dir.as_deref()),
        judge: &ChosenJudge::of(config),
        settings: &settings,
        cache,
    };
    let ready = variants
        .iter()
        .map(|options| Variant::new(options, &shared));
    let ready: Vec<_> = ready.collect::<Result<_>>()?;
    let mut stored = BTreeSet::new();
    ensure!(
        ready
            .iter()
            .filter_map(Variant::stored_as)
            .all(|it| stored.insert(it)),
        "two of the agents have the same config, so they would share their trials; give each a run and a --record folder of its own"
    );
    let (mut folders, mut all_passed) = (Vec::new(), true);
    for (variant, options) in ready.into_iter().zip(variants) {
        if options.has_siblings {
            let agent = options.agent.iter().map(|it| it.display().to_string());
            let name = Vec::from_iter(agent.chain(options.model.clone())).join(" with ");
            let gap = if folders.is_empty() { "" } else { "\n" };
            output::stdout(format!("{gap}== {}\n", one_line(&name)).as_bytes())?;
        }
        let (folder, passed) = variant.run(&shared)?;
        folders.push(folder);
        all_passed &= passed;
    }
    compare::each_with_first(&folders)?;
    Ok(all_passed)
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
