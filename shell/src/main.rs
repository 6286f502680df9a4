//! The native shell. It owns stdin and stdout, the deadline, the session folder, the keys and
//! every effect; the agent runs in a WebAssembly engine that can only ask.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod batch;
mod bundle;
mod cases;
mod cli;
mod cursor;
mod deadline;
mod effects;
mod env;
mod failure;
mod fingerprint;
mod folder;
mod git;
mod grading;
mod harbor;
mod image;
mod journal;
mod limits;
mod output;
mod paths;
mod provenance;
mod replay;
mod run;
mod sandbox;
mod scratch;
mod service;
mod shard;
mod signals;
mod stderr;
mod streams;
mod task;
mod text;
mod trajectory;
mod wasm;
mod wire;
mod workers;

use std::process::ExitCode;

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .get(1)
        .is_some_and(|first| first == sandbox::KEEPER_MODE)
    {
        sandbox::keep()
    } else {
        cli::main(arguments)
    }
}
