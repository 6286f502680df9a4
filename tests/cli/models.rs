//! What each family of models is sent, and what is learnt when a name tells nothing.

use crate::prelude::*;

fn against(agent: &Agent, replies: impl IntoIterator<Item = Reply>) -> (Ran, Vec<Received>) {
    let server = Server::start(replies);
    (
        Lab::served_by(&server).replayed(&[], agent),
        server.received(),
    )
}

/// Of the first request. `null` stands for a field that must be absent.
#[track_caller]
fn assert_sends(wire: Wire, agent: &Agent, fields: Value, warning: &str) {
    let (ran, received) = against(agent, [wire.whole(&Said::listing()), wire.done()]);
    ran.answers("Done.");
    let body = &received[0].body;
    let settings = body.get("generationConfig").unwrap_or(body);
    for (name, expected) in fields.as_object().unwrap() {
        assert_eq!(&settings[name], expected, "{name} in {body}");
    }
    match warning {
        "" => drop(ran.is_quiet()),
        _ => assert_eq!(ran.stderr.matches(warning).count(), 1, "{ran}"),
    }
}

fn thinking(signature: &str) -> Reply {
    let mut body = Wire::Messages.body(&Said::listing());
    let block = json!({ "type": "thinking", "thinking": "", "signature": signature });
    body["content"].as_array_mut().unwrap().insert(0, block);
    Reply::ok(body)
}

fn holding(received: &[Received], text: &str) -> Vec<usize> {
    let count = |request: &Received| request.body.to_string().matches(text).count();
    received.iter().map(count).collect()
}

#[test]
fn the_api_follows_the_model_unless_the_config_chooses() {
    for (model, api, wire, target) in [
        ("gpt-5.3", "auto", Wire::Chat, "/v1/chat/completions"),
        ("gpt-5.4-mini", "auto", Wire::Responses, "/v1/responses"),
        (
            "gpt-9",
            "chat_completions",
            Wire::Chat,
            "/v1/chat/completions",
        ),
        ("model-a", "responses", Wire::Responses, "/v1/responses"),
    ] {
        let agent = Wire::Chat.agent(json!({ "api": api })).model(model);
        let (ran, received) = against(&agent, [wire.done()]);
        ran.answers("Done.");
        assert_eq!(received[0].target, target);
    }
}

/// A proxy stands in for the host, so nothing leaves the machine.
#[test]
fn responses_is_the_default_on_openais_own_host() {
    let proxy = Server::start([Wire::Responses.done()]);
    let lab = Lab::served_by(&proxy).env("http_proxy", proxy.url());
    let lab = lab.env("OPENAI_BASE_URL", "http://api.openai.com/v1");
    lab.replayed(&[], &Agent::react().live().model("gpt-4o"))
        .answers("Done.");
    assert_eq!(
        proxy.received()[0].target,
        "http://api.openai.com/v1/responses"
    );
}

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
fn a_roles_sampling_is_sent_or_its_absence_is_told() {
    let all = json!({ "temperature": 0, "top_p": 0.5, "seed": 7 });
    let none = json!({ "temperature": null, "top_p": null, "topP": null });
    let gemini = json!({ "temperature": 0.0, "topP": 0.5, "seed": 7 });
    for (wire, model, fields, warning) in [
        (
            Wire::Chat,
            "model-a",
            json!({ "temperature": 0.0, "top_p": 0.5, "seed": 7 }),
            "",
        ),
        (
            Wire::Chat,
            "o3",
            none.clone(),
            "refuses temperature while it reasons",
        ),
        (
            Wire::Responses,
            "gpt-5.4",
            json!({ "temperature": 0.0, "seed": null }),
            "has no seed",
        ),
        (
            Wire::Responses,
            "gpt-7",
            none.clone(),
            "refuses top_p while it reasons",
        ),
        (
            Wire::Messages,
            "claude-3-7-sonnet",
            json!({ "temperature": 0.0, "top_p": 0.5 }),
            "has no seed",
        ),
        (
            Wire::Messages,
            "claude-sonnet-4-6",
            json!({ "temperature": 0.0, "top_p": null }),
            "top_p beside temperature",
        ),
        (Wire::Messages, "claude-opus-7", none, "refuses temperature"),
        (Wire::Gemini, "gemini-2.5-pro", gemini.clone(), ""),
        (Wire::Gemini, "gemini-4-neon", gemini, "ignores temperature"),
    ] {
        let agent = wire.agent(json!({})).model(model).role(all.clone());
        assert_sends(wire, &agent, fields, warning);
    }
}

#[test]
fn a_roles_effort_takes_each_models_form() {
    let adaptive = |effort| json!({ "thinking": { "type": "adaptive" }, "output_config": { "effort": effort } });
    let gemini = |key: &str, value: Value| json!({ "thinkingConfig": { key: value } });
    let budget =
        json!({ "thinking": { "type": "enabled", "budget_tokens": 2048 }, "max_tokens": 2304 });
    for (wire, model, effort, fields, warning) in [
        (
            Wire::Chat,
            "model-a",
            "high",
            json!({ "reasoning_effort": "high" }),
            "",
        ),
        (
            Wire::Responses,
            "gpt-6",
            "none",
            json!({ "reasoning": { "effort": "none" } }),
            "",
        ),
        (
            Wire::Messages,
            "claude-opus-4-6",
            "max",
            adaptive("max"),
            "",
        ),
        (
            Wire::Messages,
            "claude-opus-5",
            "minimal",
            adaptive("low"),
            "`low` is sent",
        ),
        (
            Wire::Messages,
            "claude-opus-5",
            "none",
            json!({ "thinking": { "type": "disabled" } }),
            "",
        ),
        (
            Wire::Messages,
            "claude-haiku-4-5",
            "low",
            budget,
            "budget of 2048",
        ),
        (
            Wire::Gemini,
            "gemini-3-pro",
            "low",
            gemini("thinkingLevel", json!("LOW")),
            "",
        ),
        (
            Wire::Gemini,
            "gemini-3-pro",
            "max",
            gemini("thinkingLevel", json!("XHIGH")),
            "`xhigh` is sent",
        ),
        (
            Wire::Gemini,
            "gemini-2.5-flash",
            "none",
            gemini("thinkingBudget", json!(0)),
            "",
        ),
        (
            Wire::Gemini,
            "gemini-2.5-flash",
            "high",
            gemini("thinkingBudget", json!(16384)),
            "budget of 16384",
        ),
    ] {
        let role = json!({ "model": model, "reasoning_effort": effort });
        assert_sends(wire, &wire.agent(json!({})).role(role), fields, warning);
    }
}

#[test]
fn a_claude_that_takes_no_budget_thinks_adaptively() {
    let fields = json!({ "thinking": { "type": "adaptive" }, "max_tokens": 256 });
    for (budget, warning) in [(None, ""), (Some(2000), "refuses thinking.budget_tokens")] {
        let agent = Wire::Messages
            .agent(json!({ "thinking": { "enabled": true, "budget_tokens": budget } }));
        assert_sends(
            Wire::Messages,
            &agent.model("claude-opus-4-7"),
            fields.clone(),
            warning,
        );
    }
}

#[test]
fn a_forced_call_gives_way_or_stops_a_budget() {
    for (model, choice, thinking, warning) in [
        ("claude-opus-4-5", "any", Value::Null, "thinking is off"),
        ("claude-opus-5", "any", json!({ "type": "adaptive" }), ""),
        (
            "claude-opus-5-5",
            "auto",
            json!({ "type": "adaptive" }),
            "cannot be forced",
        ),
    ] {
        let agent = Wire::Messages
            .agent(json!({ "thinking": { "enabled": true } }))
            .model(model);
        let agent = agent.with("agent.react", json!({ "tool_choice": "required" }));
        let fields = json!({ "tool_choice": { "type": choice }, "thinking": thinking });
        assert_sends(Wire::Messages, &agent, fields, warning);
    }
}

#[test]
fn bad_sampling_fails_the_boot() {
    for (role, cause) in [
        (
            json!({ "top_p": 1.5 }),
            "core.models.main: top_p must be from 0 to 1",
        ),
        (
            json!({ "temperature": -1 }),
            "core.models.main.temperature: must not be negative",
        ),
        (
            json!({ "reasoning_effort": "hihg" }),
            "did you mean `high`?",
        ),
    ] {
        let lab = Lab::served_by(&Server::start([]));
        lab.run(&[], &Agent::react().live().role(role))
            .fails("ENGINE_BOOT", &[cause]);
    }
}

#[test]
fn a_replay_notices_a_changed_temperature() {
    let lab = Lab::served_by(&Server::start([Reply::says("Done.")]));
    lab.replayed(
        &[],
        &Agent::react().live().role(json!({ "temperature": 0.25 })),
    );
    let bundle = lab.list("tapes").remove(0);
    lab.edit(bundle.join("input/config.yaml"), |text| {
        text.replace("0.25", "0.5")
    });
    let ran = lab.nexus(&["eval", "replay", bundle.to_str().unwrap()]);
    ran.fails("RUN_FAILED", &["temperature differs"]);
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

#[test]
fn bound_thinking_goes_back_only_while_all_before_it_is_unchanged() {
    for (model, max_messages, expected) in [
        ("claude-opus-5-5", 100, [0, 1, 2, 3]),
        ("claude-opus-5-5", 5, [0, 1, 2, 0]),
        ("claude-opus-4-6", 5, [0, 1, 2, 2]),
    ] {
        let agent =
            Wire::Messages.agent(json!({ "cache": { "enabled": true, "message_prefix": 2 } }));
        let agent = agent
            .model(model)
            .with("memory.capped", json!({ "max_messages": max_messages }));
        let replies = ["a", "b", "c"]
            .map(thinking)
            .into_iter()
            .chain([Wire::Messages.done()]);
        assert_eq!(
            holding(&against(&agent, replies).1, "signature"),
            expected,
            "{model}"
        );
    }
}

#[test]
fn a_new_system_prompt_drops_the_thinking_before_it_and_keeps_what_follows() {
    let activating = json!({ "stop_reason": "tool_use", "content": [
        { "type": "thinking", "thinking": "", "signature": "early" },
        { "type": "tool_use", "id": "s", "name": "activate_skill", "input": { "name": "jars" } },
    ] });
    let server = Server::start([
        Reply::ok(activating),
        thinking("late"),
        Wire::Messages.done(),
    ]);
    let lab = Lab::served_by(&server);
    lab.write(
        "skills/jars/SKILL.md",
        "---\nname: jars\ndescription: Counts.\n---\nCount twice.",
    );
    let agent = Wire::Messages.agent(json!({})).model("claude-fable-5-2");
    let agent = agent.with("skills", json!({ "scan_paths": ["skills"] }));
    lab.replayed(&["--allow-read=skills"], &agent)
        .answers("Done.");
    assert_eq!(holding(&server.received(), "\"early\""), [0, 0, 0]);
    assert_eq!(holding(&server.received(), "\"late\""), [0, 0, 1]);
}

#[test]
fn thinking_that_the_server_refuses_is_not_sent_again() {
    let refusal = Reply::refusal("messages.1.content.0: Invalid `signature` in `thinking` block");
    let replies = [
        thinking("stale"),
        refusal,
        thinking("fresh"),
        Wire::Messages.done(),
    ];
    let (ran, received) = against(&Wire::Messages.agent(json!({})), replies);
    ran.answers("Done.");
    assert_eq!(holding(&received, "\"stale\""), [0, 1, 0, 0]);
    assert_eq!(holding(&received, "\"fresh\""), [0, 0, 0, 1]);

    let mut body = Wire::Responses.body(&Said::listing());
    let item = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    body["output"].as_array_mut().unwrap().insert(0, item);
    let lost = Reply::status(
        404,
        json!({ "error": { "message": "Item with id 'rs_1' not found." } }),
    );
    let agent = Agent::react().files().live().model("gpt-6");
    let (ran, received) = against(&agent, [Reply::ok(body), lost, Wire::Responses.done()]);
    ran.answers("Done.");
    assert_eq!(holding(&received, "rs_1"), [0, 1, 0]);
}

#[test]
fn a_turn_that_began_without_thinking_may_have_to_end_so() {
    let refusal =
        Reply::refusal("Expected `thinking` or `redacted_thinking`, but found `tool_use`.");
    let replies = [
        Wire::Messages.whole(&Said::listing()),
        refusal,
        Wire::Messages.done(),
    ];
    let (ran, received) = against(
        &Wire::Messages.agent(json!({ "thinking": { "enabled": true } })),
        replies,
    );
    ran.answers("Done.").warns(&["thinking is off"]);
    assert_eq!(holding(&received, "budget_tokens"), [1, 1, 0]);
}

#[test]
fn gemini_by_an_unknown_name_gets_a_stand_in_signature_once_it_asks() {
    let refusal =
        Reply::refusal("Function call is missing a thought_signature in functionCall parts.");
    let replies = [
        Wire::Gemini.whole(&Said::listing()),
        refusal,
        Wire::Gemini.done(),
    ];
    let (ran, received) = against(&Wire::Gemini.agent(json!({})), replies);
    ran.answers("Done.");
    assert_eq!(holding(&received, "thoughtSignature"), [0, 0, 1]);
}

#[test]
fn anthropics_token_is_a_bearer_and_its_key_wins() {
    let token = "token-4d9e2a71c3";
    for (key, header, value) in [
        ("", "authorization", format!("Bearer {token}")),
        (KEY, "x-api-key", KEY.to_owned()),
    ] {
        let server = Server::start([Wire::Messages.whole(&Said::text(token))]);
        let lab = Lab::served_by(&server)
            .env("ANTHROPIC_API_KEY", key)
            .env("ANTHROPIC_AUTH_TOKEN", token);
        lab.replayed(&[], &Wire::Messages.agent(json!({})))
            .answers("[redacted]");
        assert_eq!(server.received()[0].headers[header], value);
    }
}
