//! We read what Python's `json` writes, and what we write survives `splitlines()`.

use crate::prelude::*;

const LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

/// `SURROGATES` in the value's JSON becomes an escaped emoji, and then half of one.
fn with_surrogates(value: &Value) -> String {
    value
        .to_string()
        .replace("SURROGATES", r"\ud83c\udf75 \ud83e")
}

fn send(lab: &Lab, request: String) -> Ran {
    lab.finish(lab.spawn(&["eval", "--inspect-mode"], request))
}

#[test]
fn surrogates_are_read_in_a_config_an_input_a_reply_and_a_calls_arguments() {
    let decoded = "🍵 \u{fffd}";
    let config = with_surrogates(&Agent::react().mocks([says("SURROGATES")]).0);
    let request = json!({ "schema": 1, "config_inline": config, "user_input": "Hi" });
    send(&Lab::new(), request.to_string()).answers(decoded);

    let arguments = with_surrogates(&json!({ "path": "a", "content": "SURROGATES" }));
    let call = json!({ "function": { "name": "write_file", "arguments": arguments } });
    let reply = json!({ "choices": [{ "message": { "content": "SURROGATES" } }] });
    let server = Server::start([
        Reply::message(json!({ "tool_calls": [call] }), "tool_calls"),
        Reply::ok(with_surrogates(&reply)),
    ]);
    let request = with_surrogates(&Agent::react().files().live().asked("SURROGATES"));
    let ran = send(&Lab::served_by(&server), request);
    assert_eq!(ran.answers(decoded).results(), ["Wrote 8 bytes to a"]);
    assert_eq!(server.bodies()[0]["messages"][0]["content"], decoded);
}

#[test]
fn metadata_may_hold_half_an_emoji_and_nan() {
    let mut request = Agent::react().calling([]).request();
    request["metadata"] = json!({ "row": "SURROGATES", "score": "NAN" });
    let ran = send(
        &Lab::new(),
        with_surrogates(&request).replace("\"NAN\"", "NaN"),
    );
    assert_has(
        &ran.exits(0).stdout,
        &[r#"{"row":"\ud83c\udf75 \ud83e","score":null}"#],
    );
}

#[test]
fn a_whole_number_may_have_a_point() {
    let agent = Agent::react()
        .files()
        .with("gate.endless_loop", json!({ "max_iterations": 8.0 }))
        .mocks([call("list_files", json!({}))]);
    let calls_under = |max_turns: f64| {
        let mut request = agent.request();
        (request["schema"], request["max_turns"]) = (json!(1.0), json!(max_turns));
        Lab::new().inspect(&[], &request)
    };
    assert_eq!(calls_under(2.0).results().len(), 2);
    assert_eq!(calls_under(0.0).results().len(), 8);
    calls_under(2.5).fails("INVALID_REQUEST", &["max_turns"]);
}

#[test]
fn a_reply_may_count_tokens_with_a_point_and_hold_nan() {
    let reply = r#"{"logprob": NaN,
        "choices": [{"message": {"content": "Ok."}}],
        "content": [{"type": "text", "text": "Ok."}],
        "candidates": [{"content": {"parts": [{"text": "Ok."}]}}],
        "usage": {"prompt_tokens": 8.0, "input_tokens": 8.0},
        "usageMetadata": {"promptTokenCount": 8.0}}"#;
    let lab = Lab::served_by(&Server::start([Reply::ok(reply)]));
    for vendor in ["anthropic", "gemini", "openai"] {
        let ran = lab.run(&[], &Agent::react().on(vendor, json!({})));
        assert_eq!(ran.answers("Ok.").response()["tokens"]["input"], 8);
    }
}

#[test]
fn a_case_may_be_written_by_python() {
    let lab = Lab::new();
    let count = json!({ "kind": "event_emitted", "type": "io.input", "count": { "max": 1.0 } });
    let answer = json!({ "kind": "final_answer", "equals": "SURROGATES" });
    let agent = Agent::react().mocks([says("🍵 \u{fffd}")]);
    lab.case("one", &agent, &[], json!({}))
        .write(
            "cases/one/input/inputs.yaml",
            with_surrogates(&json!({ "inputs": ["SURROGATES"] })),
        )
        .write(
            "cases/one/assertions.yaml",
            with_surrogates(&json!({ "deterministic": [count, answer] })),
        );
    lab.grade(&["--live"]).0.exits(0);
}

#[test]
fn no_line_of_a_response_a_journal_or_stderr_holds_a_line_break() {
    let text = String::from_iter(LINE_BREAKS);
    let server = Server::start([
        Reply::calls(&text, json!({ "x": text })),
        Reply::says(&text),
    ]);
    let lab = Lab::served_by(&server);
    let mut agent = Agent::react().live();
    agent.0[format!("odd{text}key")] = json!(1);
    let config = agent.0.to_string().replace(&text, r"\u0085\u2028\u2029");
    let request = json!({ "schema": 1, "config_inline": config, "user_input": text, "metadata": { "x": text } });
    let ran = lab.inspect(&["--record=tapes"], &request);
    let journal = lab.read(lab.list("tapes")[0].join("journal/events.jsonl"));
    ran.answers(&text).warns(&["odd"]);
    for written in [&ran.stdout, &ran.stderr, &journal] {
        assert!(!written.contains(LINE_BREAKS), "{written}");
    }
    assert_eq!(
        lab.inspect(&["--replay=tapes"], &request).stdout,
        ran.stdout
    );
}
