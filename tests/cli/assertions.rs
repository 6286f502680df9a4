//! Each kind of assertion, passing and failing.

use crate::prelude::*;

pub fn outcomes(report: &Value) -> Vec<&str> {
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
            json!({ "kind": "event_emitted", "type": "tool.called" }),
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
            json!({ "kind": "command", "run": concat!("cat ", env!("CARGO_MANIFEST_PATH")) }),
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
    let (ran, report) = lab.grade(&["--live"]);
    assert_has(
        &ran.exits(1).stdout,
        &["ERROR one", "every assertion was skipped"],
    );
    assert_eq!(outcomes(&report)[..5], ["skip"; 5]);
    assert_eq!(outcomes(&lab.grade(&["--live", "--update"]).1), ["pass"; 5]);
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
fn the_everyday_assertions_pass_and_fail() {
    let table = [
        (
            "pass",
            "kind: final_answer, contains: [Straße, $1], not_contains: [straße, jam]",
        ),
        ("fail", "kind: final_answer, contains: [Straße, jam]"),
        (
            "pass",
            "kind: final_answer, contains: STRASSE, regex: ^TEA, ignore_case: true",
        ),
        (
            "fail",
            "kind: final_answer, not_contains: STRASSE, ignore_case: true",
        ),
        (
            "pass",
            "kind: final_answer, contains_any: [jam, Tea], not_equals: Tea, not_regex: '^tea'",
        ),
        ("fail", "kind: final_answer, contains_any: [jam, tea]"),
        ("fail", r"kind: final_answer, not_regex: '\d'"),
        (
            "fail",
            "kind: final_answer, not_equals: [a, 'Tea for 2 in the Straße: $1,204.50.']",
        ),
        ("pass", "kind: final_answer, number: 1204.5"),
        ("pass", "kind: final_answer, number: 1200, tolerance: 0.5%"),
        ("fail", "kind: final_answer, number: 1200, tolerance: 4"),
        ("fail", "kind: final_answer, number: 2"),
        ("pass", "kind: tool_order, tools: [write_file, list_files]"),
        ("fail", "kind: tool_order, tools: [list_files, write_file]"),
        (
            "fail",
            "kind: tool_order, tools: [write_file, list_files], exact: true",
        ),
        (
            "pass",
            "kind: tool_order, tools: [write_file, read_file, list_files], exact: true",
        ),
        ("pass", "kind: steps, min: 4, max: 4"),
        ("fail", "kind: steps, max: 3"),
        ("pass", "kind: cost, max_usd: 0.04"),
        ("fail", "kind: cost, max_usd: 0.039"),
    ];
    let server = Server::start([
        Reply::calls("write_file", json!({ "path": "a", "content": "" })),
        Reply::calls("read_file", json!({ "path": "a" })),
        Reply::calls("list_files", json!({})),
        Reply::says("Tea for 2 in the Straße: $1,204.50."),
    ]);
    let prices = json!({ "priced": { "input_per_million": 1000, "output_per_million": 0 } });
    let agent = Agent::react()
        .files()
        .on("openai", json!({ "pricing": prices }))
        .model("priced");
    let lines = table.map(|(_, keys)| format!("- {{{keys}}}\n"));
    let lab = Lab::served_by(&server);
    lab.case("one", &agent, &["Go"], takes_a_turn()).write(
        "cases/one/assertions.yaml",
        format!("deterministic:\n{}", lines.concat()),
    );
    for flags in [&["--live", "--update"][..], &[]] {
        let (ran, report) = lab.grade(flags);
        assert_eq!(outcomes(&report), table.map(|it| it.0), "{ran}");
    }
}

#[test]
fn an_unknown_cost_is_within_no_limit() {
    let lab = Lab::served_by(&Server::start([Reply::says("Done.")]));
    let limit = json!({ "deterministic": [{ "kind": "cost", "max_usd": 100 }] });
    let ran = lab
        .case("one", &Agent::react().live(), &["Go"], limit)
        .grade(&["--live"])
        .0;
    assert_has(&ran.exits(1).stdout, &["ERROR one", "the cost is unknown"]);
}

/// Grades an agent that answers so, by an `assertions.yaml` of this text.
pub fn graded(answer: &str, assertions: &str) -> Ran {
    let lab = Lab::new();
    let agent = Agent::react().mocks([call("note", json!({ "v": "1.10", "n": 31 })), says(answer)]);
    lab.case("one", &agent, &["Go"], takes_a_turn())
        .write("cases/one/assertions.yaml", assertions);
    lab.grade(&["--live"]).0
}

#[test]
fn an_expected_value_means_its_text_as_written() {
    for (written, as_yaml) in [
        ("0x1F", "31"),
        ("+44", "44"),
        ("1.10", "1.1"),
        ("1e3", "1000"),
        ("True", "true"),
        ("null", ""),
    ] {
        for key in ["equals", "contains"] {
            let text = format!("deterministic:\n  - kind: final_answer\n    {key}: {written}");
            graded(written, &text).exits(0);
            graded(as_yaml, &text).exits(1);
        }
    }
    for (args, status) in [
        ("v: 1.10", 0),
        ("v: 1.1", 1),
        ("n: 31", 0),
        ("n: 31.0", 0),
        ("n: 0x1F", 1),
    ] {
        graded(
            "y",
            &format!("deterministic: [{{kind: tool_called, tool: note, args: {{{args}}}}}]"),
        )
        .exits(status);
    }
    let schema =
        "deterministic: [{kind: final_answer, json_schema: {const: 0x1F, maxLength: 4.0}}]";
    graded("31", schema).exits(1);
    graded("```json\n\"0x1F\"\n```", schema).exits(0);
}

#[test]
fn a_max_of_0_means_never_unless_a_min_is_above_it() {
    let lab = Lab::new();
    let agent = Agent::react()
        .files()
        .calling(vec![call("list_files", json!({ "path": "." })); 2]);
    for (count, outcome) in [
        (json!({ "max": 0 }), "fail"),
        (json!({ "min": 0, "max": 0 }), "fail"),
        (json!({ "min": 1, "max": 0 }), "pass"),
    ] {
        let specs = json!({ "deterministic": [
            { "kind": "tool_called", "tool": "list_files", "count": count },
            { "kind": "event_emitted", "type": "tool.invoke", "count": count },
            { "kind": "event_count_bounds", "bounds": { "tool.invoke": count } },
        ] });
        let (ran, report) = lab.case("one", &agent, &["Go"], specs).grade(&["--live"]);
        assert_eq!(outcomes(&report), [outcome; 3], "{ran}");
    }
}

#[test]
fn an_accent_matches_however_it_is_encoded() {
    let lab = Lab::new();
    let agent = Agent::react().mocks([says("Caf\u{e9}, cre\u{300}me")]);
    let rows = "id,question,city\na,?,Cafe\u{301}\nb,?,cr\u{e8}me\nc,?,Cafe\n";
    let (ran, _) = lab.suite(&agent, rows, json!({})).grade(&["--live"]);
    assert_has(&ran.exits(1).stdout, &["PASS a", "PASS b", "FAIL c"]);
}
