//! `run` and `promote`, and their reports.

use crate::prelude::*;

impl Lab {
    /// Makes the case `id` of a kept session.
    pub fn promote(&self, session: &str, id: &str) -> Ran {
        self.nexus(&[
            "eval",
            "promote",
            "--session",
            session,
            "--cases-dir=cases",
            "--case",
            id,
            "--no-edit",
        ])
    }

    /// Writes a case that has never been recorded.
    pub fn case(&self, id: &str, agent: &Agent, inputs: &[&str], assertions: Value) -> &Self {
        self.write(
            &format!("cases/{id}/case.yaml"),
            json!({ "name": id, "tags": [id, "all"] }).to_string(),
        );
        self.write(
            &format!("cases/{id}/input/config.yaml"),
            agent.0.to_string(),
        );
        self.write(
            &format!("cases/{id}/input/inputs.yaml"),
            json!({ "inputs": inputs }).to_string(),
        );
        self.write(
            &format!("cases/{id}/assertions.yaml"),
            assertions.to_string(),
        )
    }
}

/// Assertions that any run meets which takes a turn.
pub fn takes_a_turn() -> Value {
    json!({ "deterministic": [{ "kind": "event_emitted", "type": "io.input" }] })
}

fn answering(answer: &str, wanted: &str) -> (Agent, Value) {
    (
        Agent::react().mocks([says(answer)]),
        json!({ "deterministic": [{ "kind": "final_answer", "equals": wanted }, { "kind": "latency" }] }),
    )
}

#[test]
fn a_freshly_promoted_case_passes() {
    let server = Server::start([
        Reply::calls("list_files", json!({ "path": "." })),
        Reply::says("Empty."),
    ]);
    let lab = Lab::served_by(&server)
        .env("NEXUS_EVAL_KEEP_SESSIONS", "kept")
        .env("EDITOR", "echo '# edited' >>");
    let id = lab.run(&[], &Agent::react().files().live()).session_id();
    let promote = |command, flags: &[&str]| {
        lab.nexus(
            &[
                &["eval", command, "--cases-dir=cases", "-case", "pantry"],
                flags,
            ]
            .concat(),
        )
    };
    promote(
        "promote",
        &[
            "--session",
            &id,
            "--tags=a,b",
            "--owner=me",
            "--description",
            "-it Looks.",
        ],
    )
    .exits(0);
    assert_has(
        lab.read("cases/pantry/case.yaml"),
        &[
            "owner: me",
            "- b",
            "Looks.",
            "model_baseline: main",
            "freshness_days: 30",
        ],
    );
    assert_has(
        lab.read("cases/pantry/assertions.yaml"),
        &[
            "tool.invoke: {min: 1, max: 1}",
            "max_input_tokens: 22",
            "# edited",
        ],
    );

    promote("record", &["--from-session", &id])
        .exits(1)
        .warns(&["--force"]);
    promote(
        "record",
        &[
            "--from-session",
            &format!("kept/{id}"),
            "--force",
            "--no-edit",
        ],
    )
    .exits(0);
    assert!(!lab.holds("cases", "# edited"));
    promote("promote", &["--session=absent"]).exits(1);
    promote("promote", &["--session", &id, "--force", "--case=../kept"]).exits(2);
    assert_eq!(
        lab.without_variables().grade(&[]).1["summary"],
        json!({ "total": 1, "passed": 1, "failed": 0, "errors": 0 })
    );
}

#[test]
fn a_recording_is_promoted_too() {
    let lab = Lab::new();
    lab.run(&["--record=tapes"], &Agent::react().calling([]))
        .exits(0);
    let recording = lab.list("tapes").remove(0);
    lab.nexus(&[
        "eval",
        "promote",
        "--cases-dir=cases",
        "--case=new",
        "--session",
        recording.to_str().unwrap(),
    ])
    .exits(0);
    lab.grade(&[]).0.exits(0);
}

#[test]
fn a_case_that_does_not_load_or_an_empty_selection_fails() {
    let (lab, (agent, assertions)) = (Lab::new(), answering("a", "a"));
    lab.grade(&[]).0.exits(1).warns(&["--cases-dir"]);
    lab.case("good", &agent, &["Hi"], assertions)
        .case("_draft", &agent, &[], json!(7));
    assert_has(
        &lab.grade(&[]).0.exits(1).stdout,
        &["no recording", "--only-stale"],
    );
    lab.grade(&["--live", "--tags=all,good", "--parallel=1"])
        .0
        .exits(0);
    lab.grade(&["--live", "--tags=all,other"])
        .0
        .exits(1)
        .warns(&["has the tags"]);
    lab.grade(&["--live", "--case=absent"])
        .0
        .exits(1)
        .warns(&["no case at"]);
    lab.grade(&["--update"]).0.exits(2);

    lab.case(
        "bad",
        &agent,
        &["Hi"],
        json!({ "deterministic": [{ "kind": "vibes" }] }),
    );
    let (ran, report) = lab.grade(&["--live", "--deterministic=false"]);
    assert_has(
        &ran.exits(1).stdout,
        &["FAIL bad", "unknown kind \"vibes\"", "PASS good"],
    );
    assert_eq!(
        [
            &report["mode"],
            &report["cases"][0]["assertions"][0]["kind"]
        ],
        ["full", "runner"]
    );
    lab.grade(&["--live", "--case=good"]).0.exits(0);
    assert_has(
        &lab.grade(&["--live", "--case=bad", "--case=good"])
            .0
            .exits(1)
            .stdout,
        &["2 in all"],
    );
    lab.grade(&["--cases-dir=cases/good"])
        .0
        .exits(1)
        .warns(&["is one case"]);
}

#[test]
fn a_cases_config_and_workspace_are_untrusted() {
    let lab = Lab::new();
    let agent = Agent::react()
        .with("tool.file", json!({ "base_dir": "private" }))
        .mocks([says("a")]);
    lab.write("private/key", "")
        .case("one", &agent, &["Hi"], takes_a_turn());
    assert_has(&lab.grade(&["--live"]).0.exits(1).stdout, &["--allow-read"]);
    lab.grade(&["--live", "--allow-read=private"]).0.exits(0);
    std::os::unix::fs::symlink(lab.path("private"), lab.path("cases/one/input/workspace")).unwrap();
    assert_has(
        &lab.grade(&["--live", "--allow-read=private"])
            .0
            .exits(1)
            .stdout,
        &["behind a link"],
    );
}

#[test]
fn several_inputs_share_a_history_and_model_picks_the_role() {
    let server = Server::start([Reply::says("One."), Reply::says("Two.")]);
    let lab = Lab::served_by(&server);
    let agent = Agent::react()
        .live()
        .models(json!({ "default": "a", "a": { "model": "usual" }, "b": { "model": "other" } }));
    lab.case(
        "chat",
        &agent,
        &["First", "Second"],
        answering("", "Two.").1,
    );
    lab.grade(&["--live", "--update", "--model=b"]).0.exits(0);
    let last = server.bodies().remove(1);
    assert_eq!(
        [
            &last["model"],
            &last["messages"][1]["content"],
            &last["messages"][2]["content"]
        ],
        ["other", "One.", "Second"]
    );
    lab.grade(&[]).0.exits(0);
    assert_has(
        &lab.grade(&["--model=a"]).0.exits(1).stdout,
        &["model differs"],
    );
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_case_keeps_its_own_approval_mode() {
    let planned =
        Agent::new("agent.react", json!({ "planning": true })).mocks([says("Went ahead.")]);
    let planned = planned.with(
        "planner.static",
        json!({ "approval": "always", "steps": [{ "description": "Delete it all" }] }),
    );
    let by_rule = |text: &str| {
        planned
            .clone()
            .test_setting("approval_mode", json!("per-prompt"))
            .test_setting(
                "approval_rules",
                json!([{ "match": text, "action": "deny" }]),
            )
    };
    let lab = Lab::new();
    lab.case(
        "denied",
        &planned.clone().test_setting("approval_mode", json!("deny")),
        &["Go"],
        answering("", "").1,
    );
    lab.case("matched", &by_rule("DELETE"), &["Go"], answering("", "").1)
        .case(
            "unmatched",
            &by_rule("copy"),
            &["Go"],
            answering("", "Went ahead.").1,
        );
    lab.grade(&["--live"]).0.exits(0);
}

#[test]
fn a_go_nexus_case_replays_and_its_bus_events_are_skipped() {
    let lab = Lab::new();
    lab.import("tests/fixtures/go-cases", "cases");
    let (ran, report) = lab.grade(&[]);
    assert_has(
        &ran.exits(0).stdout,
        &[
            "PASS rotated",
            "PASS hand-built",
            "skipped: ",
            "before:llm.request",
            "io.session.start",
        ],
    );
    assert_eq!(
        report["cases"][1]["assertions"][2]["diagnostics"]["durations_ms"],
        json!([1500, 250]),
        "latency is the recorded one"
    );

    lab.edit("cases/hand-built/journal/events.jsonl", |text| {
        text.replace(r#""payload":{"#, r#""payload":{"Files":[],"#)
    });
    for (field, status, said) in [
        ("files", 0, "has the field files"),
        ("filez", 1, "has no field filez"),
    ] {
        let spec = json!({ "kind": "event_emitted", "type": "io.input", "where": { field: [] } });
        lab.write(
            "cases/hand-built/assertions.yaml",
            json!({ "deterministic": [spec, takes_a_turn()["deterministic"][0]] }).to_string(),
        );
        assert_has(
            &lab.grade(&["--case=hand-built"]).0.exits(status).stdout,
            &[said],
        );
    }

    lab.edit("cases/hand-built/journal/events.jsonl", |text| {
        text.lines().take(4).collect::<Vec<_>>().join("\n")
    });
    let empty = json!({ "deterministic": [{ "kind": "final_answer", "equals": "" }] });
    lab.write("cases/hand-built/assertions.yaml", empty.to_string());
    let (ran, _) = lab.grade(&["--case=hand-built"]);
    ran.exits(0).warns(&["hand-built: ", "the rest are empty"]);
}

#[test]
fn a_go_nexus_session_is_promoted_without_its_keys() {
    let lab = Lab::new();
    lab.write(
        "sessions/abc/metadata/config-snapshot.yaml",
        std::fs::read(repository().join("tests/fixtures/go-cases/rotated/input/config.yaml"))
            .unwrap(),
    );
    lab.import(
        "tests/fixtures/go-cases/rotated/journal",
        "sessions/abc/journal",
    );
    lab.write(
        "eval.yaml",
        "core: {sessions: {root: sessions}}\neval: {cases_dir: mine, reports_dir: out}",
    );
    lab.nexus(&[
        "eval",
        "promote",
        "--session=abc",
        "--case=new",
        "--config=eval.yaml",
    ])
    .exits(0);
    assert!(lab.holds("sessions", "inline-key") && !lab.holds("mine", "inline-key"));
    lab.nexus(&["eval", "run", "--config=eval.yaml"])
        .exits(0)
        .warns(&["report: out/"]);
}

#[test]
fn reports_put_failures_first_and_keep_text_as_text() {
    let markup = "<script>alert(1)</script> ]]> & \u{1b}[31m \u{0} \u{ffff}";
    let lab = Lab::served_by(&Server::start([
        Reply::calls(markup, json!({ "x": markup })),
        Reply::says(markup),
    ]));
    let ((passing, passes), (_, fails)) = (answering("a", "a"), answering("", "<b>"));
    let hostile = Agent::react().live();
    lab.case("a-passes", &passing, &["Hi"], passes)
        .case("z-fails", &hostile, &["<script>"], fails)
        .grade(&["--live"])
        .0
        .exits(1);

    let (page, xml) = (lab.last_report("report.html"), lab.last_report("junit.xml"));
    assert!(page.find("z-fails").unwrap() < page.find("a-passes").unwrap());
    assert_has(&page, &["alert(1)", "class=\"track\"", "tokens in"]);
    assert_has(&xml, &["tests=\"4\"", "failures=\"1\"", "&lt;script&gt;"]);
    assert!(
        page.matches("<script").count() == 1
            && !xml.contains("<script")
            && !xml.contains(['\u{1b}', '\0', '\u{ffff}'])
    );
    assert_has(lab.last_report("summary.txt"), &["1 passed, 1 failed"]);
}
