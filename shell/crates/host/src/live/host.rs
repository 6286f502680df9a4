//! Answers the engine's effects for real.

use std::path::PathBuf;
use std::time::Duration;

use nexus_base::{Cause, Deadline, Failure, Warnings};
use nexus_contract::events::{self, Event};
use nexus_contract::json;
use nexus_contract::tally::{RunSummary, Tally};
use nexus_record::Limits;
use nexus_record::effects::EffectRecord;
use nexus_record::effects::waiting::PendingId;
use nexus_record::journal::{RunEnd, Writer};

use super::budget::Budget;
use super::capabilities::{Capabilities, Perform, Place};
use super::ending;
use super::stalls::Stalls;
use super::waiting::Waiting;
use crate::connections::note_connections;
use crate::harness::Harness;
use crate::mcp::{InnerServers, McpServers};
use crate::reporter::{CheckedEvent, Reporter};

pub struct LiveHost(Capabilities);

/// What a run leaves, once its effects have ended.
pub struct Leftovers {
    pub summary: RunSummary,
    pub end: RunEnd,
    pub place: Place,
    pub reporter: Reporter,
    pub has_named_files: bool,
    pub search_paths: Vec<String>,
}

impl LiveHost {
    pub fn new(
        mut place: Place,
        limits: Limits,
        deadline: Deadline,
        journal: Writer,
        warnings: Warnings,
    ) -> Self {
        let mut reporter = Reporter::new(warnings);
        reporter.secrets = place.view().grants.secrets();
        // Those that an earlier step's config opened.
        place.view().roots.clear();
        Self(Capabilities {
            deadline,
            budget: Budget::new(limits),
            endpoints: Vec::new(),
            stalls: Stalls::default(),
            harness: None,
            waiting: Waiting::default(),
            mcp: McpServers::default(),
            place,
            folder: PathBuf::new(),
            journal,
            reporter,
            has_named_files: false,
            search_paths: Vec::new(),
        })
    }

    /// Gives the run its folder, its harness and its task's MCP servers.
    pub fn connect_to(&mut self, folder: PathBuf, harness: Option<Harness>, inner: InnerServers) {
        (self.0.folder, self.0.harness, self.0.mcp.inner) = (folder, harness, inner);
    }

    pub fn perform<E: Perform>(&mut self, mut effect: E) -> Result<E::Output, Failure> {
        let run = &mut self.0;
        run.deadline.check()?;
        tracing::trace!("{}", E::KIND);
        let result = match run.place {
            Place::Environment(_) => effect.perform(run),
            Place::DryRun(_) => effect.dry_run(run),
        };
        if let Place::Environment(environment) = &mut run.place {
            let warnings = environment.main.warnings.drain(..);
            warnings.for_each(|warning| run.reporter.warn(&warning));
        }
        let mut record = EffectRecord {
            call: effect,
            result: result?,
        };
        let mut line = json::to_text(&record);
        if let Some(scrubbed) = run.reporter.secrets.scrub_json(&line) {
            let cause = "an API key is an ordinary word, and cannot be scrubbed; use another";
            record =
                serde_json::from_str(&scrubbed).map_err(|_| Failure::new(Cause::Setup, cause))?;
            line = scrubbed;
        }
        run.journal.admit(&line)?;
        run.journal.write_own(E::KIND, &line)?;
        Ok(record.result)
    }

    /// Ends a slow effect, and forgets its result.
    pub fn release(&mut self, id: PendingId) {
        self.0.waiting.release(id);
    }

    /// Gives the time of the event.
    pub fn emit(
        &mut self,
        place: events::Place,
        kind: &str,
        payload: String,
    ) -> Result<Duration, Failure> {
        let Capabilities {
            deadline,
            budget,
            harness,
            stalls,
            journal,
            reporter,
            ..
        } = &mut self.0;
        deadline.check()?;
        let CheckedEvent { event, payload } = reporter.check_event(kind, payload)?;
        if let (Event::LlmRequest(_), Some(harness)) = (&event, harness) {
            harness.link().require_reader()?;
        }
        journal.admit(&payload)?;
        budget.admit_event(journal.tally(), place, &event)?;
        let at = journal.write_event(place, &event, &payload)?;
        stalls.observe(place, at, &event);
        Ok(at)
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        &mut self.0.reporter
    }

    pub fn tally(&self) -> &Tally {
        self.0.journal.tally()
    }

    /// Ends the effects that are in flight, and then the journal. The environment lives on, for the checks.
    pub fn finish(mut self, end: RunEnd) -> Leftovers {
        let end = ending::settle(&mut self.0, end);
        if let Capabilities {
            place: Place::Environment(environment),
            journal,
            reporter,
            ..
        } = &mut self.0
        {
            note_connections(&mut environment.main, journal, |it| reporter.warn(it));
        }
        let Capabilities {
            waiting,
            mcp,
            journal,
            reporter,
            place,
            has_named_files,
            search_paths,
            ..
        } = self.0;
        drop(waiting);
        let (summary, end) = journal.finish(reporter.scrub_end(end));
        drop(mcp);
        Leftovers {
            summary,
            end,
            place,
            reporter,
            has_named_files,
            search_paths,
        }
    }
}
