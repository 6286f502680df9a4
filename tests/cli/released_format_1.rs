//! What users stored with format 1 still opens. The fixtures must never be written again.

use crate::prelude::*;

const RECORDING_SETS: [&str; 3] = ["released", "released/features", "released/line-breaks"];

fn released() -> Lab {
    let lab = Lab::new();
    lab.import("tests/fixtures/format-1", "released");
    lab
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// A row for each assertion, without the wording and the times, which may change.
fn outcomes(report: &Value) -> Vec<Value> {
    let mut rows = Vec::new();
    for case in report["cases"].as_array().unwrap() {
        for outcome in case["assertions"].as_array().unwrap() {
            rows.push(json!([
                case["case_id"],
                outcome["kind"],
                outcome["pass"],
                outcome["skipped"]
            ]));
        }
    }
    rows
}

#[test]
fn released_recordings_still_replay() {
    let lab = released();
    for set in RECORDING_SETS {
        let (requests, replay) = (
            format!("{set}/requests.jsonl"),
            format!("--replay={set}/recordings"),
        );
        let replayed = lab.nexus(&["eval", "batch", &requests, &replay]);
        let printed = lab.read(format!("{set}/responses.jsonl"));
        // Line by line first, so that a failure shows one recording.
        for (now, then) in replayed.stdout.lines().zip(printed.lines()) {
            assert_eq!(now, then);
        }
        assert!(replayed.stdout == printed, "{replayed}");
    }
}

/// An answer from the journal alone would hide a fault in the reader of format 1. When the engine
/// changes its course on purpose, add the recordings that this affects.
#[test]
fn only_known_changes_take_the_engine_off_a_recorded_course() {
    let changed = [
        // A gate's retry has the agent's model and prompt.
        "inline-key-output_length-retry",
        "json_schema-retry",
        "json_schema-spent",
        "output_length-retry",
        "output_length-spent",
        // Workers and subagents overlap.
        "orchestrator-live-dependencies",
        "orchestrator-live-fail-fast",
        "orchestrator-live-failed-subtask",
        "orchestrator-live-independent",
        "parallel-subagents-live",
        // No limit is sent for a server to refuse.
        "max_tokens-refused",
    ];
    let lab = released();
    for set in RECORDING_SETS {
        let requests = format!("{set}/requests.jsonl");
        let replay = format!("--replay={set}/recordings");
        let stderr = lab.nexus(&["eval", "batch", &requests, &replay]).stderr;
        for (number, request) in (1..).zip(lab.read(&requests).lines()) {
            let name = &parsed(request)["metadata"]["name"];
            let warning = format!("line {number}: {set}/recordings/");
            // Skills are found in another way, and say where they are.
            let is_changed =
                changed.iter().any(|changed| name == changed) || request.contains("nexus.skills");
            assert_eq!(stderr.contains(&warning), is_changed, "{name}");
        }
    }
}

/// Format 1 has no digest of such a config, so any divergence may be the engine's.
#[test]
fn a_bundle_without_its_keys_outlives_changes_in_how_models_are_called() {
    let bundle = "released/features/recordings/\
                  c30537c4cba26cf4bff8985ccb3840bb-20261226T073557581415Z-1e31";
    let replay_with = |file: &str, from: &str, to: &str| {
        let lab = released();
        lab.edit(format!("{bundle}/{file}"), |text| text.replace(from, to));
        lab.nexus(&["eval", "replay", bundle])
    };
    let fallback = ["the result is read from the journal"];

    let aloud = "<think>Hm.</think>Done.";
    replay_with("journal/events.jsonl", "Done.", aloud)
        .answers(aloud)
        .warns(&fallback);
    let with_temperature = "model-a\n      temperature: 0.5";
    replay_with("input/config.yaml", "model-a", with_temperature)
        .answers("Done.")
        .warns(&fallback);
    replay_with("input/inputs.yaml", "- ", "- Not ").fails("RUN_FAILED", &["diverged"]);
}

#[test]
fn a_bundle_without_its_keys_outlives_the_change_in_how_skills_are_found() {
    let bundle = "released/features/recordings/\
                  daf61aa44c6448dc78340f0bfb071df9-20261226T073558396999Z-69b6";
    let lab = released();
    lab.edit(format!("{bundle}/input/config.yaml"), |text| {
        text + "\n# [redacted]\n"
    });
    lab.nexus(&["eval", "replay", bundle])
        .exits(0)
        .warns(&["an edit to its config cannot be ruled out"]);
}

#[test]
fn each_bundle_replays_without_its_request() {
    let lab = released();
    for set in RECORDING_SETS {
        let printed = lab.read(format!("{set}/responses.jsonl"));
        let bundles = lab.list(&format!("{set}/recordings"));
        assert_eq!(bundles.len(), printed.lines().count());
        for bundle in bundles {
            let header = parsed(&lab.read(bundle.join("journal/header.json")));
            let id = header["session_id"].as_str().unwrap();
            let response = printed.lines().find(|line| line.contains(id)).unwrap();
            let replayed = lab.nexus(&["eval", "replay", bundle.to_str().unwrap()]);
            assert_eq!(
                replayed.stdout,
                format!("{response}\n"),
                "{}",
                bundle.display()
            );
        }
    }
}

#[test]
fn recordings_pass_their_own_assertions() {
    let lab = released();
    for set in RECORDING_SETS {
        let ran = lab.nexus(&["eval", "run", &format!("--cases-dir={set}/recordings")]);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn cases_grade_as_their_report_says() {
    let lab = released();
    let (ran, report) = lab
        .import("tests/fixtures/format-1/cases", "cases")
        .grade(&["--full"]);
    ran.exits(1);
    let stored = parsed(&lab.read("released/report/report.json"));
    assert_eq!(outcomes(&report), outcomes(&stored), "{ran}");
    for (field, value) in stored["summary"].as_object().unwrap() {
        assert_eq!(report["summary"][field], *value);
    }
}

#[test]
fn a_report_serves_as_a_baseline() {
    let lab = released();
    let compare = || {
        lab.grade(&["--full"]).0.exits(1);
        lab.nexus(&[
            "eval",
            "baseline",
            "--against=released/report/report.json",
            "--report=reports",
            "--fail-on-score-drop=0.01",
            "--fail-on-latency-p95-drop=0.01",
        ])
    };
    lab.import("tests/fixtures/format-1/cases", "cases");
    let diff = parsed(&compare().exits(0).stdout);
    assert_eq!(diff["cases"].as_array().unwrap().len(), 3, "{diff}");

    lab.edit("cases/two-turns/assertions.yaml", |text| {
        text.replace("Noted", "Lost")
    });
    compare().exits(1).warns(&["now failing: two-turns"]);
}

#[test]
fn a_kept_session_is_promoted() {
    let lab = released();
    lab.promote("released/session", "jars").exits(0);
    assert_has(&lab.grade(&[]).0.exits(0).stdout, &["PASS jars"]);
    lab.nexus(&["eval", "replay", "cases/jars"])
        .answers("Three jars.");
}

#[test]
fn a_killed_batch_resumes() {
    let lab = released();
    let before = lab.read("released/batch/out.jsonl");
    let (written, torn) = before.rsplit_once('\n').unwrap();
    assert!(written.lines().count() == 2 && !torn.is_empty(), "{before}");

    lab.nexus(&[
        "eval",
        "batch",
        "released/batch/requests.jsonl",
        "--out=released/batch/out.jsonl",
        "--resume",
    ])
    .exits(0);
    let after = lab.read("released/batch/out.jsonl");
    assert!(after.starts_with(written), "{after}");
    let answers: Vec<Value> = after
        .lines()
        .map(|line| parsed(line)["final_assistant_message"].clone())
        .collect();
    assert_eq!(
        answers,
        [
            "Answer 0.",
            "Answer 1.",
            "Answer 2.",
            "Answer 3.",
            "Answer 4."
        ]
    );
}
