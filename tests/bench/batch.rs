//! How many requests a batch answers in a second.

use serde_json::json;

use crate::agent::{Agent, call};
use crate::lab::Lab;
use crate::timing::medians;
use crate::{answered, at_least, at_most, batch_of, inspect, one_answer};

const REQUESTS: usize = 5000;
/// Two jobs must pay in each of this many runs, and not only in the usual one.
const RUNS: usize = 5;

fn rate(ms: f64) -> f64 {
    REQUESTS as f64 / ms * 1e3
}

pub fn rates() {
    let lab = Lab::new();
    let note = json!({ "path": "note.txt", "content": "oolong\nsencha\n".repeat(20) });
    let writer = Agent::react().files().calling([
        call("write_file", note),
        call("read_file", json!({ "path": "note.txt" })),
    ]);
    let plain = |jobs| batch_of(&lab, &one_answer(), REQUESTS, jobs);
    let files = |jobs| batch_of(&lab, &writer, REQUESTS, jobs);
    let process = inspect(&lab, "one", &[], &one_answer());

    let [process] = medians(300, [process]);
    let [one, with_files] = medians(7, [plain(1), files(1)]);
    assert_eq!(answered(&lab), REQUESTS);
    let ratio = rate(one) * process / 1e3;
    let measured = format!(
        "{:.0} a second, {ratio:.1} times a process per request",
        rate(one)
    );
    at_least("Batch, one job", &measured, ratio, 10.0);
    at_most(
        "Batch of three-step requests that write a file and read it",
        with_files,
        ("plain answers", one),
        3.0,
    );

    for (name, work) in [
        ("plain answers", &plain as &dyn Fn(_) -> _),
        ("file requests", &files),
    ] {
        let mut runs = [(); RUNS].map(|()| medians(7, [work(1), work(2)]));
        runs.sort_by(|[a, b], [c, d]| (a / b).total_cmp(&(c / d)));
        let [lowest, highest] = [0, RUNS - 1].map(|run| runs[run][0] / runs[run][1]);
        let measured = format!(
            "{:.0} a second, {lowest:.2} to {highest:.2} times one job",
            rate(runs[RUNS / 2][1])
        );
        at_least(
            &format!("Batch of {name}, two jobs"),
            &measured,
            lowest,
            1.6,
        );
    }
}
