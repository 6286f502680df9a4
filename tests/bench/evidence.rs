//! What a trial's snapshot, the watch on its tests and a regrade cost.

use crate::lab::Lab;
use crate::timing::{Work, medians};
use crate::{at_most, row};

/// Half of them outside the working folder, where their use is watched.
const TEN_FILES: &str =
    "mkdir /opt; for it in 1 2 3 4 5; do printf %4000s > $it.py; printf %4000s > /opt/$it; done";
const RUN: [&str; 5] = [
    "eval",
    "run",
    "--cases-dir=cases",
    "--report-dir=reports",
    "--agent=agent.yaml",
];

pub fn costs() {
    let lab = Lab::new().with_ordinary_user().with_task_image();
    lab.task("tea", "", "", "cat *.py /opt/* > /dev/null");
    lab.attempt(TEN_FILES, &["--record=tapes"]).0.exits(0);
    let run = |flags: &[&str]| Work::nexus(&lab, &[&RUN, flags].concat(), "agent.yaml").quiet();
    let tests = [
        "eval",
        "shell",
        "--cases-dir=cases",
        "--with-tests",
        "--",
        "bash",
        "/tests/test.sh",
    ];
    let [recorded, watched, unwatched, regraded, tested] = medians(
        200,
        [
            run(&["--live", "--record=again"]),
            run(&["--live"]),
            run(&["--live", "--trust-change=/"]),
            run(&["--replay=tapes", "--regrade"]),
            Work::nexus(&lab, &tests, "agent.yaml").quiet(),
        ],
    );
    at_most(
        "A recorded trial that changes 10 files",
        recorded,
        ("one that is not recorded", watched),
        1.3,
    );
    at_most(
        "A watched trial with no suspect file",
        watched,
        ("one that is not watched", unwatched),
        1.15,
    );
    let more = regraded - tested;
    let measured =
        format!("{regraded:.1} ms, {more:.1} ms more than its tests alone in a new environment");
    row(
        "Regrading that trial",
        &measured,
        "at most 20 ms more",
        more <= 20.0,
    );
}
