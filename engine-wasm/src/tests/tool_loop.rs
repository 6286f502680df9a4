use super::*;

fn with_shell() -> Value {
    config(json!({ "tool.shell": {} }))
}

#[test]
fn every_field_of_the_response_is_real() {
    let request = Request {
        metadata: Some(r#"{"n":1}"#.to_owned()),
        ..request(&with_shell())
    };
    let replies = [
        calls(&[command("sleep 2")]).after(100),
        says("Three.").after(100),
    ];
    let played = play_turns(request, &[], FakeHost::replying(replies));
    assert_eq!(played.answer(), "Three.");
    let response = played.response;
    let call = &response.tool_calls[0];
    assert_eq!(call.tool, "shell");
    assert_eq!(call.args.as_deref(), Some(r#"{"command":"sleep 2"}"#));
    assert_eq!(call.result_summary, "sleep 2");
    assert_eq!(call.duration_ms, 2000);
    assert_eq!((response.tokens.input, response.tokens.output), (20, 6));
    assert_eq!(response.latency_ms, 2200);
    assert_eq!(response.metadata.unwrap(), r#"{"n":1}"#);
    assert_eq!(response.session_id.unwrap().len(), 32);
}

#[test]
fn a_config_that_does_not_parse_is_named_by_its_path() {
    let request = Request {
        config_path: Some("agent.yaml".to_owned()),
        ..request(&json!([]))
    };
    let played = play_turns(request, &[], FakeHost::replying([says("Unasked.")]));
    let message = played.response.error.unwrap().message;
    assert!(message.ends_with("(in agent.yaml)"), "{message}");
}

#[test]
fn a_mistaken_call_goes_back_to_the_model() {
    let mistakes = calls(&[("dance", json!({})), ("shell", json!({}))]);
    let played = play(&with_shell(), FakeHost::replying([mistakes, says("Oh.")]));
    assert_eq!(played.answer(), "Oh.");
    assert!(played.results()[0].contains("unknown tool"));
    assert!(last_message(&played.host.bodies()[1]).starts_with("Error: "));
    assert!(played.host.scripts().is_empty());
}

#[test]
fn max_turns_lets_the_last_calls_run() {
    let request = Request {
        max_turns: 2,
        ..request(&with_shell())
    };
    let played = play_turns(request, &[], FakeHost::replying([calls(&[command("ls")])]));
    assert_eq!(played.answer(), "");
    assert_eq!(played.halted_by().unwrap(), "max_turns");
    assert_eq!(played.host.scripts(), ["ls", "ls"]);
}

#[test]
fn a_call_that_the_token_limit_cut_does_not_run() {
    let call = json!({ "function": { "name": "shell", "arguments": r#"{"command":"rm"}"# } });
    let cut = completion(json!({ "tool_calls": [call] }), "length");
    let played = play(&with_shell(), FakeHost::replying([cut, says("Done.")]));
    assert!(played.results()[0].contains("cut this call short"));
    assert!(played.host.scripts().is_empty());
}

#[test]
fn retries_back_off_and_then_fail_the_run_with_its_work_kept() {
    let retry = json!({ "backoff": "exponential", "max_retries": 2 });
    let config = config(json!({ "tool.shell": {}, "llm.openai": { "retry": retry } }));
    let replies = [calls(&[command("ls")]), Served::status(503)];
    let played = play(&config, FakeHost::replying(replies));
    assert_eq!(played.host.send_times(), [0, 0, 1000, 3000]);
    assert_eq!(played.results(), ["ls"]);
    let message = played.response.error.unwrap().message;
    assert!(message.contains("after 3 attempts"), "{message}");
}
