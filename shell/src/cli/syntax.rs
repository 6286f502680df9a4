//! The commands and their help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use nexus_eval::case_path;

use super::cache::CacheCommand;
use super::commands::{
    AuditFlags, BaselineFlags, BatchFlags, CompareFlags, GradeFlags, PrepareFlags, PromoteFlags,
    ShellFlags,
};
use super::environment::CacheFlag;
use super::flags::{GrantFlags, RunFlags, ServiceFlags};
use super::logging::LogFlag;

const EXAMPLES: &str = r#"Examples:
  Answer one request, as a harness does:
    echo '{"schema":1,"config_path":"agent.yaml","user_input":"Hello"}' | nexus eval --inspect-mode
  See what a stranger's config would do:
    nexus eval check agent.yaml
  Run a dataset and record it, then replay it with no model:
    nexus eval batch requests.jsonl --jobs 16 --out responses.jsonl --record recordings
    nexus eval batch requests.jsonl --replay recordings
  Start a suite from a spreadsheet, grade it, and compare two agents:
    nexus init evals
    nexus eval run --cases-dir evals
    nexus eval run --cases-dir evals --agent evals/agent.yaml --agent evals/b.yaml --only-stale
  Run a benchmark's Harbor tasks:
    nexus eval prepare --cases-dir tasks
    nexus eval run --cases-dir tasks --model openai/gpt-5 --live"#;

/// Runs an LLM agent for eval harnesses: one JSON request in, one JSON response out.
#[derive(Parser)]
#[command(name = "nexus", version, after_help = EXAMPLES, args_override_self = true, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub log: LogFlag,
}

/// What follows `nexus eval --inspect-mode`.
#[derive(Parser)]
#[command(args_override_self = true)]
pub struct Inspect {
    #[command(flatten)]
    pub service: ServiceFlags,
    #[command(flatten)]
    pub log: LogFlag,
}

/// The flags of a run, for a command that takes none of them.
#[derive(Parser)]
pub struct Usual {
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run, record, replay and grade agents
    Eval(Box<Eval>),
    /// Write a small suite that passes with no key, and a CI job that grades it
    #[command(after_help = "Example:\n  nexus init evals")]
    Init {
        /// The suite's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Show what this machine can confine
    Doctor,
    /// Manage the images that runs share
    #[command(subcommand)]
    Cache(CacheCommand),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(nexus completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
pub struct Eval {
    /// Read one JSON request from stdin, and write one JSON response to stdout
    #[arg(long)]
    pub inspect_mode: bool,
    #[command(flatten)]
    pub service: ServiceFlags,
    #[command(subcommand)]
    pub command: Option<EvalCommand>,
}

#[derive(Subcommand)]
pub enum EvalCommand {
    /// Answer JSON Lines of requests, in order
    #[command(
        after_help = "Example:\n  nexus eval batch requests.jsonl --jobs 16 --out responses.jsonl --resume"
    )]
    Batch {
        #[command(flatten)]
        options: BatchFlags,
        #[command(flatten)]
        service: ServiceFlags,
    },
    /// Run one request with a harness that answers its tools and plays the user, in JSON Lines
    #[command(after_help = "Example:\n  nexus eval session --timeout 10m --record recordings")]
    Session(ServiceFlags),
    /// Validate a config or an agent program's description, and list what it would use and the grants that it needs
    #[command(after_help = "Examples:\n  nexus eval check agent.yaml\n  nexus eval check codex")]
    Check {
        /// The agent's YAML file, or a bundled program's name
        config: String,
        #[command(flatten)]
        grants: GrantFlags,
    },
    /// Replay one recording, and print its response
    #[command(after_help = "Example:\n  nexus eval replay cases/fix-the-build")]
    Replay {
        /// The recording's folder. A case's folder is one too
        #[arg(value_name = "DIR")]
        case: PathBuf,
    },
    /// Build or pull the images of Harbor tasks
    #[command(after_help = "Example:\n  nexus eval prepare --cases-dir tasks")]
    Prepare {
        #[command(flatten)]
        options: PrepareFlags,
        #[command(flatten, next_help_heading = "Building")]
        cache: CacheFlag,
    },
    /// Grade suites, cases and Harbor tasks, live or from their recordings
    #[command(
        after_help = "Examples:\n  nexus eval run --cases-dir cases\n  nexus eval run --cases-dir cases --only-stale\n  nexus eval run --cases-dir cases --agent a.yaml --agent b.yaml --only-stale\n  nexus eval run --cases-dir tasks --model openai/gpt-5 --epochs 5 --live --record tapes\n  nexus eval run --cases-dir tasks --model openai/gpt-5 --agent-program codex --live\n  nexus eval run --cases-dir tasks --model openai/gpt-5 --replay tapes\n  nexus eval run --cases-dir tasks --model openai/gpt-5 --replay tapes --regrade"
    )]
    Run {
        #[command(flatten)]
        options: Box<GradeFlags>,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Open a terminal in a task or a case, as it starts or as a recorded agent left it
    #[command(
        after_help = "Examples:\n  nexus eval shell --cases-dir tasks --case sort-the-teas\n  nexus eval shell --cases-dir tasks --case sort-the-teas --replay tapes --epoch 2 --with-tests -- bash /tests/test.sh"
    )]
    Shell {
        #[command(flatten)]
        own: ShellFlags,
        #[command(flatten)]
        options: Box<GradeFlags>,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Tell whether tasks can grade an agent: the solution must pass, and doing nothing must fail
    #[command(after_help = "Example:\n  nexus eval audit --cases-dir tasks --epochs 3")]
    Audit {
        #[command(flatten)]
        options: AuditFlags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Join the reports of a run's shards
    #[command(after_help = "Example:\n  nexus eval merge shard-0 shard-1 --report-dir reports")]
    Merge {
        /// Each is a report.json, its folder, or a folder of runs in which each shard's last counts
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
        /// Where the merged reports go [default: tests/eval/reports]
        #[arg(long, value_name = "DIR")]
        report_dir: Option<PathBuf>,
    },
    /// Show a recording as a page
    #[command(after_help = "Example:\n  nexus eval view cases/fix-the-build --out run.html")]
    View {
        /// A recording, a case, a suite, a kept session, a folder of such, or a run's reports; of several runs, the last
        #[arg(value_name = "DIR")]
        recording: PathBuf,
        /// Of a folder with several, only this case or task
        #[arg(long, value_name = "ID", value_parser = case_path)]
        case: Option<String>,
        /// Where the page goes [default: stdout, or recording.html if that is a terminal]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Print recordings as trajectories in Harbor's ATIF, one to a line
    #[command(after_help = "Example:\n  nexus eval export cases/fix-the-build > trajectory.json")]
    Export {
        /// A recording, a case, a suite, a kept session, or a folder of such
        #[arg(value_name = "DIR")]
        recording: PathBuf,
    },
    /// Show how two recordings differ in their prompts, calls and answers
    #[command(
        after_help = "Examples:\n  nexus eval diff evals/recordings/default evals/recordings/b\n  git config diff.nexus.textconv 'nexus eval diff'"
    )]
    Diff {
        /// Two recordings, or two folders of them. One alone is printed as text, as git's diff driver needs
        #[arg(required = true, value_name = "RECORDING")]
        recordings: Vec<PathBuf>,
    },
    /// Tell whether run B beats run A, with a 95% interval, and in which cases
    #[command(
        after_help = "Examples:\n  nexus eval compare reports/a reports/b\n  nexus eval compare reports --out comparison.html"
    )]
    Compare(CompareFlags),
    /// Fail if a report is worse than an earlier one
    #[command(
        after_help = "Example:\n  nexus eval baseline --against main/report.json --fail-on-score-drop 0.05"
    )]
    Baseline(BaselineFlags),
    /// Make a case from a kept session
    #[command(
        visible_alias = "record",
        after_help = "Example:\n  nexus eval promote --session sessions/ID --case my-case --no-edit"
    )]
    Promote(PromoteFlags),
}
