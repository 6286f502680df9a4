//! Time, waiting, and the facts about the machine that a prompt may state. These need no grant.

use std::time::Duration;

use nexus_base::{Deadline, Failure, SlowEffect, env};
use nexus_contract::duration::millis;
use nexus_record::effects::clock::{Elapsed, LookAround, StartTimer, Surroundings, TimeLeft};
use nexus_record::effects::waiting::{PendingId, Wait};

use super::capabilities::{Capabilities, Perform};

const MAX_TIMERS: usize = 256;

impl Perform for Elapsed {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<u64, Failure> {
        Ok(millis(run.deadline.elapsed()))
    }
}

impl Perform for TimeLeft {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<u64, Failure> {
        Ok(millis(run.deadline.time_left()))
    }
}

struct Timer(Deadline);

impl SlowEffect for Timer {
    fn time_left(&self) -> Duration {
        self.0.time_left()
    }

    fn advance(&mut self) -> bool {
        self.time_left().is_zero()
    }
}

impl Perform for StartTimer {
    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        run.waiting.begin(MAX_TIMERS, "timers", || {
            Ok(Timer(Deadline::after(Duration::from_millis(self.ms))))
        })
    }

    fn dry_run(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        Self { ms: 0 }.perform(run)
    }
}

impl Perform for LookAround {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<Surroundings, Failure> {
        let now = jiff::ZonedDateTime::now();
        // Go's name, which prompts written for Go Nexus expect.
        let os = std::env::consts::OS.replace("macos", "darwin");
        let arch = env::go_architecture();
        Ok(Surroundings {
            date: now.strftime("%F").to_string(),
            time: now.strftime("%T").to_string(),
            timezone: now.strftime("%Z").to_string(),
            cwd: std::env::current_dir()
                .unwrap_or_default()
                .display()
                .to_string(),
            session_dir: run.folder.display().to_string(),
            os: format!("{os}/{arch}"),
            utc: format!("{:.0}", now.timestamp()),
        })
    }
}

impl Perform for Wait {
    const CHANGES_NOTHING: bool = true;

    fn perform(&mut self, run: &mut Capabilities) -> Result<PendingId, Failure> {
        // So the file is current whenever there is time to look at it.
        run.journal.flush()?;
        self.among.sort_unstable();
        self.among.dedup();
        run.waiting.wait(&self.among, &run.deadline)
    }
}
