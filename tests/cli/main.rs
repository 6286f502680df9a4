//! Tests of the real binary, on real files and loopback servers.

#![allow(clippy::unwrap_used)]

#[path = "../support/agent.rs"]
mod agent;
#[path = "../support/guest.rs"]
mod guest;
#[path = "../support/lab.rs"]
mod lab;
#[path = "../support/server.rs"]
mod server;

mod agents;
mod assertions;
mod batch;
mod cases;
#[cfg(target_os = "linux")]
mod commands;
mod config;
#[cfg(target_os = "linux")]
mod confinement;
mod docs;
mod faults;
mod files;
mod gates;
mod grants;
#[cfg(target_os = "linux")]
mod host_faults;
mod hostile;
mod keys;
mod layers;
mod limits;
mod overlap;
mod properties;
mod protocol;
mod providers;
mod python;
mod react;
mod released;
mod replay;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(target_os = "linux")]
mod signals;
mod upgrades;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::agent::*;
    pub use crate::lab::*;
    pub use crate::server::*;
}
