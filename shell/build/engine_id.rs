//! Names the engine by its sources, so that the name is the same for every profile and host.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use wasmtime::Result;

const FOLDERS: [&str; 2] = ["engine-wasm", "wit"];
const EXTENSIONS: [&str; 4] = [".rs", ".toml", ".tsv", ".wit"];

/// The package's version, `+`, and 16 hex digits.
pub fn of(repository: &Path) -> Result<String> {
    let mut sources = vec!["Cargo.lock".to_owned()];
    for folder in FOLDERS {
        collect(repository, folder, &mut sources)?;
    }
    sources.sort();

    let mut hash = Sha256::new();
    for source in sources {
        let content = fs::read(repository.join(&source))?;
        hash.update(format!("{source}\0{}\0", content.len()));
        hash.update(content);
    }
    let digits = u64::from_be_bytes(hash.finalize()[..8].try_into()?);
    Ok(format!("{}+{digits:016x}", env!("CARGO_PKG_VERSION")))
}

fn collect(repository: &Path, folder: &str, sources: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(repository.join(folder))? {
        let entry = entry?;
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            collect(repository, &path, sources)?;
        } else if EXTENSIONS.iter().any(|ending| path.ends_with(ending)) {
            sources.push(path);
        }
    }
    Ok(())
}
