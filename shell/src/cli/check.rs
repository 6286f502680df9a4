//! `nexus eval check`: what a config would do, without doing it.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::deadline::Deadline;
use crate::sandbox::Policy;
use crate::stderr::{Warnings, one_line};
use crate::wasm::GrantKind;
use crate::{run, service};

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(path: &str, policy: Policy) -> Result<bool> {
    let deadline = Deadline::after(TIMEOUT);
    let survey = service::read_config(path, &deadline)
        .and_then(|config| {
            run::review(&config, &Arc::new(policy), deadline, Warnings::new(None)).survey
        })
        .map_err(|failure| anyhow!(failure.message))?;

    let needs: Vec<_> = survey
        .needs
        .iter()
        .map(|need| format!("{}  # {}", need.grant.flag, need.key))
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
        .any(|need| need.grant.kind == GrantKind::Read)
    {
        writeln!(
            out,
            "Paths that are not granted were not opened. Check again with their grants to validate what they hold."
        )?;
    }
    Ok(true)
}
