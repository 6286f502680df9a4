//! Builds the engine for WASI and precompiles it, so that the binary starts at once and carries
//! no compiler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use wasmtime::{Engine, Result, ensure, format_err};

#[path = "src/wasm/config.rs"]
mod config;

const WASI: &str = "wasm32-wasip2";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(test_guests)");
    for input in [
        "../engine-wasm",
        "../wit",
        "../tests/guests",
        "../Cargo.toml",
        "../Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    if let Err(error) = build() {
        println!("cargo::error={}", format!("{error:#}").replace('\n', " "));
    }
}

fn build() -> Result<()> {
    require_target()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Beside `debug` and `release`, so that a build and a clippy run share the work.
    let target_dir = out
        .ancestors()
        .nth(4)
        .ok_or_else(|| format_err!("OUT_DIR is too shallow"))?
        .join("wasm");
    let debug = env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some();
    let profile = if debug { "engine-dev" } else { "engine" };
    let built = target_dir.join(WASI).join(profile);

    let mut config = config::config();
    // Naming the target keeps this machine's CPU features out of the code.
    config.target(&env::var("TARGET")?)?;
    let engine = Engine::new(&config)?;
    let precompile = |wasm: &Path, name: &str| -> Result<()> {
        Ok(fs::write(
            out.join(name).with_extension("cwasm"),
            engine.precompile_component(&fs::read(wasm)?)?,
        )?)
    };

    cargo(
        &["--package=nexus-engine", "--package=nexus-patterns"],
        profile,
        &target_dir,
    )?;
    for name in ["nexus_engine", "nexus_patterns"] {
        precompile(&built.join(name).with_extension("wasm"), name)?;
    }

    if debug {
        println!("cargo::rustc-cfg=test_guests");
        cargo(
            &["--package=nexus-test-guests", "--examples"],
            profile,
            &target_dir,
        )?;
        for source in fs::read_dir("../tests/guests/examples")? {
            let name = source?.file_name().to_string_lossy().replace(".rs", "");
            precompile(
                &built.join("examples").join(&name).with_extension("wasm"),
                &name,
            )?;
        }
    }
    Ok(())
}

fn require_target() -> Result<()> {
    let printed = Command::new(env::var("RUSTC")?)
        .args(["--print=target-libdir", "--target", WASI])
        .output()?;
    let installed = Path::new(String::from_utf8(printed.stdout)?.trim()).is_dir();
    ensure!(
        installed,
        "the engine needs the WASI target; run: rustup target add {WASI}"
    );
    Ok(())
}

fn cargo(selection: &[&str], profile: &str, target_dir: &Path) -> Result<()> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .args(["build", "--locked", "--target", WASI, "--profile", profile])
        .args(selection);
    cargo.arg("--target-dir").arg(target_dir);
    // A short run then never grows its memory. This also displaces the native build's flags.
    cargo.env(
        "CARGO_ENCODED_RUSTFLAGS",
        "-Clink-arg=--initial-heap=262144",
    );
    // These are meant for the native build.
    cargo
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR");
    let output = cargo.output()?;
    for line in String::from_utf8_lossy(&output.stderr)
        .lines()
        .filter(|_| !output.status.success())
    {
        println!("cargo::warning={line}");
    }
    ensure!(output.status.success(), "the WASI build failed");
    Ok(())
}
