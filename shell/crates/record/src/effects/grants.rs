//! How the shell says no.

use serde::{Deserialize, Serialize};

/// Something that only the operator can allow.
#[derive(Serialize, Deserialize)]
pub enum Grant {
    Read(String),
    Write(String),
    Net(String),
    KeyEnv(String),
    Env(String),
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    Ungranted(Grant),
    Missing(String),
    Failed(String),
}

impl Grant {
    /// The flag that would allow it. Safe to paste into a shell, whatever the config put in it.
    pub fn flag(&self) -> String {
        let (flag, value) = match self {
            Self::Read(path) => ("--allow-read", path),
            Self::Write(path) => ("--allow-write", path),
            Self::Net(host) => ("--allow-net", host),
            Self::KeyEnv(name) => ("--allow-key-env", name),
            Self::Env(name) => ("--allow-env", name),
        };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-:".contains(letter);
        if value.chars().all(is_plain) {
            format!("{flag} {value}")
        } else {
            format!("{flag} '{}'", value.replace('\'', r"'\''"))
        }
    }
}
