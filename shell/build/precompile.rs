//! Compiles a component to machine code, unless an earlier build or check already has.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use wasmtime::{Engine, Result};

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";
/// How the names of the compiler's packages start.
const COMPILER: [&str; 3] = ["cranelift", "regalloc", "wasmtime"];

/// Gives the path of the code, which is kept beside the component's file.
pub fn precompile(component: &Path) -> Result<PathBuf> {
    let wasm = fs::read(component)?;
    let mut config = crate::config::config();
    // Naming the target keeps the build host's CPU features out of the code.
    config.target(&env::var("TARGET")?)?;
    let compiler = Engine::new(&config)?;

    let mut key = DefaultHasher::new();
    // Any compiled code records the settings that made it.
    compiler
        .precompile_component(EMPTY_COMPONENT)?
        .hash(&mut key);
    // It records only the major version, and a patch release may fix the compiler.
    for package in fs::read_to_string("../Cargo.lock")?.split("[[package]]\nname = \"") {
        if COMPILER.iter().any(|name| package.starts_with(name)) {
            package.hash(&mut key);
        }
    }
    wasm.hash(&mut key);
    let cache = component.with_extension("precompiled");
    let code = cache.join(format!("{:016x}.cwasm", key.finish()));
    if code.exists() {
        return Ok(code);
    }

    fs::create_dir_all(&cache)?;
    // Tests may compile one guest at the same time, and none may see half a file.
    let partial = cache.join(format!("{}.partial", process::id()));
    fs::write(&partial, compiler.precompile_component(&wasm)?)?;
    fs::rename(&partial, &code)?;
    for entry in fs::read_dir(&cache)? {
        let path = entry?.path();
        if path != code && path.extension() == code.extension() {
            // Another test may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(code)
}
