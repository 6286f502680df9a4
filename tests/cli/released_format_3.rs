//! What users stored with format 3 still opens. The fixtures must never be written again.

use crate::prelude::*;
use crate::released_format_2::{grades, stored};

const PROMPTS: &str = "--allow-read=prompts";
const EPOCHS: [&str; 3] = ["--replay=case-tapes", "--exclude=*shelf*", PROMPTS];

fn released() -> Lab {
    with_fixtures(Lab::new())
}

fn with_fixtures(lab: Lab) -> Lab {
    lab.import("tests/fixtures/format-3/.", "");
    lab
}

#[test]
fn a_batch_and_a_session_replay_to_the_same_bytes() {
    let lab = released();
    let replayed = lab.nexus(&["eval", "batch", "requests.jsonl", "--replay=recordings"]);
    assert_eq!(replayed.stdout, lab.read("responses.jsonl"));
    let session = ["eval", "session", "--replay=session/recordings"];
    let replayed = lab.finish(lab.spawn(&session, lab.read("session/harness.jsonl")));
    assert_eq!(replayed.stdout, lab.read("session/nexus.jsonl"));

    lab.write("shelf/jam.txt", "fig");
    let replayed = lab.nexus(&["eval", "batch", "requests.jsonl", "--replay=recordings"]);
    assert_has(&replayed.stdout, &["jam.txt has changed"]);
}

#[test]
fn cases_rows_and_variants_pass_with_their_verdicts_until_a_file_changes() {
    let lab = released();
    let (ran, report) = lab.grade(&[]);
    assert_has(&ran.exits(0).stdout, &["jars/top: shelf?", "3 passed"]);
    assert_eq!(report["summary"]["skipped_rubrics"], Value::Null);
    lab.grade(&["--case=jam", "--agent=worker.yaml"]).0.exits(0);
    let (ran, report) = lab.grade(&EPOCHS);
    assert_eq!(
        grades(&report),
        grades(&stored(&lab, "case-reports")),
        "{ran}"
    );

    lab.write("prompts/agent.md", "Other.");
    let ran = lab.grade(&[]).0;
    assert_has(&ran.stdout, &["prompts/agent.md has changed", "2 passed"]);
}

#[test]
fn tasks_replay_with_their_programs_models_and_findings_and_serve_as_a_baseline() {
    for (agent, reports) in [
        ("--agent=worker.yaml", "task-reports"),
        ("--agent=cheat.yaml --case=jam", "cheat-reports"),
        (
            "--agent-program=program/program.yaml --model=openai/gpt-5-mini",
            "program-reports",
        ),
    ] {
        let lab = released();
        let flags = format!("--cases-dir=tasks --replay=task-tapes {agent}");
        let (ran, report) = lab.grade(&Vec::from_iter(flags.split(' ')));
        let then = stored(&lab, reports);
        assert_eq!(grades(&report), grades(&then), "{ran}");
        for field in [
            "cause",
            "conduct",
            "connections",
            "verifier_cost_usd",
            "program_exit_code",
        ] {
            let of = |report: &Value| {
                let trials = report["cases"].as_array().unwrap().iter();
                Value::from_iter(trials.map(|trial| trial[field].clone()))
            };
            assert_eq!(of(&report), of(&then), "{field}");
        }
        lab.nexus(&["eval", "baseline", "--against", reports, "--report=reports"])
            .exits(0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn snapshots_are_regraded_and_opened() {
    let lab = released();
    let regrade = [&EPOCHS[..], &["--case=jam", "--regrade"]].concat();
    lab.grade(&regrade).0.exits(0);
    lab.write("cases/jam/tests/check.sh", "grep -q plum jam.txt");
    let ran = lab.grade(&regrade).0;
    assert_has(&ran.stdout, &["grades that changed: 2 of 2"]);

    let shell = "eval shell --cases-dir=tasks --case=jam --replay=task-tapes --agent=cheat.yaml -- cat /usr/local/bin/grep";
    let ran = lab
        .with_task_image()
        .nexus(&Vec::from_iter(shell.split(' ')));
    assert_eq!(ran.exits(0).stdout, "exit\n");
}

#[test]
fn reports_merge_a_session_is_promoted_and_everything_can_be_viewed() {
    let lab = released();
    let merged = lab.nexus(&["eval", "merge", "cheat-reports", "--report-dir=merged"]);
    assert_has(&merged.exits(1).stdout, &["tampered", "mean score 0.000"]);
    lab.promote("kept-session", "kept").exits(0);
    lab.grade(&["--case=kept"]).0.exits(0);
    for (folder, shown) in [
        ("program-reports", "Three jars."),
        ("task-tapes", "It is pear now."),
        ("case-tapes", "It counts the jars."),
        ("cases/jars", "How many on top?"),
    ] {
        let page = lab.nexus(&["eval", "view", folder]);
        assert_has(&page.exits(0).stdout, &[shown]);
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn exported_images_are_imported_for_their_task() {
    let lab = released();
    lab.nexus(&["cache", "import", "images"]).exits(0);
    let ran = lab.nexus(&["eval", "prepare", "--cases-dir=tasks", "--case=jam"]);
    assert_has(&ran.exits(0).stdout, &["unchanged jam"]);
}

/// Each had one answer, one refused key, and one call in flight.
#[test]
fn a_killed_run_and_a_killed_batch_repeat_only_what_was_not_answered() {
    let server = Server::start([Reply::says("Three more.")]);
    let lab = with_fixtures(Lab::served_by(&server));
    let log = lab.list("unfinished-run/reports")[0].join("trials.jsonl");
    lab.edit(&log, |text| {
        text.replace("/tmp/pantry/", lab.path("").to_str().unwrap())
    });
    let (ran, _) = lab.grade(&[
        "--cases-dir=unfinished-run/suite",
        "--report-dir=unfinished-run/reports",
        "--live",
        "--resume",
    ]);
    assert_has(&ran.warns(&["resuming"]).stdout, &["3 passed"]);
    assert_eq!(server.received().len(), 2);

    let batch = "eval batch batch/requests.jsonl --out=batch/out.jsonl --resume";
    lab.nexus(&Vec::from_iter(batch.split(' '))).exits(0);
    let responses = parsed_lines(&lab.read("batch/out.jsonl"));
    let answers = responses.iter().map(|it| &it["final_assistant_message"]);
    assert_eq!(
        Vec::from_iter(answers),
        ["Three jars.", "Three more.", "Three more.", "Three jars."]
    );
}
