//! The flags of single commands, and the options that the library takes them as.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};
use nexus_base::Shard;
use nexus_eval::batch::BatchOptions;
use nexus_eval::runner::{MAX_EPOCHS, RunOptions, ShellOptions};
use nexus_eval::{
    BaselineOptions, CompareOptions, Format, NamePattern, PrepareOptions, PromoteOptions,
    Selection, case_id,
};
use nexus_image::Builder;
use nexus_record::Ceilings;

use super::environment::MirrorFlag;
use super::values::{Misuse, count, factor, one_of, size, timeout};

const AGENT: &str = "The agent";
const MODE: &str = "Live or replayed (by default, each case's recording is graded)";
const TRIALS: &str = "Trials and reports";

#[derive(Args)]
#[command(group = ArgGroup::new("fresh").multiple(true), group = ArgGroup::new("running").multiple(true))]
pub struct GradeFlags {
    #[command(flatten)]
    selection: SelectionFlags,
    /// The agent's config; repeat it to compare several [default: a suite's or a case's own; for tasks, a terminal agent, which needs --model]
    #[arg(long, value_name = "FILE", help_heading = AGENT)]
    agent: Vec<PathBuf>,
    /// Run a program as the agent: codex, claude-code, mini-swe-agent, or a file that describes one; it needs --model, and may be repeated
    #[arg(long, value_name = "NAME|FILE", help_heading = AGENT)]
    agent_program: Vec<PathBuf>,
    /// Run each task's reference solution in place of an agent
    #[arg(long, conflicts_with_all = ["agent", "agent_program", "model"], help_heading = AGENT)]
    oracle: bool,
    /// Replace core.models.default with a role, or with a model such as openai/gpt-5; repeat it to compare several
    #[arg(long, value_name = "ROLE|VENDOR/MODEL", help_heading = AGENT)]
    model: Vec<String>,
    /// Run each case or task for real
    #[arg(long, groups = ["fresh", "running"], help_heading = MODE)]
    live: bool,
    /// Run for real only what has no recording that stands, and store it: in each case, or under --record
    #[arg(long, groups = ["fresh", "running"], conflicts_with = "replay", help_heading = MODE)]
    only_stale: bool,
    /// Also grade `semantic` assertions, with the judge in --config
    #[arg(long, group = "fresh", help_heading = MODE)]
    full: bool,
    /// Store the new recording, command results and verdicts in each case; with --regrade, the new grades under --replay
    #[arg(long, requires = "fresh", help_heading = MODE)]
    update: bool,
    /// Store each trial in this folder
    #[arg(long, value_name = "DIR", requires = "running", help_heading = MODE)]
    record: Option<PathBuf>,
    /// Grade the trials in this folder, with no model and no image
    #[arg(long, value_name = "DIR", conflicts_with = "live", help_heading = MODE)]
    replay: Option<PathBuf>,
    /// Run today's tests on the snapshots under --replay, with no model
    #[arg(long, group = "fresh", requires = "replay", help_heading = MODE)]
    regrade: bool,
    /// The largest snapshot of what an agent left that is stored, or read
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "256MiB", help_heading = MODE)]
    max_snapshot: u64,
    #[command(flatten)]
    trials: TrialFlags,
    /// If false, the report's mode reads `full`; nothing else changes
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, hide_possible_values = true, default_value = "true", help_heading = TRIALS,
          default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    deterministic: bool,
}

#[derive(Args)]
pub struct TrialFlags {
    /// How many trials each case gets [default: 1, or as many as a replay has]
    #[arg(long, value_name = "N", help_heading = TRIALS,
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_EPOCHS)))]
    epochs: Option<u32>,
    /// Multiply the time limits of each task's agent and tests, and of each case, by this
    #[arg(long, value_name = "FACTOR", value_parser = factor, default_value = "1", help_heading = TRIALS)]
    timeout_multiplier: f64,
    /// How many trials run at once [default: the number of CPUs, 4 at most]
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, help_heading = TRIALS)]
    parallel: usize,
    /// Where each run's reports go [default: tests/eval/reports]
    #[arg(long, value_name = "DIR", help_heading = TRIALS)]
    report_dir: Option<PathBuf>,
    /// Go on with the last such run in --report-dir, and keep its finished trials
    #[arg(long, help_heading = TRIALS)]
    resume: bool,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE", help_heading = TRIALS)]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct AuditFlags {
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    trials: TrialFlags,
}

#[derive(Args)]
#[command(next_help_heading = "The shell")]
pub struct ShellFlags {
    /// Start from what the agent of this epoch under --replay left
    #[arg(long, value_name = "N", default_value_t = 1, requires = "replay",
          value_parser = clap::value_parser!(u32).range(1..))]
    epoch: u32,
    /// Of a task with several steps, this one [default: the first, or the last that --replay has]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Have the tests at /tests, and act as they do
    #[arg(long)]
    with_tests: bool,
    /// Have the task's solution at /solution
    #[arg(long)]
    with_solution: bool,
    /// A program and its arguments, to run in place of a shell
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Which cases and tasks")]
pub struct SelectionFlags {
    /// Only this case, row, task or folder of them, or those that match, as with 'git-*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    case: Vec<NamePattern>,
    /// Not these; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<NamePattern>,
    /// Only the first N, before --shard
    #[arg(long, value_name = "N", value_parser = count)]
    limit: Option<u64>,
    /// A suite, or a folder of suites, cases and tasks [default: tests/eval/cases]
    #[arg(long, value_name = "DIR")]
    cases_dir: Option<PathBuf>,
    /// Only those that have all of these tags
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<String>,
    /// Only every Nth, starting at the Ith, counted from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
}

#[derive(Args)]
#[command(next_help_heading = "Building")]
pub struct PrepareFlags {
    /// What builds Dockerfiles [default: the first of these that works]
    #[arg(long, value_name = "PROGRAM", value_parser = one_of(&Builder::ALL, Builder::name))]
    builder: Option<Builder>,
    #[command(flatten)]
    mirror: MirrorFlag,
    /// The longest that a build or a pull may take, whatever its task asks for
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Multiply each task's build_timeout_sec by this
    #[arg(long, value_name = "FACTOR", value_parser = factor, default_value = "1")]
    timeout_multiplier: f64,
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
    selection: SelectionFlags,
}

#[derive(Args)]
pub struct PromoteFlags {
    /// A kept session or a recording, or a session's id under NEXUS_EVAL_KEEP_SESSIONS or core.sessions.root
    #[arg(long, visible_alias = "from-session", value_name = "DIR|ID")]
    session: PathBuf,
    /// The new case's id
    #[arg(long, value_name = "ID", value_parser = case_id)]
    case: String,
    /// The folder of cases [default: tests/eval/cases]
    #[arg(long, value_name = "DIR")]
    cases_dir: Option<PathBuf>,
    /// Tags for `run --tags`
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<String>,
    /// What the case is about
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    description: Option<String>,
    /// Who looks after it [default: $USER]
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Replace a case of the same id
    #[arg(long)]
    force: bool,
    /// Do not open assertions.yaml in an editor
    #[arg(long)]
    no_edit: bool,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct BaselineFlags {
    /// The earlier report, its folder, or a folder of runs of which it is the last
    #[arg(long, value_name = "REPORT")]
    against: PathBuf,
    /// The fresh report, likewise [default: tests/eval/reports]
    #[arg(long, value_name = "REPORT")]
    report: Option<PathBuf>,
    /// Fail if the mean score falls by this much, such as 0.05
    #[arg(
        long,
        value_name = "RATE",
        default_value_t = 0.0,
        hide_default_value = true
    )]
    fail_on_score_drop: f64,
    /// Fail if a case gets slower: its p95 latency rises by this fraction
    #[arg(
        long,
        value_name = "FRACTION",
        default_value_t = 0.0,
        hide_default_value = true
    )]
    fail_on_latency_p95_drop: f64,
    /// Write the comparison here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A YAML file with an `eval` block
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("format"))]
pub struct CompareFlags {
    /// A report, its folder, or a folder of runs of which it is the last
    a: PathBuf,
    /// Another, likewise [default: of the runs in A, the last two are compared]
    b: Option<PathBuf>,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print Markdown, for a job's summary or a pull request
    #[arg(long, group = "format")]
    markdown: bool,
    /// Print a page
    #[arg(long, group = "format")]
    html: bool,
    /// Write it here instead of to stdout. A name that ends in .json, .md or .html sets the format
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "The batch")]
pub struct BatchFlags {
    /// JSON Lines of requests, or - for stdin
    #[arg(default_value = "-", help_heading = None)]
    file: PathBuf,
    /// Write the responses here instead of to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How many requests run at once [default: the number of CPUs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,
    /// Go on from the responses already in --out, and run again those that say nothing of the agent
    #[arg(long, requires = "out")]
    resume: bool,
    /// Take every Nth request, starting at the Ith, counted from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    shard: Shard,
}

impl GradeFlags {
    /// Gives each agent with each model.
    pub fn resolve(self) -> Result<Vec<RunOptions>, Misuse> {
        let update = self.update || self.only_stale && self.record.is_none();
        let others = [
            ("--replay", self.replay.is_some()),
            ("--epochs", self.trials.epochs.is_some()),
        ];
        if let Some((flag, _)) = others
            .iter()
            .find(|(_, is_given)| *is_given && update && !self.regrade)
        {
            return Err(Misuse(match self.update {
                true => format!("--update cannot be used with {flag}, except under --regrade"),
                false => format!(
                    "a case holds one recording, so --only-stale with {flag} needs --record"
                ),
            }));
        }
        let configs = self.agent.into_iter().map(|path| (path, false));
        let agents =
            Vec::from_iter(configs.chain(self.agent_program.into_iter().map(|name| (name, true))));
        let shared = RunOptions {
            oracle: self.oracle,
            has_siblings: agents.len() > 1 || self.model.len() > 1,
            live: self.live || self.only_stale,
            only_stale: self.only_stale,
            full: self.full,
            update,
            record: self.record,
            replay: self.replay,
            regrade: self.regrade,
            max_snapshot: self.max_snapshot,
            deterministic: self.deterministic,
            ..self.trials.options(self.selection)
        };
        let mut variants = Vec::new();
        for agent in each_or_none(&agents) {
            let (agent, is_program) = agent.unzip();
            variants.extend(each_or_none(&self.model).map(|model| RunOptions {
                agent: agent.clone(),
                is_program: is_program == Some(true),
                model,
                ..shared.clone()
            }));
        }
        Ok(variants)
    }
}

fn each_or_none<T: Clone>(given: &[T]) -> impl Iterator<Item = Option<T>> {
    (0..given.len().max(1)).map(|index| given.get(index).cloned())
}

impl From<AuditFlags> for RunOptions {
    fn from(AuditFlags { selection, trials }: AuditFlags) -> Self {
        Self {
            audit: true,
            live: true,
            oracle: true,
            ..trials.options(selection)
        }
    }
}

impl From<CompareFlags> for CompareOptions {
    fn from(
        CompareFlags {
            a,
            b,
            json,
            markdown,
            html,
            out,
        }: CompareFlags,
    ) -> Self {
        let formats = [
            (json, "json", Format::Json),
            (markdown, "md", Format::Markdown),
            (html, "html", Format::Html),
        ];
        let extension = out
            .as_ref()
            .and_then(|path| path.extension())
            .unwrap_or_default();
        let asked = formats.iter().find(|(is_asked, ..)| *is_asked);
        let named = formats.iter().find(|(_, own, _)| extension == *own);
        let format = asked
            .or(named)
            .map_or(Format::Table, |(.., format)| *format);
        Self { a, b, format, out }
    }
}

impl TrialFlags {
    fn options(self, selection: SelectionFlags) -> RunOptions {
        RunOptions {
            selection: selection.into(),
            epochs: self.epochs,
            timeout_multiplier: self.timeout_multiplier,
            parallel: self.parallel,
            report_dir: self.report_dir,
            resume: self.resume,
            config: self.config,
            ..RunOptions::default()
        }
    }
}

impl PrepareFlags {
    pub fn resolve(self) -> Result<PrepareOptions, Misuse> {
        Ok(PrepareOptions {
            builder: self.builder,
            mirror: self.mirror.resolve()?,
            force: self.force,
            parallel: self.parallel,
            max_time: self.timeout.unwrap_or(Ceilings::default().time),
            timeout_multiplier: self.timeout_multiplier,
            config: self.config,
            selection: self.selection.into(),
        })
    }
}

macro_rules! into_options {
    ($($flags:ident => $options:ident { $($field:ident),* })*) => {
        $(impl From<$flags> for $options {
            fn from($flags { $($field),* }: $flags) -> Self {
                Self { $($field: $field.into()),* }
            }
        })*
    };
}

into_options! {
    ShellFlags => ShellOptions { epoch, step, with_tests, with_solution, command }
    SelectionFlags => Selection { case, exclude, limit, cases_dir, tags, shard }
    PromoteFlags => PromoteOptions { session, case, cases_dir, tags, description, owner, force, no_edit, config }
    BaselineFlags => BaselineOptions { against, report, fail_on_score_drop, fail_on_latency_p95_drop, out, config }
    BatchFlags => BatchOptions { file, out, jobs, resume, shard }
}
