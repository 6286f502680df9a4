//! The nested Cargo, which builds components.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use wasmtime::{Result, ensure, format_err};

const WASI: &str = "wasm32-wasip2";

pub struct WasiBuild {
    profile: &'static str,
    target_dir: PathBuf,
}

impl WasiBuild {
    pub fn new(profile: &'static str) -> Result<Self> {
        // Beside `debug` and `release`, so that a build and a clippy run share the work.
        let target_dir = Path::new(&env::var("OUT_DIR")?)
            .ancestors()
            .nth(4)
            .ok_or_else(|| format_err!("OUT_DIR is too shallow"))?
            .join("wasm");
        Ok(Self {
            profile,
            target_dir,
        })
    }

    /// Gives the folder that holds the results.
    pub fn run(&self, selection: &[&str]) -> Result<PathBuf> {
        let output = Command::new(env::var("CARGO")?)
            .args(["build", "--locked", "--target", WASI])
            .args(["--profile", self.profile])
            .args(selection)
            .arg("--target-dir")
            .arg(&self.target_dir)
            // A short run then never grows its memory. This also displaces the native build's flags.
            .env(
                "CARGO_ENCODED_RUSTFLAGS",
                "-Clink-arg=--initial-heap=262144",
            )
            // These are meant for the native build.
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env_remove("CARGO_BUILD_BUILD_DIR")
            .output()?;
        ensure!(
            output.status.success(),
            "the WASI build failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(self.target_dir.join(WASI).join(self.profile))
    }
}

pub fn require_target() -> Result<()> {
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
