//! The state behind the engine's imports, and the one boundary that every effect crosses.

use nexus_contract::events::{Event, LlmRequest, OWN_KINDS, SHARED_KINDS};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::wasi::{HasWasi, Wasi};
use super::{Bounds, Patterns};
use crate::deadline::Deadline;
use crate::journal::{self, Effect};
use crate::replay::Cursor;
use crate::sandbox::{Limits, Sandbox};
use crate::stderr::Warnings;
use crate::wire::{ErrorCode, Failure};

pub struct Host {
    pub world: World,
    pub snapshot: Snapshot,
    pub(super) bounds: Bounds,
    pub(super) patterns: Patterns,
    pub(super) warnings: Warnings,
    pub(super) panic: Option<String>,
    wasi: Wasi,
}

impl HasWasi for Host {
    fn wasi(&mut self) -> &mut Wasi {
        &mut self.wasi
    }
}

pub enum World {
    Live(Box<Live>),
    /// Holds no sandbox, so a replay has nothing to go live with.
    Replay(Box<Cursor>),
}

pub struct Live {
    pub sandbox: Sandbox,
    pub journal: journal::Writer,
}

/// The form in which the config may be stored.
pub enum Snapshot {
    /// The engine never parsed it, so it may hold keys.
    Unsafe,
    AsGiven,
    Redacted(String),
}

impl Snapshot {
    pub fn of(self, given: &str) -> Option<String> {
        match self {
            Self::Unsafe => None,
            Self::AsGiven => Some(given.to_owned()),
            Self::Redacted(copy) => Some(copy),
        }
    }
}

impl Host {
    pub fn new(world: World, deadline: Deadline, limits: Limits, warnings: Warnings) -> Self {
        let bounds = Bounds::new(deadline, limits);
        let patterns = Patterns::new(bounds.clone());
        Self {
            world,
            snapshot: Snapshot::Unsafe,
            bounds,
            patterns,
            warnings,
            panic: None,
            wasi: Wasi::new(),
        }
    }

    /// Performs an effect and journals it, or answers from the recording. `call` is what the
    /// journal keeps of the arguments, and what a replay compares.
    pub(super) fn effect<T: Serialize + DeserializeOwned>(
        &mut self,
        kind: &'static str,
        call: impl Serialize,
        perform: impl FnOnce(&mut Live) -> Result<T, Failure>,
    ) -> wasmtime::Result<T> {
        self.bounds.deadline.check()?;
        match &mut self.world {
            World::Replay(cursor) => Ok(cursor.effect(kind, &call)?),
            World::Live(live) => {
                let result = perform(live)?;
                live.journal.record(
                    kind,
                    &Effect {
                        call,
                        result: &result,
                    },
                )?;
                Ok(result)
            }
        }
    }

    pub(super) fn event(&mut self, kind: &str, depth: u32, payload: &str) -> Result<(), Failure> {
        self.bounds.deadline.check()?;
        // One JSON value on one line, of a known kind: the engine cannot forge the shell's lines.
        let payload = serde_json::from_str::<&RawValue>(payload)
            .ok()
            .filter(|value| !value.get().contains(['\n', '\r']));
        let Some(payload) =
            payload.filter(|_| SHARED_KINDS.contains(&kind) || OWN_KINDS.contains(&kind))
        else {
            return Err(Failure::new(
                ErrorCode::Internal,
                "the engine sent a malformed event",
            ));
        };
        match &mut self.world {
            World::Replay(cursor) => cursor.event(kind, depth, payload),
            World::Live(live) => {
                if kind == LlmRequest::KIND {
                    self.bounds
                        .limits
                        .admit_step(live.journal.tally().model_calls)?;
                    self.bounds
                        .limits
                        .admit_spending(live.journal.tally().tokens)?;
                }
                live.journal.append(kind, depth, payload.get())
            }
        }
    }
}
