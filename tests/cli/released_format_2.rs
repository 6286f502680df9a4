//! What users stored with format 2 still opens. The fixtures must never be written again.

use crate::prelude::*;

fn released() -> Lab {
    let lab = Lab::new();
    lab.import("tests/fixtures/format-2/.", "");
    lab
}

/// The only run in a folder of reports.
pub fn stored(lab: &Lab, reports: &str) -> Value {
    serde_json::from_str(&lab.read(lab.list(reports).remove(0).join("report.json"))).unwrap()
}

pub fn grades(report: &Value) -> Value {
    let trials = report["cases"].as_array().unwrap().iter();
    trials
        .map(|it| {
            json!([
                it["case_id"],
                it["epoch"],
                it["status"],
                it["rewards"],
                it["input_tokens"]
            ])
        })
        .collect()
}

#[test]
fn a_batch_replays_to_the_same_bytes_repeats_and_all() {
    let lab = released();
    let (replayed, printed) = (
        lab.nexus(&["eval", "batch", "requests.jsonl", "--replay=recordings"]),
        lab.read("responses.jsonl"),
    );
    // Line by line first, so that a failure shows one recording.
    for (now, then) in replayed.stdout.lines().zip(printed.lines()) {
        assert_eq!(now, then);
    }
    assert!(replayed.stdout == printed, "{replayed}");

    // An answer from the journal alone would hide a fault in the reader.
    assert!(
        !replayed.stderr.contains("read from the journal"),
        "{replayed}"
    );
}

#[test]
fn each_bundle_replays_without_its_request() {
    let lab = released();
    let printed = lab.read("responses.jsonl");
    for bundle in lab.list("recordings") {
        let replayed = lab.nexus(&["eval", "replay", bundle.to_str().unwrap()]);
        assert!(
            printed
                .lines()
                .any(|line| line == replayed.stdout.trim_end()),
            "{replayed}"
        );
    }
}

#[test]
fn a_session_replays_to_the_same_lines() {
    let lab = released();
    let ran = lab.finish(lab.spawn(
        &["eval", "session", "--replay=session/recordings"],
        lab.read("session/harness.jsonl"),
    ));
    assert_eq!(
        ran.exits(0).is_quiet().stdout,
        lab.read("session/nexus.jsonl")
    );
}

#[test]
fn cases_and_their_tapes_grade_as_their_report_says_until_a_file_changes() {
    let lab = released();
    let (ran, report) = lab.grade(&["--workspace=shelf", "--replay=case-tapes"]);
    assert_eq!(
        grades(&report),
        grades(&stored(&lab, "case-reports")),
        "{ran}"
    );
    lab.nexus(&[
        "eval",
        "baseline",
        "--against=case-reports",
        "--report=reports",
        "--fail-on-score-drop=0.01",
    ])
    .exits(0);

    let own = || lab.grade(&["--workspace=shelf"]).0.stdout;
    assert_has(
        own(),
        &["FAIL judged-badly", "So I find.", "4 passed, 1 failed"],
    );
    lab.write("skills/jars/new", "")
        .write("prompts/agent.md", "Other.");
    assert_has(own(), &["prompts/agent.md has changed", "3 passed"]);
    // That format does not say where its workspace was.
    assert_has(&lab.grade(&[]).0.stdout, &["FAIL mcp", "pass --workspace"]);
}

#[test]
fn a_verdict_that_names_no_judge_stands_until_an_update_asks_one() {
    let server = Server::start([Reply::says(json!({ "pass": true }))]);
    let lab = released()
        .env("OPENAI_BASE_URL", server.url())
        .env("OPENAI_API_KEY", KEY);
    let flags = [
        "--case=judged-badly",
        "--workspace=shelf",
        "--full",
        "--config=eval.yaml",
    ];
    lab.grade(&flags).0.exits(1);
    lab.grade(&[&flags[..], &["--update"]].concat()).0.exits(0);
    lab.grade(&flags).0.exits(0);
    assert_eq!(server.received().len(), 1);
}

#[test]
fn tasks_replay_with_their_steps_and_epochs_and_serve_as_a_baseline() {
    for (agent, reports, mean) in [
        ("--agent=agent.yaml", "task-reports", (0.75 + 1.0) / 3.0),
        ("--oracle", "oracle-reports", 0.75),
    ] {
        let lab = released();
        let (ran, report) = lab.grade(&["--cases-dir=tasks", "--replay=task-tapes", agent]);
        assert_eq!(grades(&report), grades(&stored(&lab, reports)), "{ran}");
        // Tests that gave no reward count as 0 now.
        assert_eq!(report["scores"]["mean"], mean);
        let compared = lab.nexus(&[
            "eval",
            "baseline",
            &format!("--against={reports}"),
            "--report=reports",
        ]);
        assert_eq!(
            serde_json::from_str::<Value>(&compared.exits(0).stdout).unwrap()["summary"]["score_delta"],
            0.0
        );
    }
}

#[test]
fn reports_merge_and_everything_can_be_viewed() {
    let lab = released();
    let merged = lab.nexus(&["eval", "merge", "task-reports", "--report-dir=reports"]);
    assert_has(
        &merged.exits(1).stdout,
        &["3 passed, 1 failed, 6 errors", "(4 of 10 left out)"],
    );
    for (folder, shown) in [
        ("task-reports", "two-steps"),
        ("task-tapes", "two-steps"),
        ("case-tapes", "So I find."),
        ("kept-session", "Three jars."),
    ] {
        assert_has(
            &lab.nexus(&["eval", "view", folder]).exits(0).stdout,
            &[shown],
        );
    }
}

#[test]
fn a_kept_session_is_promoted() {
    let lab = released();
    lab.promote("kept-session", "jars").exits(0);
    lab.grade(&["--case=jars"]).0.exits(0);
    lab.nexus(&["eval", "replay", "cases/jars"])
        .answers("Three jars.");
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_run_resumes() {
    let lab = released();
    let ledger = lab
        .list("unfinished-run/reports")
        .remove(0)
        .join("trials.jsonl");
    lab.edit(&ledger, |text| {
        text.replace("/tmp/pantry/", lab.path("").to_str().unwrap())
    });
    let finished = parsed_lines(&lab.read(ledger));
    let (ran, report) = lab.grade(&[
        "--cases-dir=unfinished-run/cases",
        "--report-dir=unfinished-run/reports",
        "--live",
        "--resume",
    ]);
    assert_has(
        &ran.warns(&["resuming"]).stdout,
        &["PASS a", "FAIL b", "PASS c"],
    );
    for (kept, line) in report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .zip(&finished[1..])
    {
        assert_eq!(kept["started_at"], line["result"]["started_at"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_batch_resumes() {
    let lab = released();
    let before = lab.read("batch/out.jsonl");
    lab.nexus(&[
        "eval",
        "batch",
        "batch/requests.jsonl",
        "--out=batch/out.jsonl",
        "--resume",
    ])
    .exits(0);
    let after = lab.read("batch/out.jsonl");
    assert!(after.starts_with(&before), "{after}");
    let answers = parsed_lines(&after)
        .into_iter()
        .map(|mut response| response["final_assistant_message"].take());
    assert_eq!(
        Value::from_iter(answers),
        json!(["Answer 0.", "Answer 1.", "Answer 2.", "Answer 3."])
    );
}
