//! Inspect mode: stdout carries one response, whatever happens.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use super::flags::{DEFAULT_TIMEOUT, ServiceFlags};
use crate::bundle::Bundle;
use crate::deadline::Deadline;
use crate::failure::{ErrorCode, Failure};
use crate::limits::Ceilings;
use crate::wire::{MAX_REQUEST_BYTES, Rejection, Request, Response};
use crate::{output, signals, stderr, text};

pub fn run(flags: ServiceFlags) -> ExitCode {
    if let Err(error) = signals::catch() {
        return fail(Failure::new(
            ErrorCode::Internal,
            format!("cannot catch signals: {error}"),
        ));
    }
    let service = match flags.resolve() {
        Ok(service) => service,
        Err(error) => {
            return error.downcast().map_or_else(
                |misuse| reject(Rejection::Malformed(misuse.to_string())),
                fail,
            );
        }
    };
    if io::stdin().is_terminal() {
        stderr::say("Reading one JSON request from stdin; end it with Ctrl-D.");
    }
    let deadline = Deadline::after(service.settings.timeout);
    let request = match text::read(deadline.stdin(), MAX_REQUEST_BYTES) {
        Ok(text) => Request::parse(&text),
        Err(error) => match error.downcast::<Failure>() {
            Ok(stop) => {
                return fail(Failure {
                    message: format!("stdin was still open when {}", stop.message),
                    ..stop
                });
            }
            Err(error) => Err(Rejection::Malformed(format!(
                "cannot read the request: {error}"
            ))),
        },
    };
    match request {
        Ok(request) => respond(&service.answer(request, deadline, None).response),
        Err(rejection) => reject(rejection),
    }
}

pub fn refuse_arguments(error: &clap::Error) -> ExitCode {
    let rendered = error.to_string();
    let lines = rendered
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let cause: Vec<_> = lines
        .filter(|line| !line.is_empty())
        .map(|line| line.trim_start_matches("error: "))
        .collect();
    reject(Rejection::Malformed(format!(
        "{}; run `nexus eval --inspect-mode < request.json`, or see `nexus eval --help`",
        cause.join("; ")
    )))
}

/// Prints the recorded response, and says whether that was a success.
pub fn replay(case: &Path) -> anyhow::Result<bool> {
    signals::catch()?;
    let response = Bundle::open(case)
        .and_then(|bundle| Ok((bundle.task()?, bundle.recording()?.clone())))
        .map_err(|error| Failure::new(ErrorCode::RunFailed, format!("cannot replay: {error:#}")))
        .and_then(|(task, recording)| {
            crate::replay::replay(
                &task,
                &recording,
                &case.display().to_string(),
                Deadline::after(DEFAULT_TIMEOUT),
                Ceilings::default(),
            )
        })
        .map_or_else(
            |failure| Response::failed(failure, None),
            |replayed| replayed.response,
        );
    Ok(respond(&response) == ExitCode::SUCCESS)
}

fn reject(rejection: Rejection) -> ExitCode {
    let status = rejection.exit_status();
    respond(&rejection.into_response());
    status.into()
}

fn fail(failure: Failure) -> ExitCode {
    respond(&Response::failed(failure, None))
}

fn respond(response: &Response) -> ExitCode {
    match output::stdout(&response.to_line()) {
        Ok(()) if response.error.is_none() => return ExitCode::SUCCESS,
        Ok(()) => {}
        Err(error) => stderr::error(format_args!("cannot write the response: {error}")),
    }
    ExitCode::FAILURE
}
