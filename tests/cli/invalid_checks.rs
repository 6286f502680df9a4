//! An assertion that could not fail, or that is misplaced, fails its case.

use crate::assertions::graded;
use crate::prelude::*;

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
            json!({ "kind": "final_answer", "not_contains": [] }),
            "some text",
        ),
        (
            json!({ "kind": "final_answer", "number": "3,14" }),
            "one number",
        ),
        (json!({ "kind": "tool_order", "tools": [] }), "some `tools`"),
        (json!({ "kind": "steps", "min": 0 }), "a `max`"),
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
}

#[test]
fn a_misplaced_or_misnamed_assertion_fails_the_case() {
    for (text, cause) in [
        (
            "deterministic:\nkind: final_answer\nequals: x",
            "`kind` is outside the lists",
        ),
        (
            "deterministic:\n- kind: latency\np95_ms: 1",
            "`p95_ms` is outside",
        ),
        (
            "tests: [{type: final_answer, contains: x}]",
            "`tests` is outside",
        ),
        ("expected: x", "`expected` is outside"),
        (
            "deterministic:\n- kind: final_answer\n  regex: y\n  contains: #1",
            "put it in quotes",
        ),
        (
            "deterministic: [{kind: event_emitted, type: io.input, payload: {a: b}}]",
            "no key `payload`",
        ),
        (
            "deterministic: [{kind: event_emitted, type: io.input, negate: true}]",
            "no key `negate`",
        ),
        ("Deterministic: []", "`Deterministic` is outside"),
        (
            "checks: [{kind: final_answer, equals: x}]",
            "`checks` is outside",
        ),
        ("final_answer: {equals: x}", "`final_answer` is outside"),
        (
            "semantic: [{kind: final_answer, equals: x}]",
            "move it under `deterministic:`",
        ),
        ("semantic: [{rubrik: Polite}]", "needs a `rubric`"),
        (
            "deterministic: [{kind: token_budget, max_tokens: 1}]",
            "no key `max_tokens`",
        ),
        (
            "deterministic: [{kind: latency, p50_ms: 9999, p99_ms: 1}]",
            "no key `p99_ms`",
        ),
        (
            "deterministic: [{kind: event_emitted, type: io.input, were: {a: b}}]",
            "no key `were`",
        ),
        ("deterministic: [{kind: latency, p95: 1ms}]", "no key `p95`"),
        (
            "deterministic: [{kind: latency, equals: x}]",
            "no key `equals`",
        ),
        (
            "deterministic: [{kind: event_count_bounds, bounds: {tool.invoke: {mx: 1}}}]",
            "unknown field `mx`",
        ),
        (
            "deterministic: [{kind: event_count_bounds, bounds: {tool.invok: {max: 1}}}]",
            "write tool.invoke",
        ),
    ] {
        assert_has(&graded("y", text).exits(1).stdout, &["FAIL one", cause]);
    }

    graded(
        "y",
        "deterministic: [{kind: final_answer, equals: y, regex: null}]",
    )
    .exits(0);
    let remarks = "notes: Old.\nshared: &quick {kind: latency, p50_ms: 99999}\ndeterministic: [{<<: *quick, why: Speed}]";
    graded("y", remarks).exits(0).warns(&["`notes`", "`why`"]);

    let lab = Lab::new();
    lab.case("one", &Agent::react().calling([]), &["Go"], takes_a_turn())
        .write("cases/one/case.yaml", "name: one\nsemantic: [Polite]");
    assert_has(
        &lab.grade(&["--live"]).0.exits(1).stdout,
        &["move it to assertions.yaml"],
    );
}

#[test]
fn a_check_that_cannot_fail_is_invalid_and_has_no_score() {
    let lab = Lab::new();
    let agent = Agent::react()
        .files()
        .calling([call("list_files", json!({ "path": "." }))]);
    let grade = |specs: Value| {
        lab.case("one", &agent, &["Go"], json!({ "deterministic": specs }))
            .grade(&["--live"])
    };
    let typo = json!({ "type": "object", "properties": { "jars": { "minimun": 3 } } });
    for (specs, said) in [
        (json!([]), "no assertion that could fail"),
        (
            json!([{ "kind": "latency" }, { "kind": "token_budget" }]),
            "no assertion that could fail",
        ),
        (
            json!([{ "kind": "final_answer", "json_schema": typo }]),
            "properties.jars.minimun is no keyword of JSON Schema, so it would check nothing; write `minimum`",
        ),
        (
            json!([{ "kind": "final_answer", "regex": "yes|" }]),
            "that some answer would not match",
        ),
        (
            json!([{ "kind": "event_not_emitted", "type": "tool.invoke", "where": { "name": "bash" } }]),
            "has no tool named bash",
        ),
        (
            json!([{ "kind": "tool_not_called", "tool": "bash" }]),
            "has no tool named bash",
        ),
        (
            json!([{ "kind": "tool_not_called", "tool": "list_files", "args": { "pth": "." } }]),
            "has no argument pth",
        ),
        (
            json!([{ "kind": "tool_not_called", "tool": "list_files", "args_regex": { "pth": "." } }]),
            "has no argument pth",
        ),
        (
            json!([{ "kind": "tool_called", "tool": "list_files", "count": { "min": 0 } }]),
            "a `min` above 0 or a `max`",
        ),
        (
            json!([{ "kind": "event_not_emitted", "type": "tool.invoke", "where": { "tool": "list_files" } }]),
            "has no field tool",
        ),
        (
            json!([{ "kind": "event_not_emitted", "type": "llm.error", "where": { "Eror": "x" } }]),
            "has no field Eror",
        ),
        (
            json!([{ "kind": "event_not_emitted", "type": "kettle.boiled" }]),
            "no event has the type",
        ),
        (
            json!([{ "kind": "event_sequence_distance", "threshold": 1 }]),
            "any run would meet",
        ),
    ] {
        let (ran, report) = grade(specs);
        assert_has(&ran.exits(1).stdout, &["FAIL one", said]);
        let trial = &report["cases"][0];
        assert_eq!(
            [&trial["cause"], &trial["score"]],
            [&json!("invalid_check"), &Value::Null],
            "{ran}"
        );
    }
    // A config may lack one of the built-in tools, and a later one may have it.
    grade(json!([{ "kind": "tool_not_called", "tool": "shell" }, { "kind": "final_answer", "regex": "^[^x]*$" }]))
        .0
        .exits(0);
}
