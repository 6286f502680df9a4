//! `nexus eval export`: recordings as trajectories in ATIF.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nexus_base::{output, paths};
use nexus_contract::json;
use nexus_record::journal::Journal;
use nexus_record::trajectory;

use crate::recordings::Stored;

/// Prints one line for each run.
pub fn export(recording: &Path) -> Result<()> {
    let (path, mut has_run) = (paths::expand_home(recording), false);
    for stored in Stored::all_at(&path)? {
        for run in stored.runs()? {
            let Journal { header, lines } = &*run.journal;
            let trajectory = trajectory::of(&header.session_id, header.runner(), lines);
            let trajectory = trajectory
                .with_context(|| format!("the journal of {} is empty", stored.path().display()))?;
            let line = json::escape_line_breaks(trajectory.get()).into_owned() + "\n";
            output::stdout(line.as_bytes())?;
            has_run = true;
        }
    }
    ensure!(
        has_run,
        "there is no recording of an agent in {}; make one with --record",
        path.display()
    );
    Ok(())
}
