//! Summaries, and the clearing of old results.

use std::sync::atomic::Ordering;

use crate::prelude::*;
use crate::worker::{SUMMARY, Worker, asks_for_summary, terminal_agent};

const SUMMARISERS: [(&str, &str); 2] = [
    ("memory.compaction", "protect_recent"),
    ("memory.summary_buffer", "max_recent"),
];

/// Each step reads 1,000 bytes of `shelf`, twice over.
fn reader(steps: usize, window_bytes: usize) -> (Worker, Lab) {
    let worker = Worker::start(steps, window_bytes, |step| {
        Reply::calls_each(
            "read_file",
            [2 * step, 2 * step + 1]
                .map(|offset| json!({ "path": "shelf", "offset": offset, "length": 1000 })),
        )
    });
    let lab = Lab::served_by(&worker.server).env("NEXUS_EVAL_WORKSPACE", "project");
    lab.write("project/shelf", "jam ".repeat(1000));
    (worker, lab)
}

fn agent(id: &str, settings: Value) -> Agent {
    Agent::new("agent.react", json!({ "system_prompt": "Be exact." }))
        .files()
        .live()
        .with(id, settings)
}

fn messages(body: &Value) -> &[Value] {
    body["messages"].as_array().unwrap()
}

/// `S` for a summary's request, and for a step the number of messages after the system prompt.
fn course(server: &Server) -> String {
    let each = |body: &Value| {
        if asks_for_summary(body) {
            "S".to_owned()
        } else {
            (messages(body).len() - 1).to_string()
        }
    };
    Vec::from_iter(server.bodies().iter().map(each)).join(" ")
}

#[track_caller]
fn assert_well_formed(server: &Server) {
    for body in server
        .bodies()
        .iter()
        .filter(|body| !asks_for_summary(body))
    {
        let [system, task, rest @ ..] = messages(body) else {
            panic!("{body}")
        };
        assert_eq!(system["content"], "Be exact.");
        assert!(
            task["content"]
                .as_str()
                .unwrap()
                .starts_with("Check the pantry.")
        );
        let calls = rest
            .iter()
            .flat_map(|it| it["tool_calls"].as_array())
            .flatten()
            .map(|call| &call["id"]);
        let results = rest
            .iter()
            .filter(|it| it["role"] == "tool")
            .map(|it| &it["tool_call_id"]);
        assert!(
            calls.eq(results) && rest.iter().all(|it| it["role"] != "system"),
            "{body}"
        );
    }
}

#[test]
fn a_summary_follows_the_task_as_the_users_and_keeps_whole_steps() {
    for (id, recent) in SUMMARISERS {
        let (worker, lab) = reader(6, usize::MAX);
        let agent = agent(id, json!({ "message_threshold": 12, recent: 2 }));
        let response = lab
            .replayed(&[], &agent)
            .answers("Done.")
            .is_quiet()
            .response();
        assert_eq!(course(&worker.server), "1 4 7 10 S 4 7 10");
        assert_eq!(response["tokens"], json!({ "input": 80, "output": 24 }));
        assert_well_formed(&worker.server);
        let bodies = worker.server.bodies();
        assert!(!bodies[4]["messages"][0].to_string().contains("jam"));
        assert_has(
            bodies[4]["messages"][1].to_string(),
            &["Check the pantry.", "read_file", "jam jam"],
        );
        assert_eq!(bodies[5]["messages"][1]["role"], "user");
        assert_has(
            bodies[5]["messages"][1].to_string(),
            &["Prior Context", SUMMARY],
        );
    }
}

#[test]
fn each_strategy_has_its_threshold_and_none_fires_at_every_step() {
    for (settings, expected) in [
        (
            json!({ "strategy": "turn_count", "turn_threshold": 3, "protect_recent": 0 }),
            "1 4 7 S 4 7 10 S 4",
        ),
        (
            json!({ "strategy": "token_estimate", "token_threshold": 4000, "chars_per_token": 2 }),
            "1 4 7 10 S 4 7 10",
        ),
        (
            json!({ "message_threshold": 1, "protect_recent": 6 }),
            "1 4 7 S 7 10 S 7 10",
        ),
    ] {
        let (worker, lab) = reader(6, usize::MAX);
        lab.run(&[], &agent("memory.compaction", settings))
            .answers("Done.");
        assert_eq!(course(&worker.server), expected);
    }
}

#[test]
fn the_role_and_the_prompt_are_the_configs() {
    let asked = |settings: Value, has_quick: bool| {
        let (worker, lab) = reader(2, usize::MAX);
        lab.write("prompt.md", "From the file.");
        let mut agent = agent("memory.summary_buffer", settings);
        agent.0["plugins"]["nexus.memory.summary_buffer"]["message_threshold"] = 5.into();
        agent.0["plugins"]["nexus.memory.summary_buffer"]["max_recent"] = 1.into();
        agent.0["core"]["models"][if has_quick { "quick" } else { "other" }] =
            json!({ "model": "model-b" });
        lab.run(&["--allow-read=prompt.md"], &agent)
            .answers("Done.")
            .is_quiet();
        let body = worker
            .server
            .bodies()
            .into_iter()
            .find(asks_for_summary)
            .unwrap();
        json!([body["model"], body["messages"][0]["content"]])
    };
    assert_eq!(
        asked(json!({ "prompt": "Sum up." }), false),
        json!(["model-a", "Sum up."])
    );
    assert_eq!(
        asked(
            json!({ "prompt": "Sum up.", "prompt_file": "prompt.md" }),
            true
        ),
        json!(["model-b", "From the file."])
    );
    assert_eq!(asked(json!({ "model_role": "other" }), false)[0], "model-b");
}

#[test]
fn the_gate_has_room_made_and_halts_only_if_that_cannot_help() {
    for (id, _) in SUMMARISERS {
        let (worker, lab) = reader(30, 16_000);
        let gated = |tokens: u64| {
            agent(id, json!({}))
                .with(
                    "gate.context_window",
                    json!({ "max_context_tokens": tokens }),
                )
                .with("gate.endless_loop", json!({ "max_iterations": 31 }))
        };
        lab.replayed(&[], &gated(3000)).answers("Done.").is_quiet();
        assert_eq!(worker.refusals.load(Ordering::Relaxed), 0);
        assert_well_formed(&worker.server);

        let (worker, lab) = reader(30, usize::MAX);
        lab.run(&[], &gated(20))
            .answers("")
            .warns(&["context_window ended the turn"]);
        assert_eq!(course(&worker.server), "1 S");
    }
}

#[test]
fn a_providers_context_error_brings_a_summary_and_cannot_loop() {
    for (id, _) in SUMMARISERS {
        let (worker, lab) = reader(30, 20_000);
        lab.replayed(&[], &agent(id, json!({}))).answers("Done.");
        assert!((1..10).contains(&worker.refusals.load(Ordering::Relaxed)));
        assert_well_formed(&worker.server);
    }
    let (worker, lab) = reader(30, 20_000);
    lab.run(&[], &agent("memory.simple", json!({}))).fails(
        "RUN_FAILED",
        &["maximum context length", "nexus.memory.compaction"],
    );
    assert_eq!(worker.refusals.load(Ordering::Relaxed), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn the_terminal_agent_stays_inside_a_window_of_128_000_tokens() {
    let worker = Worker::start(30, usize::MAX, |_| {
        Reply::calls(
            "shell",
            json!({ "command": "yes 'a line of a long log' | head -9999" }),
        )
    });
    Lab::served_by(&worker.server)
        .replayed(&[], &terminal_agent())
        .answers("Done.")
        .is_quiet();
    assert!((200_000..300_000).contains(&worker.widest.load(Ordering::Relaxed)));
    assert_has(
        worker.server.bodies()[0]["tools"].to_string(),
        &["edit_file", "search_files", "read_lines", "read_image"],
    );
}

#[test]
fn each_vendors_context_error_is_known_and_one_that_stays_fails_the_run() {
    for (wire, refusal) in [
        (
            Wire::Messages,
            Reply::refusal("prompt is too long: 210000 tokens > 200000 maximum"),
        ),
        (
            Wire::Messages,
            Reply::status(413, "Request exceeds the maximum size"),
        ),
        (
            Wire::Messages,
            Wire::Messages.whole(&Said::text("So").ending("model_context_window_exceeded")),
        ),
        (
            Wire::Gemini,
            Reply::refusal(
                "The input token count (9) exceeds the maximum number of tokens allowed (8).",
            ),
        ),
        (
            Wire::Responses,
            Reply::ok(
                json!({ "status": "failed", "error": { "code": "context_length_exceeded", "message": "Too much." } }),
            ),
        ),
        (
            Wire::Chat,
            Reply::refusal("the request exceeds the available context size, try increasing it"),
        ),
    ] {
        let (step, summary) = (
            wire.whole(&Said::listing()),
            wire.whole(&Said::text(SUMMARY)),
        );
        let agent = wire.agent(json!({})).with("memory.compaction", json!({}));
        let server = Server::start([step.clone(), refusal.clone(), summary.clone(), wire.done()]);
        Lab::served_by(&server).run(&[], &agent).answers("Done.");
        assert_has(server.bodies()[3].to_string(), &[SUMMARY]);

        let server = Server::start([step, refusal.clone(), summary, refusal]);
        Lab::served_by(&server)
            .run(&[], &agent)
            .fails("RUN_FAILED", &["no summary could shorten"]);
        assert_eq!(server.bodies().len(), 4);
    }
}

#[test]
fn a_fallback_follows_when_no_summary_helps() {
    let server = Server::answering(|body| match body["model"].as_str() {
        Some("model-a") => Reply::refusal("prompt is too long"),
        _ => Reply::says("Done."),
    });
    let chain =
        json!({ "default": "main", "main": [{ "model": "model-a" }, { "model": "model-b" }] });
    let agent = agent("memory.compaction", json!({}))
        .with("provider.fallback", json!({}))
        .models(chain);
    Lab::served_by(&server).run(&[], &agent).answers("Done.");
}

#[test]
fn an_earlier_summary_reaches_the_next_one_whole() {
    let facts: String = (0..300).map(|number| format!("FACT{number}. ")).collect();
    let (summary, steps) = (facts.clone(), std::sync::atomic::AtomicUsize::new(0));
    let server = Server::answering(move |body| match body.to_string().len() {
        20_000.. => Reply::refusal("prompt is too long"),
        _ if asks_for_summary(body) => Reply::says(&summary),
        _ if steps.fetch_add(1, Ordering::Relaxed) == 70 => Reply::says("Done."),
        _ => Reply::calls(
            "write_file",
            json!({ "path": "a", "content": "jam ".repeat(99) }),
        ),
    });
    Lab::served_by(&server)
        .run(
            &[],
            &agent("memory.compaction", json!({ "message_threshold": 999 })),
        )
        .answers("Done.")
        .is_quiet();
    let bodies = server.bodies();
    let later = &bodies[bodies
        .iter()
        .position(|body| body.to_string().contains("FACT"))
        .unwrap()..];
    assert!(
        later.iter().any(asks_for_summary)
            && later
                .iter()
                .all(|body| body.to_string().contains(facts.trim()))
    );
}

#[test]
fn a_summary_has_its_own_limit_and_is_not_used_cut_off() {
    let (step, cut) = (
        Reply::calls("list_files", json!({})),
        Reply::message(json!({ "content": "The agent was" }), "length"),
    );
    let server = Server::start([step.clone(), step, cut.clone(), cut, Reply::says("Done.")]);
    let agent = agent(
        "memory.compaction",
        json!({ "message_threshold": 5, "protect_recent": 1 }),
    );
    let request = agent.request_with(json!({ "sampling": { "max_tokens": 9 } }));
    Lab::served_by(&server)
        .inspect(&[], &request)
        .answers("Done.")
        .warns(&["cut it off twice"]);
    assert_eq!(course(&server), "1 3 S S 5");
    assert_eq!(
        [1, 2].map(|at| server.bodies()[at]["max_tokens"].clone()),
        [9, 256]
    );
}

#[test]
fn a_summary_that_fails_is_empty_or_is_rejected_loses_nothing_and_is_tried_again() {
    let step = Reply::calls("list_files", json!({}));
    let approval = json!({ "enabled": true, "match": { "size_threshold_bytes": 5 } });
    for (setback, cause) in [
        (Reply::refusal("Not now."), "Not now."),
        (Reply::says(" "), "empty"),
        (Reply::says(SUMMARY), "not approved"),
    ] {
        let replies = [
            &step,
            &step,
            &setback,
            &step,
            &step,
            &Reply::says("Fine"),
            &Reply::says("Done."),
        ];
        let server = Server::start(replies.map(Reply::clone));
        let agent = agent(
            "memory.compaction",
            json!({ "message_threshold": 5, "protect_recent": 1, "require_approval": approval }),
        );
        Lab::served_by(&server)
            .replayed(&[], &agent)
            .answers("Done.")
            .warns(&["with no summary", cause]);
        assert_eq!(course(&server), "1 3 S 5 7 S 3");
    }
}

#[test]
fn a_summary_that_lacks_a_required_kind_is_asked_for_once_more() {
    let step = call("list_files", json!({}));
    for (kinds, summaries) in [
        (
            json!(null),
            &["## Preserved Kinds: decision", "Second."][..],
        ),
        (
            json!(["decision"]),
            &["## Preserved Kinds: error, Decision"],
        ),
    ] {
        let settings = json!({ "message_threshold": 5, "max_recent": 1, "quality_retry": true, "require_preserved_kinds": kinds });
        let replies = [step.clone(), step.clone()]
            .into_iter()
            .chain(summaries.iter().map(says));
        let agent = Agent::react()
            .files()
            .with("memory.summary_buffer", settings)
            .calling(replies);
        let (ran, journal) = Lab::new().journaled(&[], &agent);
        ran.answers("Done.");
        assert_has(
            payloads(&journal, "llm.request")
                .last()
                .unwrap()
                .to_string(),
            &[summaries.last().unwrap()],
        );
        assert_eq!(
            payloads(&journal, "memory.compacted"),
            [&json!({ "MessageCount": 4, "PrevCount": 5 })]
        );
    }
}

#[test]
fn a_summary_is_no_turn_but_is_held_to_the_token_budget() {
    let (worker, lab) = reader(6, usize::MAX);
    let agent = agent("memory.compaction", json!({ "message_threshold": 12 }));
    let mut request = agent.request();
    request["max_turns"] = 7.into();
    lab.inspect(&[], &request).answers("Done.");
    assert!(course(&worker.server).contains('S'));

    let ceiling = json!({ "dimension": "source_plugin", "match": "nexus.memory.compaction", "max_input_tokens": 9 });
    lab.run(
        &[],
        &agent.with("gate.token_budget", json!({ "ceilings": [ceiling] })),
    )
    .answers("")
    .warns(&["token_budget ended the turn"]);
}

#[test]
fn an_old_result_is_cleared_for_good_once_the_model_has_seen_it() {
    let cleared = |settings: Value| {
        let (worker, lab) = reader(3, usize::MAX);
        lab.replayed(&[], &agent("memory.tool_result_clear", settings))
            .answers("Done.");
        assert_well_formed(&worker.server);
        let count = |body: &Value| {
            body.to_string()
                .matches(r#"cleared=\"true\" original_size=\"10"#)
                .count()
        };
        (
            Vec::from_iter(worker.server.bodies().iter().map(count)),
            course(&worker.server),
        )
    };
    assert_eq!(cleared(json!({ "age_turns": 0 })).0, [0, 0, 2, 4]);
    assert_eq!(cleared(json!({ "age_turns": 2 })).0, [0, 0, 0, 2]);
    assert_eq!(
        cleared(json!({ "age_turns": 1, "drop_strategy": "full_drop" })).1,
        "1 4 4 4"
    );
    for kept in [
        json!({ "enabled": false }),
        json!({ "size_bytes_threshold": 2000 }),
        json!({ "preserve_recent_kinds": ["ok"] }),
    ] {
        let mut settings = kept;
        settings["age_turns"] = 0.into();
        assert_eq!(cleared(settings).0, [0; 4]);
    }
}

#[test]
fn a_repeated_call_clears_its_earlier_result_but_not_an_error() {
    let long = "n".repeat(200);
    let reads = ["a", &long, "a", &long].map(|path| call("read_file", json!({ "path": path })));
    let calls = [call("write_file", json!({ "path": "a", "content": long }))]
        .into_iter()
        .chain(reads);
    let (_, journal) = Lab::new().journaled(
        &[],
        &Agent::react()
            .files()
            .with("memory.tool_result_clear", json!({}))
            .calling(calls),
    );
    let reasons = payloads(&journal, "memory.tool_result_cleared")
        .into_iter()
        .map(|it| json!([it["reason"], it["cleared_at_turn"]]));
    assert_eq!(Value::from_iter(reasons), json!([["subsequent_call", 4]]));
}
