//! Runs the engine in wasmtime, and answers its effects: for real, or from a recording. The
//! engine is not trusted.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod connections;
mod finished;
mod harness;
mod live;
mod mcp;
pub mod replay;
mod replay_host;
mod reporter;
mod rules;
pub mod run;
mod settings;
mod wasm;

pub use self::connections::note_connections;
pub use self::finished::FinishedRun;
pub use self::harness::Harness;
pub use self::replay::{Replayed, unreadable};
pub use self::settings::{PlaceError, Settings, multiplied, workdir};
pub use self::wasm::{Compiled, Components, Patterns, engine_id, install, pool_for};
