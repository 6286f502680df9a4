//! Runs the engine for real against a recording, with no sandbox at all.

mod compare;
mod cursor;
mod shelf;

use std::sync::Arc;
use std::time::Duration;

pub use cursor::Cursor;
pub use shelf::Shelf;

use crate::deadline::Deadline;
use crate::journal::{Ending, Journal, Line, Tally};
use crate::run::Task;
use crate::stderr::Warnings;
use crate::wasm::{self, Host, World};
use crate::wire::{ErrorCode, Failure, Response};

/// A recording of a run that timed out at 5 ms still needs time to replay.
const MIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Replayed {
    /// The recorded one, or else why the replay did not match.
    pub response: Response,
    pub matched: bool,
    /// The events of this replay.
    pub observed: Vec<Line>,
}

/// `name` says where the recording is, for messages.
pub fn replay(
    task: &Task,
    recording: &Arc<Journal>,
    name: &str,
    deadline: Deadline,
) -> Result<Replayed, Failure> {
    let unusable = |cause: &str| {
        Failure::new(
            ErrorCode::RunFailed,
            format!("cannot replay {name}: {cause}"),
        )
    };
    let Journal { header, lines } = &**recording;
    let provenance = header
        .nexus
        .as_ref()
        .ok_or_else(|| unusable("Go Nexus wrote it; use `nexus eval run`"))?;
    let recorded = lines
        .last()
        .and_then(|last| last.parse::<Ending>().ok())
        .ok_or_else(|| unusable("its last line is malformed"))?;

    let mut cursor = Box::new(Cursor::new(Arc::clone(recording), name, recorded.stopped));
    let mut verdict = Ok(());
    if provenance.config_stored && !cursor.has_reached_the_stop() {
        let warnings = Warnings::new(task.label.as_deref());
        let host = Host::new(
            World::Replay(cursor),
            deadline.at_least(MIN_TIMEOUT),
            provenance.limits,
            warnings,
        );
        let (request, setup) = task.for_engine(&header.session_id, None);
        let (host, ended) = wasm::run(host, &request, &setup);
        let World::Replay(used) = host.world else {
            unreachable!("a host keeps its world")
        };
        cursor = used;
        verdict = cursor.judge(ended, &recorded);
    }

    let matched = verdict.is_ok();
    let (reached, ending) = match verdict {
        Ok(()) => (lines.len(), recorded),
        Err(failure) => (cursor.position(), Ending::from(Err(failure))),
    };
    let mut tally = Tally::default();
    for line in &lines[..reached] {
        let located =
            |failure: Failure| unusable(&format!("line {}: {}", line.seq, failure.message));
        tally
            .observe(&line.kind, line.ts, line.payload())
            .map_err(located)?;
    }
    let response = tally.into_response(&header.session_id, ending, task.metadata.clone());
    Ok(Replayed {
        response,
        matched,
        observed: cursor.into_observed(),
    })
}
