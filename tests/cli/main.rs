//! Tests of the real binary, on real files and loopback servers.

#![allow(clippy::unwrap_used)]

#[path = "../support/agent.rs"]
mod agent;
#[path = "../support/cache.rs"]
mod cache;
#[path = "../support/cloud.rs"]
mod cloud;
#[path = "../support/exchange.rs"]
mod exchange;
#[path = "../support/guest.rs"]
mod guest;
#[cfg(target_os = "linux")]
#[path = "../support/image.rs"]
mod image;
#[path = "../support/lab.rs"]
mod lab;
#[cfg(target_os = "linux")]
#[path = "../support/machine.rs"]
mod machine;
#[cfg(target_os = "linux")]
#[path = "../support/program.rs"]
mod program;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/session.rs"]
mod session;
#[cfg(target_os = "linux")]
#[path = "../support/task.rs"]
mod task;
#[path = "../support/tiers.rs"]
mod tiers;
#[path = "../support/wire.rs"]
mod wire;
#[path = "../support/worker.rs"]
mod worker;

mod agents;
#[cfg(target_os = "linux")]
mod archives;
mod assertions;
#[cfg(target_os = "linux")]
mod audit;
mod baseline;
mod batch;
mod batch_resuming;
#[cfg(target_os = "linux")]
mod cache_upkeep;
mod caching;
mod cases;
mod causes;
#[cfg(target_os = "linux")]
mod changes;
mod clouds;
#[cfg(target_os = "linux")]
mod commands;
mod compare;
#[cfg(target_os = "linux")]
mod compose;
#[cfg(target_os = "linux")]
mod compose_files;
#[cfg(target_os = "linux")]
mod concealment;
mod config;
#[cfg(target_os = "linux")]
mod confinement;
mod credentials;
mod datasets;
mod defaults;
mod delegates;
#[cfg(target_os = "linux")]
mod disk;
mod docs;
mod editing;
#[cfg(target_os = "linux")]
mod environment;
mod epochs;
mod faults;
mod files;
mod gates;
#[cfg(target_os = "linux")]
mod gateway;
#[cfg(target_os = "linux")]
mod gateway_faults;
#[cfg(target_os = "linux")]
mod gateway_limits;
mod grants;
#[cfg(target_os = "linux")]
mod hidden_tests;
#[cfg(target_os = "linux")]
mod host_faults;
mod hostile;
mod ignored_files;
#[cfg(target_os = "linux")]
mod image_cache;
#[cfg(target_os = "linux")]
mod images;
mod init;
mod invalid_checks;
#[cfg(target_os = "linux")]
mod isolation;
mod judge;
mod keys;
mod layers;
#[cfg(target_os = "linux")]
mod like_docker;
mod limits;
mod logging;
#[cfg(target_os = "linux")]
mod mcp;
#[cfg(target_os = "linux")]
mod mcp_http;
mod mcp_oddities;
mod media;
mod memory;
mod messages;
mod model_proxies;
mod models;
#[cfg(target_os = "linux")]
mod network;
mod notes;
mod overflows;
mod overlap;
#[cfg(target_os = "linux")]
mod prepare;
mod prices;
#[cfg(target_os = "linux")]
mod program_descriptions;
#[cfg(target_os = "linux")]
mod programs;
mod properties;
mod protocol;
mod providers;
#[cfg(target_os = "linux")]
mod proxy;
#[cfg(target_os = "linux")]
mod pulls;
mod python;
#[cfg(target_os = "linux")]
mod quotas;
mod react;
mod recording;
mod refusals;
#[cfg(target_os = "linux")]
mod regrading;
mod released_format_1;
mod released_format_2;
mod released_format_3;
mod replay;
mod replies;
#[cfg(target_os = "linux")]
mod request_places;
mod results;
mod role_order;
mod routing;
mod schema_2;
mod searching;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod seccomp_i386;
#[cfg(target_os = "linux")]
mod selection;
mod sessions;
#[cfg(target_os = "linux")]
mod shell;
#[cfg(target_os = "linux")]
mod signals;
mod skills;
mod stale;
mod streams;
mod suites;
mod summaries;
#[cfg(target_os = "linux")]
mod tampering;
#[cfg(target_os = "linux")]
mod task_machines;
#[cfg(target_os = "linux")]
mod task_network;
#[cfg(target_os = "linux")]
mod tasks;
mod templates;
mod thinking;
mod tool_schemas;
#[cfg(target_os = "linux")]
mod toolchains;
mod trajectories;
#[cfg(target_os = "linux")]
mod trial_folders;
#[cfg(target_os = "linux")]
mod trial_snapshots;
mod untrusted;
mod upgrades;
#[cfg(target_os = "linux")]
mod users;
mod variants;
#[cfg(target_os = "linux")]
mod verifier_models;
#[cfg(target_os = "linux")]
mod workspace;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::agent::*;
    pub use crate::cases::takes_a_turn;
    pub use crate::lab::*;
    pub use crate::server::*;
    pub use crate::session::*;
    pub use crate::tiers::*;
    pub use crate::wire::*;
}
