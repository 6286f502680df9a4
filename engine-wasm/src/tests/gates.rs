//! One test for each hook of [`crate::gates::Gate`].

use super::*;
use crate::host::Host;

#[test]
fn screen_input_halts_before_any_model_call() {
    let config = config(json!({ "gate.stop_words": { "words": ["jars"] } }));
    let played = play(&config, FakeHost::replying([says("Unasked.")]));
    assert_eq!(played.halted_by().unwrap(), "nexus.gate.stop_words");
    assert!(played.host.bodies().is_empty());
}

#[test]
fn before_request_halts_and_begin_turn_counts_afresh() {
    let config = config(json!({ "tool.shell": {}, "gate.endless_loop": { "max_iterations": 2 } }));
    let host = FakeHost::replying([calls(&[command("ls")])]);
    let played = play_turns(request(&config), &["Again."], host);
    assert_eq!(played.halted_by().unwrap(), "nexus.gate.endless_loop");
    assert_eq!(played.host.bodies().len(), 4);
}

#[test]
fn before_request_may_wait() {
    let limit = json!({ "requests_per_minute": 2, "window_seconds": 10 });
    let config = config(json!({ "tool.shell": {}, "gate.rate_limiter": limit }));
    let step = calls(&[command("sleep 1")]);
    let replies = [step.clone(), step.clone(), step, says("Done.")];
    let played = play(&config, FakeHost::replying(replies));
    assert_eq!(played.host.send_times(), [0, 1000, 10_000, 11_000]);
    assert!(played.host.warnings().contains("waiting 8s"));
}

#[test]
fn after_response_feeds_the_budget() {
    let config = config(json!({ "tool.shell": {}, "gate.token_budget": { "max_tokens": 1000 } }));
    let costly = Served::ok(json!({
        "choices": [{ "message": { "content": "One." }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 1000, "completion_tokens": 1 },
    }));
    let played = play_turns(request(&config), &["Again."], FakeHost::replying([costly]));
    assert_eq!(played.halted_by().unwrap(), "nexus.gate.token_budget");
    assert_eq!(played.host.bodies().len(), 1);
}

#[test]
fn offers_hides_a_tool_and_refuses_its_call() {
    let config = config(json!({ "tool.shell": {}, "gate.tool_filter": { "exclude": ["shell"] } }));
    let replies = [calls(&[command("ls")]), says("Done.")];
    let played = play(&config, FakeHost::replying(replies));
    assert_eq!(played.host.bodies()[0].get("tools"), None);
    assert!(played.results()[0].contains("vetoed"));
    assert!(played.host.scripts().is_empty());
}

#[test]
fn before_call_asks_the_human() {
    let config = config(json!({
        "tool.shell": {},
        "gate.approval_policy": { "rules": [{ "match": { "tool": "shell" } }] },
        "io.test": { "hitl_responses": ["reject", "allow"] },
    }));
    let replies = [calls(&[command("rm"), command("ls")]), says("Done.")];
    let played = play(&config, FakeHost::replying(replies));
    assert!(played.results()[0].contains("vetoed"));
    assert_eq!(played.host.scripts(), ["ls"]);
}

#[test]
fn time_limit_ends_a_command_and_keeps_its_output() {
    let limit = json!({ "default_timeout": "2s" });
    let config = config(json!({ "tool.shell": {}, "gate.tool_timeout": limit }));
    let replies = [calls(&[command("sleep 9")]), says("Done.")];
    let played = play(&config, FakeHost::replying(replies));
    assert!(played.results()[0].starts_with("sleep 9\nERROR: shell timed out after 2s"));
    assert_eq!(played.host.elapsed(), 2000);
}

fn redacting() -> Value {
    let safety = json!({ "action": "redact", "scan_tool_results": true });
    config(json!({ "tool.shell": {}, "gate.content_safety": safety }))
}

#[test]
fn screen_result_edits_what_the_model_sees() {
    let replies = [calls(&[command("mail a@b.test")]), says("Done.")];
    let played = play(&redacting(), FakeHost::replying(replies));
    assert_eq!(last_message(&played.host.bodies()[1]), "mail [REDACTED]");
}

#[test]
fn the_next_turn_sees_the_reviewed_answer() {
    let second_request = |config: &Value, first_answers: [&str; 2]| {
        let host = FakeHost::replying(first_answers.map(says));
        let played = play_turns(request(config), &["Again."], host);
        played.host.bodies().pop().unwrap()["messages"].to_string()
    };
    let redacted = second_request(&redacting(), ["Ask a@b.test", "Ok."]);
    assert!(redacted.contains("Ask [REDACTED]") && !redacted.contains("a@b"));

    let blocking = config(json!({ "gate.content_safety": {} }));
    assert!(!second_request(&blocking, ["Ask a@b.test", "Ok."]).contains("a@b"));

    let shortening = config(json!({ "gate.output_length": { "max_chars": 5 } }));
    let shortened = second_request(&shortening, ["Far too long.", "Ok."]);
    assert!(shortened.contains("Ok.") && !shortened.contains("Far too"));
}

#[test]
fn review_asks_the_same_model_under_the_same_prompt() {
    let mut config = config(json!({
        "agent.react": { "system_prompt": "Be exact." },
        "gate.json_schema": { "schema": { "type": "integer" } },
    }));
    config["core"]["models"]["balanced"] = json!({ "model": "another" });
    let played = play(&config, FakeHost::replying([says("Three."), says(3)]));
    assert_eq!(played.answer(), "3");
    let retry = &played.host.bodies()[1];
    assert_eq!(retry["model"], "model-a");
    assert_eq!(retry["messages"][0]["content"], "Be exact.");
    assert_eq!(retry["messages"][2]["content"], "Three.");
}

#[test]
fn reviews_last_measures_the_answer_that_goes_out() {
    let config = config(json!({
        "gate.output_length": { "max_chars": 10 },
        "gate.content_safety": { "action": "redact" },
    }));
    let played = play(&config, FakeHost::replying([says("somebody@example.test")]));
    assert_eq!(played.answer(), "[REDACTED]");
    assert_eq!(played.host.bodies().len(), 1);
}
