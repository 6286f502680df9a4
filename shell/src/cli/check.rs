//! `nexus eval check`: what a config would do, without doing it.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nexus_base::{Deadline, Warnings, one_line};
use nexus_grants::Grants;
use nexus_host::run;
use nexus_trial::service;

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(path: &str, grants: Grants) -> Result<bool> {
    let deadline = Deadline::after(TIMEOUT);
    let report = service::read_config(path, &deadline)
        .and_then(|config| {
            run::review(&config, Arc::new(grants), deadline, Warnings::new(None)).report
        })
        .map_err(|failure| anyhow!(failure.message))?;

    let needs: Vec<_> = report
        .needs
        .iter()
        .map(|need| format!("{}  # {}", need.grant.flag, need.key))
        .collect();
    let mut out = std::io::stdout().lock();
    for (heading, items) in [
        ("Plugins", &report.plugins),
        ("Models", &report.models),
        ("Tools", &report.tools),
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
    if report.needs.iter().any(|need| need.is_to_read()) {
        writeln!(
            out,
            "Paths that are not granted were not opened. Check again with their grants to validate what they hold."
        )?;
    }
    Ok(true)
}
