//! `router.metadata` and `provider.fanout`.

use std::sync::Barrier;
use std::time::Duration;

use crate::prelude::*;

fn models_asked(server: &Server) -> Vec<Value> {
    server
        .bodies()
        .into_iter()
        .map(|mut body| body["model"].take())
        .collect()
}

fn routed(settings: Value) -> Agent {
    let mut agent = Agent::react()
        .files()
        .live()
        .with("agent.subagent", json!({}))
        .with("router.metadata", settings);
    agent.0["core"]["models"]["deep"] = json!({ "model": "model-deep" });
    agent
}

#[test]
fn the_first_rule_that_matches_picks_the_model() {
    let (step, spawn) = (
        Reply::calls("list_files", json!({})),
        Reply::calls("spawn_subagent", json!({ "task": "Count." })),
    );
    let server = Server::start([
        step.clone(),
        spawn,
        Reply::says("Six."),
        step,
        Reply::says("Done."),
    ]);
    let rules = json!([
        { "name": "helpers", "match": { "metadata.task_kind": "subagent", "role": "" }, "use": "model-small" },
        { "match": { "tags.source_plugin": "nexus.agent.react", "metadata.iteration": { "gte": 2 } }, "role": "deep" },
        { "match": { "metadata.iteration": 1 }, "use": "model-second" },
    ]);
    let agent = routed(json!({ "rules": rules, "default_model": "model-usual" }));
    let lab = Lab::served_by(&server);
    lab.replayed(&[], &agent).answers("Done.").is_quiet();
    assert_eq!(
        models_asked(&server),
        [
            "model-usual",
            "model-second",
            "model-small",
            "model-deep",
            "model-deep"
        ]
    );
    assert!(
        lab.holds("tapes", r#""_routed_rule":"helpers""#)
            && lab.holds("tapes", r#""_routed_rule":"rule#1""#)
    );
}

#[test]
fn a_routed_model_goes_to_one_provider_and_a_gates_retry_follows_it() {
    let server = Server::start(
        ["Far too long.", "Done."].map(|text| Wire::Messages.whole(&Said::text(text))),
    );
    let agent = routed(json!({ "default_model": "claude-haiku-4-5" }))
        .with("llm.anthropic", json!({}))
        .with("gate.output_length", json!({ "max_chars": 5 }));
    Lab::served_by(&server).run(&[], &agent).answers("Done.");
    assert_eq!(models_asked(&server), ["claude-haiku-4-5"; 2]);
}

#[test]
fn a_requests_model_wins_over_the_rules_and_its_sampling_follows_them() {
    let server = Server::start([Reply::says("Done.")]);
    let (lab, agent) = (
        Lab::served_by(&server),
        routed(json!({ "default_role": "deep" })),
    );
    for fields in [
        json!({ "model": "openai/model-mine" }),
        json!({ "sampling": { "seed": 7 } }),
    ] {
        lab.inspect(&[], &agent.request_with(fields))
            .answers("Done.");
    }
    assert_eq!(models_asked(&server), ["model-mine", "model-deep"]);
    assert_eq!(server.bodies()[1]["seed"], 7);
}

#[test]
fn a_rule_keeps_its_provider_when_the_request_names_a_model() {
    let spawn = Reply::calls("spawn_subagent", json!({ "task": "Count." }));
    let server = Server::start([spawn, Wire::Messages.done(), Reply::says("Done.")]);
    let rule = json!({ "match": { "metadata.task_kind": "subagent" }, "use": "claude-haiku-4-5" });
    let agent = routed(json!({ "rules": [rule] })).with("llm.anthropic", json!({}));
    Lab::served_by(&server)
        .inspect(
            &[],
            &agent.request_with(json!({ "model": "openai/model-b" })),
        )
        .answers("Done.");
    assert_eq!(server.received()[1].target, "/v1/messages");
}

#[test]
fn a_rule_that_cannot_work_is_named() {
    let with = |rule: Value| run(&routed(json!({ "rules": [rule] })).calling([]));
    with(json!({ "use": "a" })).fails("ENGINE_BOOT", &["rules[0]", "condition"]);
    with(json!({ "match": { "role": "a" } })).fails("ENGINE_BOOT", &["needs `use`"]);
    with(json!({ "match": { "rol": "a" }, "use": "a" })).fails("ENGINE_BOOT", &["match.rol"]);
    with(json!({ "match": { "metadata.iteration": { "gt": 1, "lt": 3 } }, "use": "a" }))
        .fails("ENGINE_BOOT", &["{gte: 3}"]);
    with(json!({ "match": { "tags.tenant": "a" }, "use": "a" }))
        .answers("Done.")
        .warns(&["always empty"]);
}

fn fanned(settings: Value) -> Agent {
    let price =
        |dollars: u64| json!({ "input_per_million": dollars, "output_per_million": dollars });
    let pricing = json!({ "model-a": price(3), "model-b": price(2), "model-c": price(1) });
    let legs = ["model-a", "model-b", "model-c"]
        .map(|model| json!({ "provider": "nexus.llm.openai", "model": model }));
    let models = json!({ "default": "panel", "panel": { "fanout": true, "providers": legs }, "critic": { "model": "model-j" } });
    Agent::react()
        .files()
        .on("openai", json!({ "pricing": pricing }))
        .models(models)
        .with("provider.fanout", settings)
}

#[test]
fn legs_overlap_only_the_winners_calls_run_and_tokens_count_once() {
    let all_in = Barrier::new(3);
    let server = Server::answering(move |body| {
        all_in.wait();
        match body["messages"][1] {
            Value::Null => Reply::calls(
                "write_file",
                json!({ "path": body["model"], "content": "" }),
            ),
            _ => Reply::says(&body["model"]),
        }
    });
    let agent = fanned(json!({ "strategy": "heuristic", "heuristic": { "prefer": "cheapest" } }))
        .with("gate.endless_loop", json!({ "max_iterations": 2 }));
    let request = agent.request_with(json!({ "max_turns": 2 }));
    let ran = Lab::served_by(&server).replayed_request(&["--max-steps=6"], &request);
    assert_eq!(
        ran.answers("\"model-c\"").is_quiet().results(),
        ["Wrote 0 bytes to model-c"]
    );
    let response = ran.response();
    assert_eq!(
        [
            &response["tokens"]["input"],
            &response["trajectory"]["final_metrics"]["total_prompt_tokens"]
        ],
        [60, 60]
    );
    assert!((response["cost_usd"].as_f64().unwrap() - 2.0 * 13.0 * 6e-6).abs() < 1e-12);
    assert!(
        server.bodies()[3..]
            .iter()
            .all(|body| body["messages"].as_array().unwrap().len() == 3)
    );
}

#[test]
fn each_strategy_picks_its_reply() {
    let heuristic =
        |prefer: &str| json!({ "strategy": "heuristic", "heuristic": { "prefer": prefer } });
    for (settings, winner) in [
        (json!({}), "First."),
        (json!({ "strategy": "user" }), "First."),
        (heuristic("longest"), "The longest."),
        (heuristic("shortest"), "Tiny"),
        (heuristic("fastest"), "First."),
    ] {
        run(&fanned(settings).mocks(["First.", "The longest.", "Tiny"].map(says))).answers(winner);
    }

    run(&fanned(json!({})).mocks([" ", "Second.", "Third."].map(says))).answers("Second.");

    let server = Server::answering(|body| match body["model"].as_str().unwrap() {
        "model-a" => Reply::message(json!({ "content": "Long, but cut o" }), "length"),
        "model-b" => Reply::says("Whole."),
        _ => Reply::says("No."),
    });
    Lab::served_by(&server)
        .run(
            &[],
            &fanned(json!({ "strategy": "heuristic", "heuristic": { "require_finish": true } })),
        )
        .answers("Whole.");
}

#[test]
fn the_judge_has_its_role_and_the_request_and_may_fail() {
    let judged = |verdict: &str| {
        let agent = fanned(json!({ "strategy": "llm_judge", "judge": { "role": "critic" } }));
        Lab::new().journaled(
            &[],
            &agent.mocks(["Plum.", "Pear.", "Fig.", verdict].map(says)),
        )
    };
    let (ran, journal) = judged("```json\n{\"chosen_index\": 2, \"reason\": \"Ripe.\"}\n```");
    ran.answers("Fig.");
    assert_has(
        payloads(&journal, "llm.request")
            .last()
            .unwrap()
            .to_string(),
        &["model-j", "fanout_judge", "Check the pantry.", "Pear."],
    );
    judged(r#"{"chosen_index": 3}"#)
        .0
        .answers("Plum.")
        .warns(&["names no reply"]);
}

#[test]
fn a_failed_or_late_leg_is_left_out_and_none_at_all_fails_the_run() {
    let serving = |last: Reply| {
        Server::answering(move |body| match body["model"].as_str().unwrap() {
            "model-a" => Reply::stalled(),
            "model-b" => Reply::refusal("Not today."),
            _ => last.clone(),
        })
    };
    let agent = fanned(json!({ "deadline_ms": 2000 }));
    Lab::served_by(&serving(Reply::says("Done.")))
        .replayed(&[], &agent)
        .answers("Done.")
        .warns(&["without model-a", "raise deadline_ms", "Not today."]);
    let hasty = fanned(json!({ "deadline_ms": 200 }));
    let ran = Lab::served_by(&serving(Reply::stalled()))
        .replayed_request(&[], &hasty.request_with(json!({})));
    assert_eq!(
        ran.fails("RUN_FAILED", &["no model replied"]).response()["cost_usd"],
        Value::Null
    );

    let server = Server::start([Reply::says("Done.").after(Duration::from_millis(20))]);
    Lab::served_by(&server)
        .run(&[], &fanned(json!({ "deadline_ms": 0 })))
        .answers("Done.")
        .is_quiet();
}

#[test]
fn every_leg_passes_the_gates() {
    let asked = |gate: &str, settings: Value, answer: &str| {
        let server = Server::start([Reply::says("Done.")]);
        Lab::served_by(&server)
            .run(&[], &fanned(json!({})).with(gate, settings))
            .answers(answer);
        let mut models = models_asked(&server);
        models.sort_by_key(Value::to_string);
        models
    };
    let rule = json!({ "match": { "model": "model-a" }, "default_choice": "reject" });
    assert_eq!(
        asked("gate.approval_policy", json!({ "rules": [rule] }), "Done."),
        ["model-b", "model-c"]
    );
    assert_eq!(
        asked("gate.token_budget", json!({ "max_tokens": 10 }), "Done."),
        ["model-a"]
    );
    assert!(asked("gate.token_budget", json!({ "max_tokens": 1 }), "").is_empty());

    let looping = fanned(json!({}))
        .with("gate.endless_loop", json!({ "max_iterations": 2 }))
        .mocks([call("list_files", json!({}))]);
    assert_eq!(run(&looping).answers("").results().len(), 2);
}
