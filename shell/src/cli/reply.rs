//! The end of inspect mode and of a session: one response, and the exit status that goes with it.

use std::io;
use std::process::ExitCode;

use nexus_base::{Cause, Failure, signals, stderr};
use nexus_record::wire::{Rejection, Response};
use nexus_trial::Service;

use super::flags::ServiceFlags;

/// The response to a request that never ran.
pub struct Refusal {
    pub response: Box<Response>,
    status: u8,
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Self {
            status: rejection.exit_status(),
            response: rejection.into_response().into(),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self {
            response: Response::failed(failure, None).into(),
            status: 1,
        }
    }
}

impl Refusal {
    /// The misuse of a command's arguments. `advice` says how the command is run.
    pub fn of_arguments(error: &clap::Error, advice: &str) -> Self {
        let rendered = error.to_string();
        let lines = rendered
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let cause: Vec<_> = lines
            .filter(|line| !line.is_empty())
            .map(|line| line.trim_start_matches("error: "))
            .collect();
        Rejection::malformed(format!("{}; {advice}", cause.join("; "))).into()
    }

    pub fn send(&self, write: impl FnOnce(&Response) -> io::Result<()>) -> ExitCode {
        send(&self.response, write);
        self.status.into()
    }
}

pub fn open_service(flags: ServiceFlags) -> Result<Service, Refusal> {
    signals::catch()
        .map_err(|error| Failure::new(Cause::Internal, format!("cannot catch signals: {error}")))?;
    flags
        .resolve()
        .map_err(|error| match error.downcast::<Failure>() {
            Ok(failure) => failure.into(),
            Err(misuse) => Rejection::malformed(misuse.to_string()).into(),
        })
}

pub fn send(response: &Response, write: impl FnOnce(&Response) -> io::Result<()>) -> ExitCode {
    match write(response) {
        Ok(()) if response.error.is_none() => return ExitCode::SUCCESS,
        Ok(()) => {}
        Err(error) => stderr::error(format_args!("cannot write the response: {error}")),
    }
    ExitCode::FAILURE
}
