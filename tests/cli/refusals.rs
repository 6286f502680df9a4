//! What is learnt from a server's refusal, and what the user is told when nothing can be.

use crate::exchange::{against, holding};
use crate::prelude::*;

#[test]
fn the_other_api_is_learnt_from_a_refusal() {
    let advice =
        Reply::refusal("Function tools are not supported here. Please use /v1/responses instead.");
    for (model, refusal, wire, target) in [
        (
            "my-deployment",
            advice.clone(),
            Wire::Responses,
            "/v1/responses",
        ),
        (
            "gpt-6",
            Reply::status(404, "Not Found"),
            Wire::Chat,
            "/v1/chat/completions",
        ),
        (
            "gpt-6",
            Reply::refusal("Unsupported endpoint"),
            Wire::Chat,
            "/v1/chat/completions",
        ),
    ] {
        let agent = Wire::Chat.agent(json!({})).model(model);
        let (ran, received) = against(&agent, [refusal, wire.whole(&Said::listing()), wire.done()]);
        ran.answers("Done.");
        assert_eq!([&received[1].target, &received[2].target], [target; 2]);
    }
    let (ran, received) = against(
        &Wire::Chat.agent(json!({ "api": "chat_completions" })),
        [advice],
    );
    ran.fails("RUN_FAILED", &["/v1/responses"]);
    assert_eq!(received.len(), 1);
}

#[test]
fn a_refusal_teaches_what_a_name_does_not() {
    let sampled = json!({ "temperature": 0, "top_p": 0.5, "seed": 1 });
    let effort = json!({ "reasoning_effort": "low" });
    for (wire, role, refusal, dropped, warning) in [
        (
            Wire::Chat,
            &sampled,
            "Unsupported value: 'temperature' does not support 0",
            "temperature",
            "refuses temperature",
        ),
        (
            Wire::Chat,
            &sampled,
            "Unknown parameter: stream_options",
            "stream_options",
            "",
        ),
        (
            Wire::Responses,
            &effort,
            "'include' is not supported with this model",
            "include",
            "",
        ),
        (
            Wire::Messages,
            &sampled,
            "`temperature` and `top_p` cannot both be specified",
            "top_p",
            "refuses top_p",
        ),
        (
            Wire::Messages,
            &effort,
            "adaptive thinking is not supported on this model",
            "adaptive",
            "budget of 2048",
        ),
        (
            Wire::Gemini,
            &sampled,
            "Unknown name \"topP\" at 'generation_config'",
            "topP",
            "refuses top_p",
        ),
        (
            Wire::Gemini,
            &effort,
            "Thinking level is not supported for this model.",
            "thinkingLevel",
            "budget of 2048",
        ),
    ] {
        let replies = [
            Reply::refusal(refusal),
            wire.whole(&Said::listing()),
            wire.done(),
        ];
        let (ran, received) = against(&wire.agent(json!({})).role(role.clone()), replies);
        ran.answers("Done.").warns(&[warning]);
        assert_eq!(
            holding(&received, &format!("\"{dropped}\"")),
            [1, 0, 0],
            "{refusal}"
        );
    }
}

#[test]
fn a_refused_budget_becomes_adaptive_thinking() {
    let refusal = Reply::refusal(
        r#""thinking.type.enabled" is not supported. Use "thinking.type.adaptive"."#,
    );
    let agent = Wire::Messages.agent(json!({ "thinking": { "enabled": true } }));
    let (ran, received) = against(&agent, [refusal, Wire::Messages.done()]);
    ran.answers("Done.");
    assert_eq!(received[1].body["thinking"], json!({ "type": "adaptive" }));
}

#[test]
fn a_refused_value_or_effort_is_the_users_to_mend() {
    let role = json!({ "temperature": 9, "reasoning_effort": "max" });
    for (wire, refusal) in [
        (Wire::Chat, "temperature must be at most 2"),
        (
            Wire::Chat,
            "Unsupported value: 'reasoning_effort' does not support 'max'",
        ),
        (Wire::Chat, "Unsupported parameter: 'reasoning_effort'"),
        (
            Wire::Messages,
            "This model does not support effort level 'max'.",
        ),
    ] {
        let agent = wire.agent(json!({})).role(role.clone());
        let (ran, received) = against(&agent, [Reply::refusal(refusal)]);
        ran.fails("RUN_FAILED", &[refusal]);
        assert_eq!(received.len(), 1);
    }
}

#[test]
fn a_refusal_comes_with_the_setting_that_may_cure_it() {
    let newest = Wire::Chat.agent(json!({})).model("gpt-6");
    let streaming = Wire::Gemini.agent(json!({ "stream": true }));
    for (agent, status, advice) in [
        (&newest, 403, "`api: chat_completions`"),
        (&newest, 404, "ends in /v1"),
        (&streaming, 404, "`stream: false`"),
    ] {
        let (ran, _) = against(agent, [Reply::status(status, "No.")]);
        ran.fails("RUN_FAILED", &[advice]);
    }
    let own = Server::start([Reply::status(401, "No.")]);
    let agent = Wire::Chat.agent(json!({ "base_url": own.url() }));
    let operators = Server::start([]);
    Lab::served_by(&operators)
        .run(&["--allow-net=127.0.0.1"], &agent)
        .fails("RUN_FAILED", &["`api_key_env`", "--allow-key-env"]);
}

#[test]
fn a_wrong_lesson_leaves_the_first_refusal_in_the_error() {
    let refusals = [
        "max_completion_tokens is too large",
        "Use 'max_completion_tokens' instead.",
    ];
    let (ran, received) = against(
        &Agent::react().live().model("o3"),
        refusals.map(Reply::refusal),
    );
    ran.fails("RUN_FAILED", &refusals);
    assert_eq!(received.len(), 2);
}
