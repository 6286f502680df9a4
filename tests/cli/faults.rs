//! A provider's fault is retried or fails the run. It is never the model's answer.

use crate::prelude::*;

/// The run, and how many requests it made.
fn against(
    vendor: &str,
    settings: Value,
    replies: impl IntoIterator<Item = Reply>,
) -> (Ran, usize) {
    let server = Server::start(replies);
    (
        Lab::served_by(&server).run(&[], &Agent::react().files().on(vendor, settings)),
        server.received().len(),
    )
}

#[test]
fn a_passing_fault_is_retried_on_every_provider_and_then_fails() {
    for vendor in ["openai", "anthropic", "gemini"] {
        for (reply, cause) in [
            (
                Reply::status(529, json!({ "error": { "message": "overloaded" } })),
                "HTTP 529: overloaded",
            ),
            (
                Reply::status(502, "<html>\n<h1>Bad Gateway</h1>"),
                "HTTP 502: <html> <h1>Bad Gateway",
            ),
            (Reply::ok("<html>Sign in</html>"), "not a model's reply"),
            (
                Reply::ok(json!({ "error": { "message": "upstream" } })),
                "carried an error: upstream",
            ),
            (
                Reply::ok(json!({ "choices": [], "candidates": [] })),
                "held no",
            ),
            (
                Reply::ok(
                    json!({ "choices": [{ "message": {} }], "candidates": [{}], "content": [] }),
                ),
                "held no text",
            ),
            (Reply::hang_up(), "connection"),
        ] {
            let (ran, requests) = against(vendor, json!({}), [reply]);
            ran.fails("RUN_FAILED", &[vendor, cause, "4 attempts"]);
            assert_eq!(requests, 4);
        }
    }
}

#[test]
fn what_cannot_succeed_is_not_retried() {
    for (vendor, reply, cause) in [
        (
            "openai",
            Reply::status(401, json!({ "error": "bad key" })),
            "HTTP 401: bad key",
        ),
        (
            "openai",
            Reply::status(
                429,
                json!({ "error": { "code": "insufficient_quota", "message": "pay" } }),
            ),
            "pay",
        ),
        (
            "openai",
            Reply::status(503, "").header("x-should-retry", "false"),
            "503",
        ),
        (
            "openai",
            Reply::ok(json!({ "error": { "code": 402, "message": "credits" } })),
            "credits",
        ),
        (
            "openai",
            Reply::message(json!({ "content": "Half an" }), "content_filter"),
            "content filter",
        ),
        (
            "openai",
            Reply::ok("").header("content-length", "99999999"),
            "64 MiB",
        ),
        (
            "anthropic",
            Reply::ok(
                json!({ "content": [{ "type": "text", "text": "Half" }], "stop_reason": "refusal" }),
            ),
            "refusal",
        ),
        (
            "gemini",
            Reply::ok(json!({ "promptFeedback": { "blockReason": "SAFETY" } })),
            "SAFETY",
        ),
        (
            "gemini",
            Reply::ok(json!({ "candidates": [{ "finishReason": "RECITATION" }] })),
            "RECITATION",
        ),
    ] {
        let (ran, requests) = against(vendor, json!({}), [reply]);
        ran.fails("RUN_FAILED", &[cause]);
        assert_eq!(requests, 1, "{cause}");
    }
}

#[test]
fn each_attempt_is_journaled_and_a_billed_one_is_counted() {
    let billed = Reply::ok(json!({ "choices": [], "usage": { "prompt_tokens": 7 } }));
    let server = Server::start([
        Reply::status(429, "").header("retry-after", "0.2"),
        Reply::hang_up(),
        billed,
        Reply::says("At last."),
    ]);
    let (ran, journal) = Lab::served_by(&server).journaled(&[], &Agent::react().live());
    let response = ran.answers("At last.").response();
    let attempts = payloads(&journal, "llm.error");
    assert_eq!(
        (
            attempts.len(),
            &attempts[0]["RetryInMs"],
            &response["tokens"]["input"]
        ),
        (3, &json!(200), &json!(17))
    );
    assert!(response["latency_ms"].as_u64().unwrap() >= 200);
}

#[test]
fn a_wait_that_does_not_fit_fails_at_once() {
    let in_the_body = json!({ "error": { "details": [{ "retryDelay": "3600s" }] } });
    let limited = || Reply::status(429, "");
    for reply in [
        limited().header("retry-after", "3600"),
        limited().header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
        Reply::status(429, in_the_body),
    ] {
        against("gemini", json!({}), [reply])
            .0
            .fails("RUN_FAILED", &["429", "deadline"]);
    }
}

#[test]
fn the_retry_keys_have_their_effect() {
    let quick = |key: &str, value: Value| json!({ "retry": { "initial_delay": "1h", "max_delay": "1ms", key: value } });
    assert_eq!(
        against(
            "openai",
            quick("enabled", json!(false)),
            [Reply::status(503, "")]
        )
        .1,
        1
    );
    assert_eq!(
        against(
            "openai",
            quick("max_retries", json!(1)),
            [Reply::status(503, "")]
        )
        .1,
        2
    );
    assert_eq!(
        against(
            "openai",
            quick("statuses", json!([404])),
            [Reply::status(404, ""), Reply::status(503, "")]
        )
        .1,
        2
    );
}

#[test]
fn a_cut_off_call_does_not_run_and_is_not_sent_back_broken() {
    let call = |arguments: &str| json!({ "id": "c", "function": { "name": "write_file", "arguments": arguments } });
    let calls = [
        call(r#"{"path":"a","content":""}"#),
        call(r#"{"path":"b","content":"hal"#),
    ];
    let server = Server::start([
        Reply::message(json!({ "tool_calls": calls }), "length"),
        Reply::says("Done."),
    ]);
    let results = Lab::served_by(&server)
        .run(&[], &Agent::react().files().live())
        .answers("Done.")
        .results();
    assert_eq!(results[0], "Wrote 0 bytes to a");
    assert_has(&results[1], &["ERROR: ", "token limit"]);
    assert_eq!(
        server.bodies()[1]["messages"][1]["tool_calls"][1]["function"]["arguments"],
        "{}"
    );

    // Anthropic closes the JSON of a call that it cuts, so the call looks whole.
    let cut = json!({ "type": "tool_use", "id": "t", "name": "write_file", "input": { "path": "a", "content": "hal" } });
    let replies = [
        json!({ "content": [cut], "stop_reason": "max_tokens" }),
        json!({ "content": [], "stop_reason": "end_turn" }),
    ];
    assert_has(
        &against("anthropic", json!({}), replies.map(Reply::ok))
            .0
            .results()[0],
        &["token limit"],
    );
}

#[test]
fn a_doubtful_answer_comes_with_a_warning() {
    let openai = |reply| against("openai", json!({}), [reply]).0;
    openai(Reply::message(json!({ "content": "Half an" }), "length"))
        .answers("Half an")
        .warns(&["cut off", "max_tokens"]);
    openai(Reply::ok(
        json!({ "choices": [{ "message": { "content": "Free." } }] }),
    ))
    .answers("Free.")
    .warns(&["no usage"]);
    openai(Reply::message(json!({ "content": null }), "stop"))
        .answers("")
        .warns(&["empty"]);
    let cut = json!({ "candidates": [{ "content": { "parts": [{ "text": "Half" }] }, "finishReason": "MAX_TOKENS" }] });
    against("gemini", json!({}), [Reply::ok(cut)])
        .0
        .answers("Half")
        .warns(&["cut off"]);
}

#[test]
fn a_placeholder_key_is_not_scrubbed_from_an_answer() {
    against(
        "openai",
        json!({ "api_key": "anything" }),
        [Reply::says("Ask anything.")],
    )
    .0
    .answers("Ask anything.");
}

#[test]
fn the_name_of_the_token_limit_follows_the_server() {
    let refusal = Reply::status(
        400,
        json!({ "error": { "message": "Use 'max_completion_tokens' instead." } }),
    );
    for (force_reasoning, expected) in [(false, [false, true, true]), (true, [true, false, false])]
    {
        let server = Server::start([
            refusal.clone(),
            Reply::calls("list_files", json!({})),
            Reply::says("Done."),
        ]);
        let settings = json!({ "force_reasoning": force_reasoning, "retry": { "enabled": false } });
        Lab::served_by(&server)
            .run(&[], &Agent::react().files().on("openai", settings))
            .answers("Done.");
        let names = server.bodies().into_iter().map(|body| {
            (
                body["max_completion_tokens"] == 256,
                body["max_tokens"] == 256,
            )
        });
        assert_eq!(
            names.collect::<Vec<_>>(),
            expected.map(|new_name| (new_name, !new_name))
        );
    }
}
