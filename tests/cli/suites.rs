//! A suite's rows as cases: what is hidden from them, and their recordings.

use crate::assertions::outcomes;
use crate::prelude::*;

pub const CAPITALS: &str = "id,question,city\nfr,France?,Paris\nit,Italy?,Rome\njp,Japan?,Tokyo\n";

impl Lab {
    /// Writes a suite into `cases`. `keys` replace those of one that looks for `city` in the answer.
    pub fn suite(&self, agent: &Agent, rows: impl AsRef<[u8]>, keys: Value) -> &Self {
        let mut suite = json!({
            "agent": "agent.yaml",
            "dataset": "rows.csv",
            "id": "{{id}}",
            "input": "{{question}}",
            "deterministic": [{ "kind": "final_answer", "contains": "{{city}}" }],
        });
        for (key, value) in keys.as_object().unwrap() {
            suite[key] = value.clone();
        }
        suite.as_object_mut().unwrap().retain(|_, it| !it.is_null());
        self.write("cases/suite.yaml", suite.to_string())
            .write("cases/agent.yaml", agent.0.to_string())
            .write(
                &format!("cases/{}", suite["dataset"].as_str().unwrap()),
                rows,
            )
    }
}

pub fn prompted(prompt: &str) -> Agent {
    Agent::new("agent.react", json!({ "system_prompt": prompt })).live()
}

/// Knows the capitals, unless its prompt or its name has "guess".
pub fn atlas() -> Server {
    Server::answering(|body| {
        let body = body.to_string();
        let known = [
            ("France", "Paris"),
            ("Italy", "Rome"),
            ("Japan", "Tokyo"),
            ("Peru", "Lima"),
        ];
        let city = known.iter().find(|(land, _)| body.contains(land));
        Reply::says(
            city.filter(|_| !body.contains("guess"))
                .map_or("Atlantis", |it| it.1),
        )
    })
}

pub fn ids(report: &Value) -> Vec<&str> {
    let trials = report["cases"].as_array().unwrap().iter();
    trials.map(|it| it["case_id"].as_str().unwrap()).collect()
}

/// What each call's user said.
pub fn asked(server: &Server) -> Vec<String> {
    let last = |body: &Value| {
        let message = body["messages"].as_array().unwrap().last().unwrap();
        message["content"].as_str().unwrap().to_owned()
    };
    server.bodies().iter().map(last).collect()
}

const AS_COMMITTED: &str = "test -z \"$(git status --porcelain cases)\"";

#[test]
fn each_row_is_one_file_that_replays_in_a_clone_until_the_agent_changes() {
    let server = atlas();
    let lab = Lab::served_by(&server).with_ordinary_user();
    lab.suite(&prompted("Be brief."), CAPITALS, json!({}));
    assert_has(&lab.grade(&[]).0.exits(1).stdout, &["no recording"]);
    let (ran, report) = lab.grade(&["--live", "--update"]);
    ran.exits(0);
    assert_eq!(ids(&report), ["fr", "it", "jp"]);
    let files =
        ["fr", "it", "jp"].map(|id| lab.path(format!("cases/recordings/default/{id}.jsonl")));
    assert_eq!(lab.list("cases/recordings/default"), files);

    let clone = Lab::new();
    clone.sh(&format!("cp -R {} cases", lab.path("cases").display()));
    assert_has(&clone.grade(&[]).0.exits(0).stdout, &["3 passed"]);
    clone.edit("cases/agent.yaml", |it| it.replace("brief", "long"));
    let (ran, report) = clone.grade(&[]);
    assert_has(
        &ran.exits(1).stdout,
        &["stale", "--only-stale", "the same as for"],
    );
    assert_eq!(report["summary"]["passed"], 0);
}

#[test]
fn only_what_changed_is_recorded_and_the_same_behaviour_changes_no_file() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    lab.suite(&prompted("Be brief."), CAPITALS, json!({}));
    lab.grade(&["--only-stale"]).0.exits(0);
    lab.sh("git init -q; git add cases; git commit -qm one");
    lab.grade(&["--live", "--update"]).0.exits(0);
    assert_eq!(server.received().len(), 6);
    lab.sh(AS_COMMITTED);

    server.forget();
    // A new expectation is graded against the answer that is there.
    lab.write(
        "cases/rows.csv",
        "id,question,city\npe,Peru?,Lima\nfr,France?,Lyon\nit,And Italy?,Rome\njp,Japan?,Tokyo\n",
    );
    let ran = lab.grade(&["--only-stale", "--parallel=1"]).0;
    assert_has(&ran.exits(1).stdout, &["FAIL fr", "3 passed"]);
    let mut asked = asked(&server);
    asked.sort();
    assert_eq!(asked, ["And Italy?", "Peru?"]);
    lab.sh("git diff --quiet cases/recordings/default/fr.jsonl cases/recordings/default/jp.jsonl");
}

#[test]
fn a_case_that_behaves_as_before_changes_no_file_either() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    lab.case("fr", &prompted("Be brief."), &["France?"], takes_a_turn());
    lab.grade(&["--only-stale"]).0.exits(0);
    lab.sh("git init -q; git add cases; git commit -qm one");
    for flags in [&["--only-stale"][..], &["--live", "--update"]] {
        lab.grade(flags).0.exits(0);
        lab.sh(AS_COMMITTED);
    }
    assert_eq!(server.received().len(), 2);
}

#[test]
fn its_folder_needs_no_grant_and_its_answers_are_not_for_the_agent() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let reading =
        |file: &str| Agent::new("agent.react", json!({ "system_prompt_file": file })).live();
    lab.suite(&reading("prompt.md"), CAPITALS, json!({}))
        .write("cases/prompt.md", "Be brief.")
        .write("cases/.env", "KEY=Tokyo")
        .write("cases/rows.xlsx", CAPITALS)
        .write("cases/Rows (1).XLSM", CAPITALS)
        .write("cases/rows.csv.bak", CAPITALS)
        .write("outside.md", "Tokyo");
    lab.grade(&["--only-stale"]).0.exits(0);
    assert_has(server.bodies()[0].to_string(), &["Be brief."]);
    lab.write("cases/prompt.md", "Be long.");
    assert_has(
        &lab.grade(&[]).0.exits(1).stdout,
        &["prompt.md has changed"],
    );

    server.forget();
    for file in [
        "rows.csv",
        "rows.xlsx",
        "Rows (1).XLSM",
        "rows.csv.bak",
        "suite.yaml",
        ".env",
        "recordings/default/jp.jsonl",
        "../outside.md",
    ] {
        lab.write("cases/agent.yaml", reading(file).0.to_string());
        lab.grade(&["--live", "--case=fr"]).0.exits(1);
        assert_eq!(server.received().len(), 0, "{file}");
    }
    let hint = format!("--allow-read {}", lab.path("outside.md").display());
    assert_has(&lab.grade(&["--live"]).0.stdout, &[&hint]);
}

#[test]
fn a_suite_reaches_no_file_outside_its_folder_without_a_grant() {
    let lab = Lab::new();
    let agent = Agent::react().mocks([says("Paris Rome Tokyo")]);
    lab.suite(&agent, CAPITALS, json!({ "dataset": "../data/rows.csv" }));
    lab.grade(&["--live"])
        .0
        .exits(1)
        .warns(&["outside its suite's folder", "--allow-read"]);
    lab.grade(&["--live", "--allow-read=data"]).0.exits(0);
    lab.suite(&agent, CAPITALS, json!({ "workspace": "../data" }));
    assert_has(
        &lab.grade(&["--live"]).0.exits(1).stdout,
        &["give a folder inside"],
    );
    lab.suite(&agent, CAPITALS, json!({}))
        .sh("ln -sf ../data/rows.csv cases/rows.csv");
    lab.grade(&["--live"])
        .0
        .exits(1)
        .warns(&["outside its suite's folder"]);
}

#[test]
fn a_live_run_asks_the_suites_judge_who_may_see_the_calls() {
    let server = Server::answering(|_| Reply::says(r#"{"pass": true, "reason": "It agrees."}"#));
    let lab = Lab::served_by(&server);
    let agent = Agent::react().files().calling([call(
        "write_file",
        json!({ "path": "atlas.txt", "content": "" }),
    )]);
    let keys = |rubric: &str| {
        json!({
            "judge": "openai/grader",
            "deterministic": null,
            "semantic": [{ "rubric": rubric }, { "rubric": "It wrote.", "sees_calls": true }],
        })
    };
    let rows = "id,question,city\nfr,France?,Paris\n";
    lab.suite(&agent, rows, keys("It says {{city}}."));
    for flags in [&["--only-stale"][..], &[], &["--only-stale"]] {
        assert_eq!(outcomes(&lab.grade(flags).1), ["pass", "pass"]);
    }
    let bodies = Vec::from_iter(server.bodies().iter().map(Value::to_string));
    assert_has(&bodies[0], &["\"model\":\"grader\"", "It says Paris."]);
    assert_eq!(
        Vec::from_iter(bodies.iter().map(|it| it.contains("atlas.txt"))),
        [false, true]
    );

    // A rubric with no verdict must not leave CI green.
    lab.suite(&agent, rows, keys("It names {{city}}."));
    assert_has(&lab.grade(&[]).0.exits(1).stdout, &["--only-stale"]);
    lab.grade(&["--only-stale"]).0.exits(0);
    lab.grade(&[]).0.exits(0);
}

#[test]
fn a_rows_recording_is_viewed_and_exported() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    lab.suite(&prompted("Be brief."), CAPITALS, json!({}))
        .grade(&["--only-stale"])
        .0
        .exits(0);
    let page = lab.nexus(&["eval", "view", "cases", "--case=it"]);
    assert_has(&page.exits(0).stdout, &["Be brief.", "Rome"]);
    assert!(!page.stdout.contains("Tokyo"));
    assert_eq!(
        parsed_lines(&lab.nexus(&["eval", "export", "cases"]).exits(0).stdout).len(),
        3
    );
}

#[test]
fn a_recording_is_stale_once_its_row_has_other_folders() {
    let (lab, agent) = (Lab::new(), Agent::react().mocks([says("Paris Rome Tokyo")]));
    lab.suite(&agent, CAPITALS, json!({ "workspace": "desk" }))
        .write("cases/desk/drawer/notes.txt", "")
        .grade(&["--only-stale"])
        .0
        .exits(0);
    for keys in [
        json!({}),
        json!({ "workspace": "desk/drawer" }),
        json!({ "tests": "desk" }),
    ] {
        let ran = lab.suite(&agent, CAPITALS, keys).grade(&[]).0;
        assert_has(
            &ran.exits(1).stdout,
            &["stale", "workspace was desk and is"],
        );
    }
    lab.grade(&["--only-stale"]).0.exits(0);
    lab.grade(&[]).0.exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_row_sees_its_own_workspace_and_no_rows_tests() {
    for workspace in ["rows/{{id}}/desk", "rows/{{id}}", "rows"] {
        for lab in under_each_tier() {
            let search = format!(
                "grep -Rs canary . {}; grep -Rh note .",
                lab.path("cases").display()
            );
            let agent = Agent::react().shell().calling([sh(&search)]);
            let check = json!({ "kind": "command", "run": "grep canary \"$NEXUS_TESTS/key\"" });
            let keys = json!({ "workspace": workspace, "tests": "rows/{{id}}/tests", "deterministic": [check] });
            lab.suite(&agent, CAPITALS, keys);
            for id in ["fr", "it", "jp"] {
                lab.write(&format!("cases/rows/{id}/tests/key"), "canary-secret")
                    .write(
                        &format!("cases/rows/{id}/desk/notes"),
                        format!("note of {id}"),
                    );
            }
            lab.grade(&["--only-stale"]).0.exits(0);
            let shown = lab
                .nexus(&["eval", "diff", "cases/recordings/default/fr.jsonl"])
                .stdout;
            assert!(
                shown.contains("note of fr") && !shown.contains("canary-secret"),
                "{shown}"
            );
            lab.grade(&[]).0.exits(0);
        }
    }
}

#[test]
fn resuming_records_what_has_no_recording() {
    let lab = Lab::new();
    lab.suite(
        &Agent::react().mocks([says("Paris Rome Tokyo")]),
        CAPITALS,
        json!({}),
    );
    for _ in 0..2 {
        lab.grade(&["--only-stale", "--resume"]).0.exits(0);
        lab.grade(&[]).0.exits(0);
        lab.sh("rm -r cases/recordings");
    }
}

#[test]
fn a_case_inside_a_suite_is_not_passed_over_unless_it_is_a_rows_file() {
    let (lab, agent) = (Lab::new(), Agent::react().mocks([says("Paris Rome Tokyo")]));
    lab.suite(&agent, CAPITALS, json!({}))
        .write("cases/more/one/case.yaml", "");
    lab.grade(&["--live"])
        .0
        .exits(1)
        .warns(&["more/one/case.yaml from running"]);
    lab.suite(&agent, CAPITALS, json!({ "workspace": "more" }))
        .grade(&["--live"])
        .0
        .exits(0);
}

#[test]
fn an_agents_failure_is_recorded_and_a_providers_is_not() {
    let barred = Reply::status(400, json!({ "error": { "code": "content_filter" } }));
    let server = Server::start([Reply::says("Paris"), Reply::status(401, "Who?"), barred]);
    let lab = Lab::served_by(&server);
    lab.suite(
        &prompted("Be brief."),
        "id,question,city\nQ: fr?,France?,Paris\n",
        json!({}),
    );
    let record = || lab.grade(&["--live", "--update"]).0;
    record().exits(0);
    assert!(
        lab.path("cases/recordings/default/Q%3A fr%3F.jsonl")
            .exists()
    );
    let page = lab.nexus(&["eval", "view", "cases", "--case=Q: fr?"]);
    assert_has(&page.exits(0).stdout, &["France?"]);
    let ran = record();
    ran.exits(1)
        .warns(&["this run failed, so the case keeps its recording"]);
    assert!(!ran.stdout.contains("does not contain"), "{ran}");
    lab.grade(&[]).0.exits(0);
    record().exits(1);
    for flags in [&[][..], &["--only-stale"]] {
        assert_eq!(lab.grade(flags).1["scores"]["mean"], 0.0);
    }
    assert_eq!(server.received().len(), 3);
}
