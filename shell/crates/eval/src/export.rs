//! `nexus eval export`: recordings as trajectories in ATIF.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, output, paths};
use nexus_contract::json;
use nexus_record::bundle::JOURNAL_FOLDER;
use nexus_record::journal::Journal;
use nexus_record::trajectory;
use nexus_trial::{TRIAL_FILE, stored};

use crate::view::recordings_in;

const MAX_DEPTH: usize = 64;

/// Prints one line for each run.
pub fn export(recording: &Path) -> Result<()> {
    let path = paths::expand_home(recording);
    let mut runs = Vec::new();
    for folder in recordings_in(Folder::open(&path)?, MAX_DEPTH) {
        if folder.has(TRIAL_FILE) {
            runs.extend(stored::runs(&stored::load(&folder)?, &folder).map(|(_, run)| run));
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
