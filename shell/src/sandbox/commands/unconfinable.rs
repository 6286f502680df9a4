//! Off Linux there is nothing to confine a command with, so it fails closed.

use std::io;
use std::path::PathBuf;
use std::process::Command;

use super::spec::CommandAccess;

const CAUSE: &str = "confinement needs Linux";

pub struct Support {
    pub landlock_abi: i64,
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, String> {
    Err(CAUSE.to_owned())
}

pub fn system_paths() -> &'static [PathBuf] {
    &[]
}

pub fn apply(_: &mut Command, _: &CommandAccess) -> io::Result<()> {
    Err(io::Error::other(CAUSE))
}
