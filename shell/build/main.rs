//! Builds the engine for WASI and precompiles it, so that the binary starts at once and carries
//! no compiler.
//!
//! The tests run this program too, with the name of a hostile guest. That lends them the compiler,
//! and spares every other build the guests.

use std::path::{Path, PathBuf};
use std::{env, fs};

use wasmtime::{Result, format_err};

use self::precompile::precompile;
use self::wasi_build::WasiBuild;

#[path = "../crates/host/src/wasm/config.rs"]
mod config;
mod engine_id;

mod precompile;
mod test_needs;
mod wasi_build;

/// The smallest page size of any platform we run on.
const PAGE: usize = 4096;

fn main() -> Result<()> {
    if let Some(guest) = env::args().nth(1) {
        print!("{}", build_guest(&guest)?.display());
        return Ok(());
    }
    for input in ["../engine-wasm", "../wit", "../Cargo.toml", "../Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    test_needs::declare();
    if env::var("TARGET")? == "x86_64-unknown-linux-musl" {
        // For `src/short_copies.rs`.
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=memcpy,--wrap=memmove");
    }
    if let Err(error) = build_components() {
        for line in format!("{error:#}").lines() {
            println!("cargo::error={line}");
        }
    }
    Ok(())
}

fn build_components() -> Result<()> {
    let debug = env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some();
    let build = WasiBuild::new(match env::var("OPT_LEVEL")?.as_str() {
        _ if debug => "engine-dev",
        "2" | "3" => "engine-dist",
        _ => "engine",
    })?;
    wasi_build::require_target()?;
    let built = build.run(&["--package=nexus-engine", "--package=nexus-patterns"])?;

    let out = PathBuf::from(env::var("OUT_DIR")?);
    for name in ["nexus_engine", "nexus_patterns"] {
        let component = built.join(name).with_extension("wasm");
        let mut code = fs::read(precompile(&component)?)?;
        // wasmtime ignores what follows the code. The tests find the engine in a binary by this.
        code.resize(code.len().next_multiple_of(PAGE), 0);
        code.extend(format!("end of {name}").bytes());
        fs::write(out.join(name).with_extension("cwasm"), code)?;
    }

    let repository = Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .ok_or_else(|| format_err!("the package is not in a workspace"))?;
    export("NEXUS_ENGINE_ID", engine_id::of(repository)?);
    export("NEXUS_BUILD_SCRIPT", env::current_exe()?.display());
    export("NEXUS_BUILD_TARGET", env::var("TARGET")?);
    Ok(())
}

/// Gives the path of the guest's precompiled code.
fn build_guest(name: &str) -> Result<PathBuf> {
    let selection = ["--package=nexus-test-guests", "--example", name];
    let built = WasiBuild::new("engine-dev")?.run(&selection)?;
    let component = built.join("examples").join(name).with_extension("wasm");
    precompile(&component)
}

fn export(name: &str, value: impl std::fmt::Display) {
    println!("cargo::rustc-env={name}={value}");
}
