//! The state behind the engine's imports. Every effect and event goes to one of two worlds.

use std::time::Duration;

use nexus_base::Failure;
use nexus_contract::events::Place;
use nexus_record::effects::waiting::PendingId;

use super::limits::EngineLimits;
use super::patterns::Patterns;
use super::wasi::{HasWasi, Wasi};
use crate::live::{LiveHost, Perform};
use crate::replay_host::ReplayHost;
use crate::reporter::Reporter;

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
    Live(Box<LiveHost>),
    /// Holds no capability, so a replay has nothing to go live with.
    Replay(Box<ReplayHost>),
}

impl World {
    pub fn perform<E: Perform>(&mut self, effect: E) -> Result<E::Output, Failure> {
        match self {
            Self::Live(live) => live.perform(effect),
            Self::Replay(replay) => replay.perform(&effect),
        }
    }

    pub fn release(&mut self, id: PendingId) {
        match self {
            Self::Live(live) => live.release(id),
            Self::Replay(_) => {}
        }
    }

    pub fn emit(&mut self, place: Place, kind: &str, payload: String) -> Result<Duration, Failure> {
        match self {
            Self::Live(live) => live.emit(place, kind, payload),
            Self::Replay(replay) => replay.emit(place, replay.reporter.check_event(kind, payload)?),
        }
    }

    pub fn reporter(&mut self) -> &mut Reporter {
        match self {
            Self::Live(live) => live.reporter(),
            Self::Replay(replay) => &mut replay.reporter,
        }
    }
}

/// What a caller lends to the engine as its world, and gets back afterwards.
pub trait Lent {
    fn into_world(self) -> World;
    fn from_world(world: World) -> Self;
}

macro_rules! lent {
    ($($host:ty => $variant:ident),*) => {$(
        impl Lent for $host {
            fn into_world(self) -> World {
                World::$variant(Box::new(self))
            }

            fn from_world(world: World) -> Self {
                let World::$variant(host) = world else { unreachable!("a host keeps its world") };
                *host
            }
        }
    )*};
}

lent!(LiveHost => Live, ReplayHost => Replay);
