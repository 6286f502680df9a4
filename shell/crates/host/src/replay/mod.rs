//! Runs the engine for real against a recording, and touches nothing.

mod session;

use std::sync::Arc;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure, Warnings, signals};
use nexus_record::bundle::{Bundle, FINDINGS_FILE};
use nexus_record::journal::{self, Journal, Line, RunEnd, RunHeader, format_1, format_2};
use nexus_record::wire::{Response, Spelling};
use nexus_record::{Ceilings, Limits, RunInput, trajectory};

use crate::harness::Harness;
use crate::replay_host::ReplayHost;
use crate::reporter::Reporter;
use crate::wasm::{self, EngineLimits, engine_id};

/// A recording of a run that timed out at 5 ms still needs time to replay.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Replayed {
    /// The recorded one, or else why the replay did not match.
    pub response: Response,
    pub matched: bool,
    /// The events of this replay, or `None` if the recorded ones stand for them.
    pub observed: Option<Vec<Line>>,
    /// How many of the recorded lines it got through.
    reached: usize,
}

pub fn unreadable(error: &anyhow::Error) -> Failure {
    Failure::new(Cause::Replay, format!("cannot replay: {error:#}"))
}

/// The response to print, in the input's schema. A `harness` must answer as it was recorded to.
pub fn respond(
    bundle: &Bundle,
    input: &RunInput,
    harness: Option<&Harness>,
    deadline: Deadline,
    ceilings: Ceilings,
) -> Result<Response, Failure> {
    let recording = bundle.recording().map_err(|error| unreadable(&error))?;
    let name = bundle.folder.path().display().to_string();
    let Replayed {
        mut response,
        mut matched,
        mut reached,
        ..
    } = replay(input, recording, &name, deadline, ceilings)?;
    if input.extras.is_none() || bundle.run_header().is_none() {
        return Ok(response);
    }
    let Journal { header, lines } = &**recording;
    if let Some(harness) = harness.filter(|_| matched)
        && let Err((at, failure)) =
            session::play_back(lines, harness, &name, deadline.at_least(MIN_TIMEOUT))
    {
        (matched, reached) = (false, at);
        let summary = journal::summarize(&lines[..at]).unwrap_or_default();
        let (id, metadata) = (response.session_id, response.metadata);
        response = Response::new(id, summary, Err(failure), metadata);
    }
    let extension = response.extension.get_or_insert_default();
    extension.trajectory = trajectory::of(&header.session_id, header.runner(), &lines[..reached]);
    // A case that was promoted from a session has none.
    if matched && bundle.folder.has(FINDINGS_FILE) {
        extension.findings = bundle
            .folder
            .json(FINDINGS_FILE)
            .map_err(|error| unreadable(&error))?;
    }
    Ok(response)
}

/// Runs the engine against a recording. `name` says where the recording is, for messages.
pub fn replay(
    input: &RunInput,
    recording: &Arc<Journal>,
    name: &str,
    deadline: Deadline,
    ceilings: Ceilings,
) -> Result<Replayed, Failure> {
    let unusable =
        |cause: &str| Failure::new(Cause::Replay, format!("cannot replay {name}: {cause}"));
    let Journal { header, lines } = &**recording;
    let run_header = header
        .nexus
        .as_ref()
        .ok_or_else(|| unusable("Go Nexus wrote it; use `nexus eval run`"))?;
    let recorded = RunEnd::of(lines).ok_or_else(|| unusable("its last line is malformed"))?;

    if run_header.program.is_some() {
        return of_program(input, recording, run_header, recorded)
            .map_err(|cause| unusable(&cause));
    }

    let reporter = Reporter::new(Warnings::new(input.label.as_deref()));
    let mut host = ReplayHost::new(Arc::clone(recording), name, recorded.stopped, reporter);
    let mut verdict = Ok(());
    if run_header.config_stored && !host.has_reached_the_stop() {
        let limits = EngineLimits::new(
            deadline.at_least(MIN_TIMEOUT),
            with_headroom(run_header.limits, ceilings),
        );
        let result;
        (host, result) = wasm::run(host, limits, input, &header.session_id);
        verdict = host.verify_end(result, &recorded);
    }

    // With the same input under another engine, any difference is ours, and the recording stands.
    let is_unedited = is_recorded_input(input, run_header);
    let seems_unedited = verdict.is_err()
        && has_recorded_settings(input, run_header)
        && format_1::may_be_unedited(header, lines, input);
    let journal_stands = run_header.engine != engine_id()
        && (is_unedited || seems_unedited)
        && !host.met_damage
        && signals::caught().is_none();
    if journal_stands && verdict.is_err() {
        let doubt = if is_unedited {
            ""
        } else {
            ", though an edit to its config cannot be ruled out"
        };
        let warning = format!(
            "{name} was recorded by another engine, and this one takes a different course; the result is read from the journal{doubt}"
        );
        Warnings::new(input.label.as_deref()).write(&warning);
        verdict = Ok(());
    }

    let matched = verdict.is_ok();
    let reached = if matched {
        lines.len()
    } else {
        host.lines_matched()
    };
    let mut summary = journal::summarize(&lines[..reached]).map_err(|cause| unusable(&cause))?;
    let answer = verdict.and_then(|()| recorded.into_result(&mut summary));
    let session_id = Some(header.session_id.clone());
    let mut response = Response::new(session_id, summary, answer, input.metadata.clone());
    response.spelling = match run_header.format {
        format_1::FORMAT if matched => Spelling::Format1,
        format_2::FORMAT if matched => Spelling::Format2,
        _ => Spelling::Current,
    };
    Ok(Replayed {
        response,
        matched,
        observed: (!journal_stands).then(|| host.into_observed()),
        reached,
    })
}

/// An agent program is not run again. Its journal stands, for as long as it was asked the same.
fn of_program(
    input: &RunInput,
    recording: &Journal,
    run_header: &RunHeader,
    recorded: RunEnd,
) -> Result<Replayed, String> {
    let (matched, mut summary) = (
        is_recorded_input(input, run_header),
        journal::summarize(&recording.lines)?,
    );
    let answer = match matched {
        true => recorded.into_result(&mut summary),
        false => Err(Failure::new(
            Cause::Replay,
            "its program had another input, or another model",
        )),
    };
    let session_id = Some(recording.header.session_id.clone());
    Ok(Replayed {
        response: Response::new(session_id, summary, answer, input.metadata.clone()),
        matched,
        observed: None,
        reached: recording.lines.len(),
    })
}

/// Another build needs other amounts of fuel and memory for the same work. A run that a limit
/// stopped still stops where its recording does.
fn with_headroom(recorded: Limits, ceilings: Ceilings) -> Limits {
    let usual = Limits::default();
    Limits {
        fuel: recorded.fuel.max(usual.fuel).min(ceilings.fuel),
        max_memory: recorded
            .max_memory
            .max(usual.max_memory)
            .min(ceilings.memory),
        ..recorded
    }
}

fn is_recorded_input(input: &RunInput, recorded: &RunHeader) -> bool {
    recorded.is_of(input) && has_recorded_settings(input, recorded)
}

/// Whether the settings that are outside the digest are as recorded.
fn has_recorded_settings(input: &RunInput, recorded: &RunHeader) -> bool {
    input.overlay == recorded.overlay && input.default_role == recorded.default_role
}
