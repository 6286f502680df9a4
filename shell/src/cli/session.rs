//! `nexus eval session`: the last line on stdout is the response, whatever happens.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use nexus_base::{Deadline, Failure, stderr};
use nexus_host::Harness;
use nexus_record::wire::{Rejection, Request, Response, session};
use nexus_trial::{Answer, Position};

use super::flags::ServiceFlags;
use super::reply::{self, Refusal};

pub fn run(flags: ServiceFlags) -> ExitCode {
    let harness = Harness::default();
    match converse(flags, &harness) {
        Ok(completed) => reply::send(&completed.response, |response| print(&harness, response)),
        Err(refusal) => refuse(refusal),
    }
}

fn converse(flags: ServiceFlags, harness: &Harness) -> Result<Answer, Refusal> {
    let mut service = reply::open_service(flags)?;
    service.settings.harness = Some(harness.clone());
    if io::stdin().is_terminal() {
        stderr::say("Reading a request of schema 2 from stdin, on one line.");
    }
    let deadline = Deadline::after(service.settings.timeout);
    let line = harness.link().request(deadline).map_err(|stop| Failure {
        message: format!(
            "the harness had not sent its request, and a newline, when {}",
            stop.message
        ),
        ..stop
    })?;
    let line =
        line.map_err(|cause| Rejection::malformed(format!("cannot read the request: {cause}")))?;
    Ok(service.answer(
        Request::parse_for_session(&line)?,
        deadline,
        Position::default(),
    ))
}

pub fn refuse_arguments(error: &clap::Error) -> ExitCode {
    refuse(Refusal::of_arguments(
        error,
        "see `nexus eval session --help`",
    ))
}

fn refuse(mut refusal: Refusal) -> ExitCode {
    refusal.response.extension.get_or_insert_default();
    refusal.send(|response| print(&Harness::default(), response))
}

fn print(harness: &Harness, response: &Response) -> io::Result<()> {
    harness.link().finish(&session::last_line(response))
}
