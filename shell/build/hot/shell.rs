//! Has the linker put the native hot functions first.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use wasmtime::Result;

const HOT_FUNCTIONS: &str = include_str!("shell.txt");
/// The loader then reads a few kilobytes of relocations, and not half a megabyte.
const PACK_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";

/// The arguments for the linker that this machine's toolchain is seen to take.
pub fn link_arguments(out: &Path) -> Result<Vec<String>> {
    let mut script = "SECTIONS { .text.startup : {\n".to_owned();
    for pattern in HOT_FUNCTIONS.lines() {
        writeln!(script, "*(.text.{pattern} .text.unlikely.{pattern})")?;
    }
    let script_path = out.join("hot_functions.ld");
    fs::write(&script_path, script + "} } INSERT BEFORE .text;\n")?;

    let mut arguments = Vec::new();
    for argument in [
        format!("-T{}", script_path.display()),
        PACK_RELOCATIONS.to_owned(),
    ] {
        if works(&argument, out)? {
            arguments.push(argument);
        }
    }
    Ok(arguments)
}

/// Links and runs an empty program: gold and mold refuse the script, and a C library from before
/// 2022 crashes on packed relocations. A cross build fails this too, and is merely slower.
fn works(argument: &str, out: &Path) -> Result<bool> {
    let (source, program) = (out.join("probe.rs"), out.join("probe"));
    fs::write(&source, "fn main() {}")?;
    let mut link = Command::new(env::var("RUSTC")?);
    link.args(["--target", &env::var("TARGET")?, "-o"])
        .args([&program, &source])
        .args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(format!("-Clink-arg={argument}"));
    Ok([link, Command::new(program)].iter_mut().all(|command| {
        let status = command.stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    }))
}
