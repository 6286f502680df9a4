//! `nexus eval export`: recordings as trajectories in ATIF.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nexus_contract::json;

use super::task_trial::Tape;
use super::view::recordings_in;
use crate::bundle::JOURNAL_FOLDER;
use crate::folder::Folder;
use crate::journal::Journal;
use crate::{output, paths, trajectory};

const MAX_DEPTH: usize = 64;

#[derive(Args)]
pub struct ExportOptions {
    /// A recording, a case, a kept session, or a folder of such
    #[arg(value_name = "DIR")]
    recording: PathBuf,
}

/// Prints one line for each run.
pub fn export(options: &ExportOptions) -> Result<()> {
    let path = paths::expand_home(&options.recording);
    let mut runs = Vec::new();
    for folder in recordings_in(Folder::open(&path)?, MAX_DEPTH) {
        if folder.has(Tape::FILE) {
            runs.extend(Tape::load(&folder)?.runs(&folder).map(|(_, run)| run));
        } else {
            runs.push(folder);
        }
    }
    ensure!(
        !runs.is_empty(),
        "there is no recording of an agent in {}; make one with --record",
        path.display()
    );
    for run in runs {
        let Journal { header, lines } = Journal::load(&run.join(JOURNAL_FOLDER))?;
        let engine = match &header.nexus {
            Some(run_header) if run_header.engine.is_empty() => "unknown",
            Some(run_header) => &run_header.engine,
            None => "Go Nexus",
        };
        let trajectory = trajectory::of(&header.session_id, engine, &lines);
        let trajectory = trajectory
            .with_context(|| format!("the journal of {} is empty", run.path().display()))?;
        output::stdout(
            (json::escape_line_breaks(trajectory.get()).into_owned() + "\n").as_bytes(),
        )?;
    }
    Ok(())
}
