//! What each family of models is sent.

use crate::exchange::against;
use crate::prelude::*;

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
