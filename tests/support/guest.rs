//! Puts a hostile guest in the engine's place. No binary can load another engine, so a copy of the
//! one under test has its embedded engine overwritten.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::lab::{Lab, binary};

const PAGE: usize = 4096;
/// How precompiled code starts: a 64-bit ELF header with wasmtime's own ABI number.
const CODE_START: &[u8] = b"\x7fELF\x02\x01\x01\xc8";
/// The build script puts this on the page after the engine.
const ENGINE_END: &[u8] = b"end of nexus_engine";

/// The pages of the binary that hold the engine.
static ENGINE: LazyLock<std::ops::Range<usize>> = LazyLock::new(|| {
    let (mut file, mut page) = (File::open(binary()).unwrap(), [0; PAGE]);
    let mut pages = 0..0;
    loop {
        file.read_exact(&mut page)
            .expect("the binary has no engine");
        if page.starts_with(ENGINE_END) {
            return pages;
        }
        if page.starts_with(CODE_START) {
            pages.start = pages.end;
        }
        pages.end += 1;
    }
});

impl Lab {
    /// `name` is one of `tests/guests/examples`.
    pub fn with_guest(self, name: &str) -> Self {
        let (code, copy) = (build(name), self.path("../nexus"));
        assert!(fs::metadata(&code).unwrap().len() <= (ENGINE.len() * PAGE) as u64);
        // Other processes do the writing. A file that we held open could leak into another test's
        // fork, and running it would then fail with ETXTBSY.
        output_of(Command::new("cp").arg(binary()).arg(&copy));
        output_of(Command::new("dd").args([
            format!("if={}", code.display()),
            format!("of={}", copy.display()),
            format!("bs={PAGE}"),
            format!("seek={}", ENGINE.start),
            "conv=notrunc".to_owned(),
        ]));
        if cfg!(target_os = "macos") {
            output_of(Command::new("codesign").args(["-f", "-s", "-"]).arg(&copy));
        }
        self.with_binary(copy)
    }
}

fn build(guest: &str) -> PathBuf {
    output_of(
        Command::new(env!("NEXUS_BUILD_SCRIPT"))
            .arg(guest)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .env("CARGO", env!("CARGO"))
            .env("OUT_DIR", env!("OUT_DIR"))
            .env("TARGET", env!("NEXUS_BUILD_TARGET")),
    )
    .into()
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}
