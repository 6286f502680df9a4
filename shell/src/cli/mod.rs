//! The command line. Each command maps its result to an exit status here.

mod cache;
mod check;
mod commands;
mod doctor;
mod environment;
mod flags;
mod go_style;
mod inspect;
mod logging;
mod namespace_advice;
#[cfg(test)]
mod reference;
mod reply;
mod session;
mod syntax;
mod values;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use nexus_base::{Deadline, signals, stderr};
use nexus_eval::runner::{self, RunOptions};
use nexus_eval::{baseline, batch, compare, diff, export, init, merge, prepare, promote, view};

use self::flags::RunFlags;
use self::logging::LogFlag;
use self::syntax::{Cli, Command, Eval, EvalCommand, Inspect, Usual};

const USAGE_ERROR: u8 = 2;
/// How long the exit waits for what runs wrote to be deleted. The rest is left to the next command.
const TO_TIDY: Duration = Duration::from_millis(50);

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let status = run(arguments);
    nexus_image::await_trash(Deadline::despite_signals(TO_TIDY));
    status
}

fn run(arguments: Vec<OsString>) -> ExitCode {
    // If this fails, the worst outcome is the one that it was meant to prevent.
    drop(signals::survive_large_files());
    let arguments = go_style::normalise(arguments);
    // A harness's usual line is spared the building of every other command's parser.
    if arguments
        .get(1..3)
        .is_some_and(|start| start == ["eval", "--inspect-mode"])
        && let Ok(Inspect { service, log }) = Inspect::try_parse_from(&arguments[2..])
    {
        log.apply();
        return inspect::run(service);
    }
    let is_session = arguments
        .get(1..3)
        .is_some_and(|start| start == ["eval", "session"]);
    let inspecting = arguments
        .iter()
        .any(|argument| argument.as_encoded_bytes().starts_with(b"--inspect-mode"));
    match Cli::try_parse_from(arguments) {
        Ok(Cli { command, log }) => dispatch(command, &log).unwrap_or_else(|error| {
            stderr::error(format_args!("{error:#}"));
            if error.is::<values::Misuse>() {
                USAGE_ERROR.into()
            } else {
                ExitCode::FAILURE
            }
        }),
        // A harness reads stdout, so even a bad flag gets a response.
        Err(error) if is_session && error.use_stderr() => session::refuse_arguments(&error),
        Err(error) if inspecting && error.use_stderr() => inspect::refuse_arguments(&error),
        Err(error) => with_eval_in_mind(error).exit(),
    }
}

/// For `nexus run`, suggests `eval run`.
fn with_eval_in_mind(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(name)) = error.get(ContextKind::InvalidSubcommand)
        && EvalCommand::has_subcommand(name)
    {
        let whole = ContextValue::String(format!("eval {name}"));
        error.insert(ContextKind::SuggestedSubcommand, whole);
    }
    error
}

fn dispatch(command: Command, log: &LogFlag) -> Result<ExitCode> {
    log.apply();
    let passed = match command {
        Command::Eval(eval) => match *eval {
            Eval {
                inspect_mode: true,
                service,
                ..
            } => return Ok(inspect::run(service)),
            Eval {
                command: Some(command),
                ..
            } => return evaluate(command),
            Eval { command: None, .. } => {
                let mut cli = Cli::command();
                cli.build();
                cli.find_subcommand_mut("eval")
                    .map(clap::Command::print_help)
                    .transpose()
                    .map(|_| true)?
            }
        },
        Command::Init { folder } => {
            let Usual { run } = Usual::try_parse_from(["nexus"])?;
            let cache = run.cache()?;
            init(&folder, run.resolve()?, &cache).map(|()| true)?
        }
        Command::Doctor => doctor::run()?,
        Command::Cache(command) => cache::run(command).map(|()| true)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nexus", &mut script);
            std::io::stdout().write_all(&script).map(|()| true)?
        }
    };
    Ok(status(passed))
}

fn status(passed: bool) -> ExitCode {
    if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn evaluate(command: EvalCommand) -> Result<ExitCode> {
    let passed = match command {
        EvalCommand::Session(service) => return Ok(session::run(service)),
        EvalCommand::Batch { options, service } => {
            return batch::run(&options.into(), service.resolve()?).map(status);
        }
        EvalCommand::Run { options, run } => grade(&options.resolve()?, run),
        EvalCommand::Audit { options, run } => grade(&[options.into()], run),
        EvalCommand::Shell { own, options, run } => {
            signals::catch()?;
            let (variants, cache) = (options.resolve()?, run.cache()?);
            let [options] = &variants[..] else {
                let misuse = "a shell opens on one trial; give --agent and --model once";
                return Err(values::Misuse(misuse.to_owned()).into());
            };
            let status = runner::shell(options, &own.into(), run.resolve()?, &cache)?;
            return Ok(u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from));
        }
        EvalCommand::Prepare { options, cache } => {
            signals::catch()?;
            prepare(&options.resolve()?, &cache.resolve()?)
        }
        EvalCommand::Merge {
            reports,
            report_dir,
        } => merge(&reports, report_dir.as_deref()),
        EvalCommand::View {
            recording,
            case,
            out,
        } => view(&recording, case.as_deref(), out).map(|()| true),
        EvalCommand::Export { recording } => export(&recording).map(|()| true),
        EvalCommand::Check { config, grants } => check::run(&config, grants.resolve()?),
        EvalCommand::Replay { case } => inspect::replay(&case),
        EvalCommand::Diff { recordings } => diff(&recordings),
        EvalCommand::Compare(options) => compare(&options.into()).map(|()| true),
        EvalCommand::Baseline(options) => baseline(&options.into()),
        EvalCommand::Promote(options) => promote(&options.into()).map(|()| true),
    };
    // No harness waits for these commands.
    nexus_image::await_trash(Deadline::after(Duration::MAX));
    passed.map(status)
}

fn grade(variants: &[RunOptions], flags: RunFlags) -> Result<bool> {
    signals::catch()?;
    let cache = flags.cache()?;
    let settings = if variants.iter().any(RunOptions::runs_commands) {
        flags.resolve()?
    } else {
        flags.resolve_without_environment()?
    };
    runner::run(variants, settings, &cache)
}
