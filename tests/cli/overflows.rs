//! Requests that do not fit a model's window, and limits on a reply that do not.

use crate::prelude::*;
use crate::worker::{SUMMARY, asks_for_summary};

fn cause_of(refusal: Reply) -> (Value, usize) {
    let server = Server::start([refusal]);
    let request = Agent::react().live().request_with(json!({}));
    let mut response = Lab::served_by(&server).inspect(&[], &request).response();
    (response["error"]["cause"].take(), server.received().len())
}

fn summarising(max_tokens: u64) -> Agent {
    let agent = Agent::react()
        .shell()
        .live()
        .role(json!({ "max_tokens": max_tokens }));
    agent.with("memory.compaction", json!({ "protect_recent": 2 }))
}

fn limits(server: &Server) -> Vec<u64> {
    server
        .bodies()
        .iter()
        .map(|it| it["max_tokens"].as_u64().unwrap())
        .collect()
}

/// A server as vLLM is, which counts the limit on the reply against the window.
fn with_window(tokens: u64, steps: usize) -> Server {
    let taken = std::sync::Mutex::new(0..steps);
    Server::answering(move |body| {
        let (input, limit) = (
            body["messages"].to_string().len() as u64 / 4,
            body["max_tokens"].as_u64().unwrap(),
        );
        match body {
            _ if input + limit > tokens => Reply::refusal(&format!(
                "This model's maximum context length is {tokens} tokens. However, you requested {} tokens ({input} in the messages, {limit} in the completion).",
                input + limit
            )),
            _ if asks_for_summary(body) => Reply::says(SUMMARY),
            _ if taken.lock().unwrap().next().is_some() => {
                Reply::calls("shell", json!({ "command": "printf %02000d 1" }))
            }
            _ => Reply::says("Done."),
        }
    })
}

#[test]
fn an_overflow_is_known_by_its_code_its_status_or_its_words() {
    let coded = |status, code: Value| {
        Reply::status(
            status,
            json!({ "error": { "code": code, "message": "No." } }),
        )
    };
    let mut refusals = vec![
        coded(400, json!("context_length_exceeded")),
        coded(503, json!("context_length_exceeded")),
        coded(200, json!("context_length_exceeded")),
        coded(400, json!(1261)),
        Reply::status(413, "<html>"),
        Reply::status(
            500,
            json!({ "error": { "type": "exceed_context_size_error" } }),
        ),
        Reply::status(
            400,
            json!({ "object": "error", "code": "context_length_exceeded", "message": "No." }),
        ),
        Reply::status(
            400,
            json!({ "error": { "message": "Provider returned error", "metadata": { "raw": "prompt is too long" } } }),
        ),
    ];
    refusals.extend(
        [
            "Current length is 70000 while limit is 65536",
            "The maximum input length is 8192 tokens",
            "Input too long: 9000 input tokens, limit is 8192",
            "Range of input length should be [1, 3000]",
            "Input exceeds the max input token limit",
            "total tokens exceeds the model's max of 3000",
            "too many tokens: size limit exceeded by 12",
            "prompt tokens (9000) exceed model maximum (8192)",
        ]
        .map(Reply::refusal),
    );
    for (index, refusal) in refusals.into_iter().enumerate() {
        assert_eq!(cause_of(refusal), (json!("prompt_too_long"), 1), "{index}");
    }
}

#[test]
fn a_code_or_a_status_wins_over_the_words() {
    let error =
        json!({ "error": { "message": "Too many tokens, please wait before trying again." } });
    assert_eq!(
        cause_of(Reply::status(429, error)),
        (json!("rate_limit"), 4)
    );
    let error = json!({ "error": { "code": "tool_use_failed", "message": "It wrote: the context window" } });
    assert_eq!(cause_of(Reply::status(400, error)).0, "agent_error");
}

#[test]
fn a_limit_above_the_models_own_is_lowered_to_that_for_the_run() {
    for refusal in [
        "max_tokens is too large: 100000. This model supports at most 16384 completion tokens, whereas you provided 100000.",
        "max_tokens: 100000 > 16384, which is the maximum allowed number of output tokens for claude-x-20250929",
        "max_tokens=100000 cannot be greater than max_model_len=16384. Please request fewer output tokens.",
        "a maxOutputTokens value of 100000 but the supported range is from 1 (inclusive) to 16385 (exclusive)",
    ] {
        let server = Server::start([
            Reply::refusal(refusal),
            Reply::calls("shell", json!({ "command": "true" })),
            Reply::says("Done."),
        ]);
        let ran = Lab::served_by(&server).replayed(&[], &summarising(100_000));
        ran.answers("Done.")
            .warns(&["max_tokens of 100000 does not fit"]);
        assert_eq!(limits(&server), [100_000, 16_384, 16_384]);
    }
    assert_eq!(
        cause_of(Reply::refusal("max_tokens must be at least 1000")),
        (json!("provider_refusal"), 1)
    );
}

#[test]
fn an_overflow_that_counts_the_limit_lowers_it_as_far_as_a_reply_is_of_use() {
    let server = Server::answering(|body| {
        let limit = &body["max_tokens"];
        Reply::refusal(&format!(
            "It exceeds the maximum context length: 90 from the input and {limit} for the answer."
        ))
    });
    Lab::served_by(&server)
        .run(&[], &summarising(1500))
        .exits(1);
    assert_eq!(limits(&server), [1500, 750, 375, 256]);
}

#[test]
fn a_rate_limit_that_speaks_of_output_tokens_lowers_nothing() {
    let error =
        json!({ "code": "rate_limit_exceeded", "message": "The output tokens must be reduced." });
    let server = Server::start([Reply::ok(json!({ "error": error })), Reply::says("Done.")]);
    Lab::served_by(&server)
        .run(&[], &summarising(9000))
        .answers("Done.");
    assert_eq!(limits(&server), [9000, 9000]);
}

#[test]
fn a_thinking_budget_shrinks_with_the_limit() {
    let refusal = Reply::refusal("input length and `max_tokens` exceed context limit");
    let server = Server::start(vec![refusal; 5].into_iter().chain([Wire::Messages.done()]));
    let thinking = json!({ "thinking": { "enabled": true, "budget_tokens": 16_000 } });
    let agent = Wire::Messages
        .agent(thinking)
        .role(json!({ "max_tokens": 8000 }));
    Lab::served_by(&server).run(&[], &agent).answers("Done.");
    assert_eq!(limits(&server), [24_000, 12_000, 6000, 3000, 1500, 750]);
    let budgets = server
        .bodies()
        .into_iter()
        .map(|mut it| it["thinking"]["budget_tokens"].take());
    assert_eq!(
        Value::from_iter(budgets),
        json!([16_000, 6000, 3000, 1500, 1024, null])
    );
}

#[test]
fn a_limit_that_crowds_out_the_input_is_lowered_and_summaries_still_come() {
    let server = with_window(8192, 30);
    Lab::served_by(&server)
        .replayed(&[], &summarising(32_000))
        .answers("Done.");
    assert_eq!(limits(&server)[..3], [32_000, 16_000, 8000]);
    let summaries = server
        .bodies()
        .iter()
        .filter(|it| asks_for_summary(it) && it["max_tokens"].as_u64() < Some(4000))
        .count();
    assert!((1..5).contains(&summaries), "{summaries}");
}

#[test]
fn a_leg_that_overflows_gets_a_summary_and_the_others_are_not_asked_again() {
    let steps = std::sync::Mutex::new(0..6);
    let server = Server::answering(move |body| match body["model"].as_str() {
        _ if asks_for_summary(body) => Reply::says(SUMMARY),
        Some("small") if body["messages"].to_string().len() > 8000 => {
            Reply::refusal("prompt is too long")
        }
        Some("small") => Reply::says(""),
        _ if steps.lock().unwrap().next().is_some() => {
            Reply::calls("shell", json!({ "command": "printf %02000d 1" }))
        }
        _ => Reply::says("Done."),
    });
    let legs = json!({ "fanout": true, "providers": [{ "model": "large" }, { "model": "small" }] });
    let agent = summarising(0)
        .with("provider.fanout", json!({}))
        .models(json!({ "default": "main", "main": legs }));
    let ran = Lab::served_by(&server).replayed(&[], &agent);
    assert!(
        !ran.answers("Done.").stderr.contains("going on without"),
        "{ran}"
    );
    let steps = server
        .bodies()
        .into_iter()
        .filter(|it| !asks_for_summary(it));
    let (large, small): (Vec<_>, Vec<_>) = steps.partition(|it| it["model"] == "large");
    assert!(large.len() == 7 && small.len() > 7);
    assert_has(small[small.len() - 1].to_string(), &[SUMMARY]);
}
