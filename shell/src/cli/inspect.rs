//! Inspect mode: stdout carries one response, whatever happens.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use nexus_base::{Deadline, Failure, output, signals, stderr, text};
use nexus_host::replay;
use nexus_record::Ceilings;
use nexus_record::bundle::Bundle;
use nexus_record::wire::{MAX_REQUEST_BYTES, Rejection, Request, Response};
use nexus_trial::{Answer, Position};

use super::flags::{DEFAULT_TIMEOUT, ServiceFlags};
use super::reply::{self, Refusal};

pub fn run(flags: ServiceFlags) -> ExitCode {
    match answer(flags) {
        Ok(completed) => reply::send(&completed.response, print),
        Err(refusal) => refusal.send(print),
    }
}

fn answer(flags: ServiceFlags) -> Result<Answer, Refusal> {
    let service = reply::open_service(flags)?;
    if io::stdin().is_terminal() {
        stderr::say("Reading one JSON request from stdin; end it with Ctrl-D.");
    }
    let deadline = Deadline::after(service.settings.timeout);
    let text = text::read(deadline.stdin(), MAX_REQUEST_BYTES).map_err(|error| {
        match error.downcast::<Failure>() {
            Ok(stop) => Refusal::from(Failure {
                message: format!("stdin was still open when {}", stop.message),
                ..stop
            }),
            Err(error) => Rejection::malformed(format!("cannot read the request: {error}")).into(),
        }
    })?;
    Ok(service.answer(Request::parse(&text)?, deadline, Position::default()))
}

pub fn refuse_arguments(error: &clap::Error) -> ExitCode {
    let advice = "run `nexus eval --inspect-mode < request.json`, or see `nexus eval --help`";
    Refusal::of_arguments(error, advice).send(print)
}

/// Prints the recorded response, and says whether that was a success.
pub fn replay(case: &Path) -> anyhow::Result<bool> {
    signals::catch()?;
    let respond = |(input, bundle)| {
        let deadline = Deadline::after(DEFAULT_TIMEOUT);
        replay::respond(&bundle, &input, None, deadline, Ceilings::default())
    };
    let response = Bundle::open(case)
        .and_then(|bundle| Ok((bundle.input()?, bundle)))
        .map_err(|error| replay::unreadable(&error))
        .and_then(respond)
        .unwrap_or_else(|failure| Response::failed(failure, None));
    Ok(reply::send(&response, print) == ExitCode::SUCCESS)
}

fn print(response: &Response) -> io::Result<()> {
    output::stdout(response.to_line().as_bytes())
}
