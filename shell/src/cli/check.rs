//! `nexus eval check`: what a config or an agent program would do, without doing it.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nexus_base::{Deadline, Warnings, one_line};
use nexus_grants::Grants;
use nexus_host::run;
use nexus_program::{Program, is_bundled, is_description};
use nexus_trial::service;

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(path: &str, grants: Grants) -> Result<bool> {
    let deadline = Deadline::after(TIMEOUT);
    // A bare word that is no file may be a bundled program's name, misspelt.
    let is_name =
        is_bundled(path.as_ref()) || !path.contains(['.', '/']) && !Path::new(path).exists();
    let config = (!is_name).then(|| service::read_config(path, &deadline));
    let config = config
        .transpose()
        .map_err(|failure| anyhow!(failure.message))?;
    let Some(config) = config.filter(|text| !is_description(text)) else {
        return print(Program::load(path.as_ref())?.outline(&grants)?).map(|()| true);
    };
    let review = run::review(&config, Arc::new(grants), deadline, Warnings::new(None));
    let report = review.report.map_err(|failure| anyhow!(failure.message))?;

    let needs = report
        .needs
        .iter()
        .map(|need| format!("{}  # {}", need.grant.flag, need.key));
    print([
        ("Plugins", report.plugins),
        ("Models", report.models),
        ("Tools", report.tools),
        ("Grants needed", needs.collect()),
    ])?;
    if report.needs.iter().any(|need| need.is_to_read()) {
        writeln!(
            std::io::stdout(),
            "Paths that are not granted were not opened. Check again with their grants to validate what they hold."
        )?;
    }
    Ok(true)
}

fn print(lists: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    for (heading, items) in lists {
        writeln!(
            out,
            "{heading}:{}",
            if items.is_empty() { " none" } else { "" }
        )?;
        items
            .iter()
            .try_for_each(|item| writeln!(out, "  {}", one_line(item)))?;
    }
    Ok(())
}
