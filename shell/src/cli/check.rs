//! `nexus eval check`: what a config would do, without doing it.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::deadline::Deadline;
use crate::run;
use crate::sandbox::Policy;
use crate::stderr::{Warnings, one_line};
use crate::wasm::wit::grants::Grant;
use crate::wasm::wit::session::Need;
use crate::wire::ConfigSource;

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(path: &str, policy: Policy) -> Result<bool> {
    let deadline = Deadline::after(TIMEOUT);
    let survey = (ConfigSource::Path(path.to_owned()).load(&deadline))
        .and_then(|config| run::review(&config, &Arc::new(policy), deadline, Warnings::new(None)).0)
        .map_err(|failure| {
            anyhow!(
                failure
                    .message
                    .lines()
                    .map(one_line)
                    .collect::<Vec<_>>()
                    .join("\n")
            )
        })?;

    let needs: Vec<_> = survey
        .needs
        .iter()
        .map(|Need { key, grant }| format!("{}  # {key}", flag(grant)))
        .collect();
    let mut out = std::io::stdout().lock();
    for (heading, items) in [
        ("Plugins", &survey.plugins),
        ("Models", &survey.models),
        ("Tools", &survey.tools),
        ("Grants needed", &needs),
    ] {
        writeln!(
            out,
            "{heading}:{}",
            if items.is_empty() { " none" } else { "" }
        )?;
        items
            .iter()
            .try_for_each(|item| writeln!(out, "  {}", one_line(item)))?;
    }
    if survey
        .needs
        .iter()
        .any(|need| matches!(need.grant, Grant::Read(_)))
    {
        writeln!(
            out,
            "Paths that are not granted were not opened. Check again with their grants to validate what they hold."
        )?;
    }
    Ok(true)
}

/// Safe to paste into a shell, whatever the config put in it.
fn flag(grant: &Grant) -> String {
    let (flag, value) = match grant {
        Grant::Read(path) => ("--allow-read", path),
        Grant::Write(path) => ("--allow-write", path),
        Grant::Net(host) => ("--allow-net", host),
        Grant::KeyEnv(name) => ("--allow-key-env", name),
    };
    if value
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "/._-:".contains(letter))
    {
        format!("{flag} {value}")
    } else {
        format!("{flag} '{}'", value.replace('\'', r"'\''"))
    }
}
