//! The `nexus` binary: the command line, and the engine that it hands to the library crates.

mod cli;
#[cfg(target_os = "linux")]
mod paging;
#[cfg(any(test, all(target_env = "musl", target_arch = "x86_64")))]
mod short_copies;

use std::process::ExitCode;

use nexus_base::log;
use nexus_container::{init, protocol};
use nexus_host::{Compiled, Components, install};

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static AGENT: &Compiled = &Compiled(*include_bytes!(concat!(
    env!("OUT_DIR"),
    "/nexus_engine.cwasm"
)));
static PATTERNS: &Compiled = &Compiled(*include_bytes!(concat!(
    env!("OUT_DIR"),
    "/nexus_patterns.cwasm"
)));

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if let [_, first, rest @ ..] = &arguments[..]
        && first == protocol::INIT_FLAG
    {
        if !rest.is_empty() {
            log::start_in_container();
        }
        return init::main();
    }
    #[cfg(target_os = "linux")]
    paging::prefer_large_pages();
    let components = Components {
        agent: AGENT,
        patterns: PATTERNS,
        engine_id: env!("NEXUS_ENGINE_ID"),
    };
    // SAFETY: the build script compiled both with the host crate's own configuration.
    unsafe { install(components) };
    cli::main(arguments)
}
