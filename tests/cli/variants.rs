//! Several agents and models on the same cases, and how their recordings differ.

use crate::prelude::*;
use crate::suites::{CAPITALS, atlas, prompted};

const BOTH: [&str; 2] = ["--agent=cases/agent.yaml", "--agent=b.yaml"];

fn two_prompts(server: &Server) -> Lab {
    let lab = Lab::served_by(server);
    lab.suite(&prompted("Be brief."), CAPITALS, json!({}))
        .write("b.yaml", prompted("Take a guess.").0.to_string());
    lab.grade(&[&BOTH[..], &["--only-stale"]].concat())
        .0
        .exits(1);
    lab
}

#[test]
fn each_agent_keeps_its_recordings_and_is_compared_with_the_first() {
    let server = atlas();
    let lab = two_prompts(&server);
    let folders = ["b", "default"].map(|name| lab.path("cases/recordings").join(name));
    assert_eq!(lab.list("cases/recordings"), folders);
    assert_has(
        &lab.grade(&BOTH).0.exits(1).stdout,
        &[
            "== cases/agent.yaml",
            "3 passed",
            "== b.yaml",
            "3 failed",
            "B is worse than A",
        ],
    );
    assert_has(lab.last_report("comparison.md"), &["3 cases got worse"]);
    assert_has(lab.last_report("comparison.html"), &["3 cases got worse"]);
    lab.grade(&[]).0.exits(0);
    assert_eq!(server.received().len(), 6);

    lab.edit("b.yaml", |it| it.replace("Take a guess", "Be sure"));
    lab.grade(&[&BOTH[..], &["--only-stale"]].concat())
        .0
        .exits(0);
    assert_eq!(server.received().len(), 9);
    lab.grade(&["--agent=b.yaml", "--agent=./b.yaml"])
        .0
        .exits(1)
        .warns(&["both be recorded as b"]);
}

#[test]
fn a_case_takes_other_agents_and_models_and_keeps_its_own_journal() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let paris = json!({ "deterministic": [{ "kind": "final_answer", "equals": "Paris" }] });
    lab.case("fr", &prompted("Be brief."), &["France?"], paris)
        .write("b.yaml", prompted("Take a guess.").0.to_string());
    lab.grade(&["--only-stale"]).0.exits(0);
    let journal = lab.read("cases/fr/journal/events.jsonl");
    let models = ["--model=openai/sure", "--model=openai/guesser"];
    lab.grade(&["--agent=b.yaml", "--only-stale"]).0.exits(1);
    lab.grade(&[&models[..], &["--only-stale"]].concat())
        .0
        .exits(1);
    assert_eq!(lab.list("cases/fr/recordings").len(), 3);
    assert_eq!(lab.read("cases/fr/journal/events.jsonl"), journal);
    for (flags, passed) in [
        (&[][..], 1),
        (&["--agent=b.yaml"], 0),
        (&models[..1], 1),
        (&models[1..], 0),
    ] {
        let (ran, report) = lab.grade(flags);
        assert_eq!(report["scores"]["mean"], f64::from(passed), "{ran}");
    }
    assert_eq!(server.received().len(), 4);
}

#[test]
fn a_diff_shows_prompts_calls_and_answers_and_no_times() {
    let server = atlas();
    let lab = two_prompts(&server);
    let diff = |a, b| lab.nexus(&["eval", "diff", a, b]);
    let ran = diff("cases/recordings/default", "cases/recordings/b");
    assert_has(
        &ran.exits(1).stdout,
        &[
            "+++ cases/recordings/b/fr.jsonl",
            "-  | Be brief.",
            "+  | Take a guess.",
            "-  | Paris",
            "+  | Atlantis",
        ],
    );
    let writing = |text| {
        Agent::react()
            .files()
            .calling([call("write_file", json!({ "path": "a", "content": text }))])
    };
    for (folder, text) in [("one", "tea"), ("same", "tea"), ("other", "\u{1b}[2Jjam")] {
        lab.run(&[&format!("--record={folder}")], &writing(text))
            .answers("Done.");
        lab.sh(&format!("mv {folder}/* {folder}/run"));
    }
    assert_eq!(diff("one", "same").exits(0).stdout, "");
    let ran = diff("one/run", "other/run");
    assert_has(
        &ran.exits(1).stdout,
        &["call write_file:", "-  | content: tea", "jam"],
    );
    assert!(!ran.stdout.contains('\u{1b}'));
    diff("one", "reports")
        .exits(1)
        .warns(&["no recording in reports"]);
}

#[test]
fn the_diff_is_gits_driver_of_either_kind() {
    let server = atlas();
    let lab = two_prompts(&server);
    lab.write(".gitattributes", "cases/recordings/** diff=nexus\n")
        .sh("git init -q; git add cases; git commit -qm one")
        .edit("cases/agent.yaml", |it| it.replace("brief", "short"));
    lab.grade(&["--only-stale"]).0.exits(0);
    for kind in ["textconv", "command"] {
        let driver = format!("diff.nexus.{kind}={} eval diff", binary().display());
        lab.sh(&format!("git -c '{driver}' diff cases/recordings > shown"));
        let shown = lab.read("shown");
        let changed = Vec::from_iter(
            shown
                .lines()
                .filter(|it| it.starts_with("- ") || it.starts_with("+ ")),
        );
        assert_eq!(
            changed,
            ["-  | Be brief.", "+  | Be short."].repeat(3),
            "{shown}"
        );
    }
}

#[test]
fn no_agent_takes_the_recordings_of_another() {
    let server = atlas();
    let lab = two_prompts(&server);
    lab.write("cases/b.yaml", prompted("Be sure.").0.to_string());
    let ran = lab.grade(&["--agent=cases/b.yaml", "--only-stale"]).0;
    ran.exits(1).warns(&["both be recorded as b; rename one"]);
    lab.sh("cp b.yaml copy.yaml");
    let ran = lab
        .grade(&[
            "--agent=b.yaml",
            "--agent=copy.yaml",
            "--live",
            "--record=tapes",
        ])
        .0;
    ran.exits(1).warns(&["have the same config"]);
    assert_eq!(server.received().len(), 6);
}

#[test]
fn a_journal_of_go_nexus_stands_for_no_model_in_a_comparison() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let case = repository().join("tests/fixtures/go-cases/hand-built");
    lab.sh(&format!("mkdir cases; cp -R {} cases", case.display()))
        .write(
            "cases/hand-built/input/config.yaml",
            prompted("Be brief.").0.to_string(),
        );
    let models = ["--model=openai/a", "--model=openai/b"];
    assert_has(&lab.grade(&models).0.exits(1).stdout, &["no recording"]);
    lab.grade(&[&models[..], &["--only-stale"]].concat());
    assert_eq!(lab.list("cases/hand-built/recordings").len(), 2);
}

#[test]
fn a_cases_own_config_is_its_default_variant() {
    let lab = Lab::new();
    lab.case("one", &Agent::react().calling([]), &["Go"], takes_a_turn());
    lab.grade(&["--only-stale"]).0.exits(0);
    lab.grade(&["--agent=cases/one/input/config.yaml"])
        .0
        .exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_calls_error_and_the_types_of_its_arguments_are_behaviour() {
    let lab = Lab::new();
    let calls = [
        sh("exit 3"),
        call("shell", json!({ "command": "true", "a": 1, "b": "1" })),
    ];
    lab.case(
        "one",
        &Agent::react().shell().calling(calls),
        &["Go"],
        takes_a_turn(),
    );
    lab.grade(&["--only-stale"]).0.exits(0);
    assert_has(
        &lab.nexus(&["eval", "diff", "cases/one"]).stdout,
        &["exited 3", "a = 1", "b: 1"],
    );
}
