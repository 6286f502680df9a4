//! The state behind the engine's imports. Every effect and event goes to one of two worlds.

use std::time::Duration;

use nexus_contract::events::Place;

use super::Patterns;
use super::wasi::{HasWasi, Wasi};
use crate::cursor::Cursor;
use crate::effects::waiting::PendingId;
use crate::failure::Failure;
use crate::sandbox::{EngineLimits, Perform, Reporter, Sandbox};

pub struct Host {
    pub world: World,
    pub limits: EngineLimits,
    pub patterns: Patterns,
    pub panic: Option<String>,
    wasi: Wasi,
}

impl Host {
    pub fn new(world: World, limits: EngineLimits) -> Self {
        Self {
            world,
            patterns: Patterns::new(limits.clone()),
            limits,
            panic: None,
            wasi: Wasi::new(),
        }
    }
}

impl HasWasi for Host {
    fn wasi(&mut self) -> &mut Wasi {
        &mut self.wasi
    }
}

pub enum World {
    Live(Box<Sandbox>),
    /// Holds no sandbox, so a replay has nothing to go live with.
    Replay(Box<Cursor>),
}

impl World {
    pub fn perform<E: Perform>(&mut self, effect: E) -> Result<E::Output, Failure> {
        match self {
            Self::Live(sandbox) => sandbox.perform(effect),
            Self::Replay(cursor) => cursor.perform(&effect),
        }
    }

    pub fn release(&mut self, id: PendingId) {
        match self {
            Self::Live(sandbox) => sandbox.release(id),
            Self::Replay(_) => {}
        }
    }

    pub fn emit(&mut self, place: Place, kind: &str, payload: String) -> Result<Duration, Failure> {
        match self {
            Self::Live(sandbox) => sandbox.emit(place, kind, payload),
            Self::Replay(cursor) => cursor.emit(place, cursor.reporter.check_event(kind, payload)?),
        }
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        match self {
            Self::Live(sandbox) => sandbox.reporter(),
            Self::Replay(cursor) => &mut cursor.reporter,
        }
    }
}

/// What a caller lends to the engine as its world, and gets back afterwards.
pub trait Lent {
    fn into_world(self) -> World;
    fn from_world(world: World) -> Self;
}

impl Lent for Sandbox {
    fn into_world(self) -> World {
        World::Live(Box::new(self))
    }

    fn from_world(world: World) -> Self {
        let World::Live(sandbox) = world else {
            unreachable!("a host keeps its world")
        };
        *sandbox
    }
}

impl Lent for Cursor {
    fn into_world(self) -> World {
        World::Replay(Box::new(self))
    }

    fn from_world(world: World) -> Self {
        let World::Replay(cursor) = world else {
            unreachable!("a host keeps its world")
        };
        *cursor
    }
}
