//! Each kind of assertion, passing and failing.

use crate::prelude::*;

fn outcomes(report: &Value) -> Vec<&str> {
    let name = |outcome: &Value| match (outcome["skipped"] == true, outcome["pass"] == true) {
        (true, _) => "skip",
        (false, true) => "pass",
        (false, false) => "fail",
    };
    report["cases"][0]["assertions"]
        .as_array()
        .unwrap()
        .iter()
        .map(name)
        .collect()
}

#[test]
fn every_kind_passes_and_fails_live_and_replayed() {
    let table = [
        (
            "pass",
            json!({ "kind": "event_emitted", "type": "tool.invoke", "where": { "name": "write_file", "sequence": "0" } }),
        ),
        (
            "fail",
            json!({ "kind": "event_emitted", "type": "tool.invoke", "where": { "name": "shell" } }),
        ),
        (
            "fail",
            json!({ "kind": "event_emitted", "type": "llm.response", "count": { "max": 1 } }),
        ),
        (
            "fail",
            json!({ "kind": "event_emitted", "type": "tool.invokd" }),
        ),
        (
            "pass",
            json!({ "<<": { "kind": "event_emitted", "type": "llm.response" }, "where": { "CostUSD": 0 } }),
        ),
        (
            "skip",
            json!({ "kind": "event_emitted", "type": "io.status" }),
        ),
        (
            "pass",
            json!({ "kind": "event_not_emitted", "type": "tool.invoke", "where": { "name": "shell" } }),
        ),
        (
            "fail",
            json!({ "kind": "event_not_emitted", "type": "tool.invoke" }),
        ),
        (
            "pass",
            json!({ "kind": "event_count_bounds", "bounds": { "llm.request": { "min": 2, "max": 2 }, "core.boot": { "min": 1 } } }),
        ),
        (
            "fail",
            json!({ "kind": "event_count_bounds", "bounds": { "llm.request": { "min": 3 } } }),
        ),
        (
            "skip",
            json!({ "kind": "event_count_bounds", "bounds": { "io.session.start": { "min": 2, "max": 2 } } }),
        ),
        (
            "pass",
            json!({ "kind": "event_sequence_strict", "pattern": ["io.input", "io.status", "io.output"], "filter": ["io.input", "io.status", "io.output"] }),
        ),
        (
            "fail",
            json!({ "kind": "event_sequence_strict", "pattern": ["io.output", "io.input"], "filter": ["io.input", "io.output"] }),
        ),
        (
            "pass",
            json!({ "kind": "token_budget", "max_input_tokens": 20, "per_turn": true }),
        ),
        (
            "fail",
            json!({ "kind": "token_budget", "max_output_tokens": 5 }),
        ),
        ("pass", json!({ "kind": "latency", "p95_ms": 600_000 })),
        ("fail", json!({ "kind": "latency", "p50_ms": 200 })),
        (
            "pass",
            json!({ "kind": "final_answer", "equals": "{\"jars\": 3}", "contains": 3, "regex": "j.rs", "json_schema": { "required": ["jars"] } }),
        ),
        ("fail", json!({ "kind": "final_answer", "equals": "jars" })),
        (
            "fail",
            json!({ "kind": "final_answer", "contains": "tins" }),
        ),
        ("fail", json!({ "kind": "final_answer", "regex": "^jars" })),
        (
            "fail",
            json!({ "kind": "final_answer", "json_schema": { "type": "array" } }),
        ),
        (
            "pass",
            json!({ "kind": "tool_called", "tool": "write_file", "args": { "path": "count" }, "args_regex": { "content": "^\\d$" } }),
        ),
        (
            "fail",
            json!({ "kind": "tool_called", "tool": "write_file", "args": { "path": "other" } }),
        ),
        (
            "fail",
            json!({ "kind": "tool_called", "tool": "write_file", "count": { "min": 2 } }),
        ),
        (
            "pass",
            json!({ "kind": "tool_not_called", "tool": "write_file", "args_regex": { "path": "secret" } }),
        ),
        (
            "fail",
            json!({ "kind": "tool_not_called", "tool": "write_file" }),
        ),
        (
            "pass",
            json!({ "kind": "command", "run": "grep -q 3 count && test -e given" }),
        ),
        (
            "fail",
            json!({ "kind": "command", "run": "cat ../events.jsonl" }),
        ),
        (
            "fail",
            json!({ "kind": "command", "run": "sleep 60", "timeout": "50ms" }),
        ),
    ];
    let write = Reply::calls("write_file", json!({ "path": "count", "content": "3" }))
        .after(std::time::Duration::from_millis(300));
    let lab = Lab::served_by(&Server::start([write, Reply::says("{\"jars\": 3}\n")]));
    let (expected, specs): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    lab.case(
        "one",
        &Agent::react().files().live(),
        &["Count."],
        json!({ "deterministic": specs }),
    )
    .write("cases/one/input/workspace/given", "");
    assert_eq!(outcomes(&lab.grade(&["--live", "--update"]).1), expected);

    std::fs::remove_dir_all(lab.path("cases/one/input/workspace")).unwrap();
    let lab = lab.without_variables();
    let (ran, report) = lab.grade(&[]);
    assert_eq!(outcomes(&report), expected);
    assert_has(
        &ran.stdout,
        &[
            r#"contain "tins"; it is "{\"jars"#,
            "exited 1; it last printed \"cat: ",
        ],
    );
    lab.write(
        "cases/one/assertions.yaml",
        "deterministic: [{kind: command, run: 'true'}]",
    );
    assert_has(&lab.grade(&[]).0.exits(1).stdout, &["no recorded result"]);
}

#[test]
fn a_live_run_is_compared_with_its_recording() {
    let specs = json!({ "deterministic": [
        { "kind": "tool_invocation_parity" },
        { "kind": "tool_invocation_parity", "count_tolerance": 1 },
        { "kind": "tool_invocation_parity", "count_tolerance": 1, "arg_keys": true },
        { "kind": "event_sequence_distance", "threshold": 0.4, "filter": ["tool.invoke"] },
        { "kind": "event_sequence_distance", "threshold": 0.5, "filter": ["tool.invoke"] },
    ] });
    let (lab, agent) = (Lab::new(), Agent::react().files());
    lab.case(
        "one",
        &agent.clone().calling([call("list_files", json!({}))]),
        &["Go"],
        specs.clone(),
    );
    assert_eq!(outcomes(&lab.grade(&["--live", "--update"]).1), ["skip"; 5]);
    assert_eq!(outcomes(&lab.grade(&["--live"]).1), ["pass"; 5]);
    lab.case(
        "one",
        &agent.calling(vec![call("list_files", json!({ "path": "." })); 2]),
        &["Go"],
        specs,
    );
    assert_eq!(
        outcomes(&lab.grade(&["--live"]).1),
        ["fail", "pass", "fail", "fail", "pass"]
    );
}

#[test]
fn a_spec_that_could_not_fail_does_not_load() {
    for (spec, cause) in [
        (json!({ "kind": "final_answer" }), "`equals`"),
        (
            json!({ "kind": "final_answer", "regex": "a", "contain": "b" }),
            "unknown field `contain`",
        ),
        (json!({ "kind": "final_answer", "regex": "(" }), "regex"),
        (
            json!({ "kind": "tool_not_called", "tool": "a", "arg": {} }),
            "unknown field `arg`",
        ),
        (
            json!({ "kind": "event_not_emitted", "type": "tool.invok" }),
            "no event has the type",
        ),
        (
            json!({ "kind": "tool_called", "tool": "a", "count": 1 }),
            "such as {min: 1, max: 1}",
        ),
        (
            json!({ "kind": "event_count_bounds", "bounds": {} }),
            "`bounds`",
        ),
        (
            json!({ "kind": "event_sequence_distance", "threshold": 2 }),
            "`threshold`",
        ),
    ] {
        let lab = Lab::new();
        lab.case(
            "one",
            &Agent::react().calling([]),
            &["Go"],
            json!({ "deterministic": [spec] }),
        );
        assert_has(
            &lab.grade(&["--live"]).0.exits(1).stdout,
            &["deterministic[0]", cause],
        );
    }
    let lab = Lab::new();
    lab.case(
        "one",
        &Agent::react().calling([]),
        &["Go"],
        json!({ "deterministic": [{ "kind": "latency", "p99_ms": 1 }], "semantics": [] }),
    );
    lab.grade(&["--live"])
        .0
        .exits(0)
        .warns(&["`p99_ms`", "`semantics`"]);
}

#[test]
fn the_judge_grades_under_full_and_its_verdicts_replay() {
    let verdicts = [
        "```json\n{\"pass\": true, \"reason\": \"Polite.\"}\n```",
        "{\"pass\": false, \"reason\": \"No number.\"}",
        "Looks fine to me",
    ];
    let server = Server::start(verdicts.map(Reply::says));
    let lab = Lab::served_by(&server);
    let rubrics = json!({ "semantic": [{ "rubric": "It is polite." }, { "kind": "llm_judge", "rubric": "It gives a number." }] });
    lab.case("one", &Agent::react().calling([]), &["Go"], rubrics)
        .write("eval.yaml", "eval: {judge: {model: judge}}");
    assert_eq!(
        outcomes(&lab.grade(&["--live", "--update"]).1),
        ["skip", "skip"]
    );
    assert_has(
        &lab.grade(&["--full"]).0.exits(1).stdout,
        &["eval.judge.model"],
    );

    assert_eq!(
        outcomes(&lab.grade(&["--full", "--update", "--config=eval.yaml"]).1),
        ["pass", "fail"]
    );
    assert_has(
        server.bodies()[0].to_string(),
        &["\"model\":\"judge\"", "It is polite.", "Done."],
    );
    assert_eq!(outcomes(&lab.grade(&["--full"]).1), ["pass", "fail"]);
    assert_eq!(server.received().len(), 2);
    assert_has(
        &lab.grade(&["--full", "--live", "--config=eval.yaml"])
            .0
            .exits(1)
            .stdout,
        &["error: the judge's verdict is unreadable"],
    );
}
