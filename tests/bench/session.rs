//! A call to a harness that answers at once, beside a `read_file` step.

use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

use serde_json::{Value, json};

use crate::agent::{Agent, call};
use crate::lab::Lab;
use crate::{at_most, reading};

const STEPS: usize = 2000;
const ROUNDS: usize = 21;

/// In milliseconds, from the spawn to the exit.
fn time(lab: &Lab, request: &str, note: &Value, expected_calls: usize) -> f64 {
    let start = Instant::now();
    let mut child = lab
        .command(&["eval", "session", "--workspace=project"])
        .spawn()
        .unwrap();
    let (mut stdin, mut calls) = (child.stdin.take().unwrap(), 0);
    stdin.write_all(request.as_bytes()).unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines() {
        let line = line.unwrap();
        if line.starts_with(r#"{"type":"tool_call""#) {
            calls += 1;
            let result = format!(
                "{{\"type\":\"tool_result\",\"id\":\"call_{calls}\",\"content\":{note}}}\n"
            );
            stdin.write_all(result.as_bytes()).unwrap();
        } else if line.starts_with(r#"{"type":"answer""#) {
            stdin.write_all(b"{\"type\":\"end\"}\n").unwrap();
        }
    }
    assert!(child.wait().unwrap().success());
    assert_eq!(calls, expected_calls);
    start.elapsed().as_secs_f64() * 1e3
}

pub fn calls() {
    let (lab, note) = (Lab::new(), "oolong\nsencha\n".repeat(20));
    lab.write("project/note.txt", &note);
    let asking =
        Agent::react().files().calling(vec![
            call("ask_harness", json!({ "path": "note.txt" }));
            STEPS
        ]);
    let tools = json!({ "tools": [{ "name": "ask_harness" }] });
    let sides = [(reading(0), 0), (reading(STEPS), 0), (asking, STEPS)];
    let sides =
        sides.map(|(agent, calls)| (format!("{}\n", agent.request_with(tools.clone())), calls));
    let (mut times, note) = ([(); 3].map(|()| Vec::new()), Value::from(note));
    for _ in 0..ROUNDS {
        for ((request, calls), times) in sides.iter().zip(&mut times) {
            times.push(time(&lab, request, &note, *calls));
        }
    }
    let [idle, read, asked] = times.map(crate::timing::median);
    let per_step = |total: f64| (total - idle) / STEPS as f64;
    at_most(
        "A call to the harness",
        per_step(asked),
        ("a `read_file` step", per_step(read)),
        3.0,
    );
}
