//! The request and the response of schema 2.

use crate::prelude::*;

fn kettle() -> Agent {
    Agent::react().mocks([says("The kettle is on.")])
}

#[test]
fn schema_2_is_pinned() {
    let server = Server::start([
        Reply::calls(
            "write_file",
            json!({ "path": "jam.txt", "content": "pear\n" }),
        ),
        Reply::calls("count_jars", json!({ "shelf": 2 })),
        Reply::says("Three."),
    ]);
    let lab = Lab::served_by(&server);
    let pricing = json!({ "pricing": { "model-b": { "input_per_million": 1e5, "output_per_million": 5e5 } } });
    lab.write(
        "agent.yaml",
        Agent::react().files().on("openai", pricing).0.to_string(),
    )
    .write("project/README", "");
    let request = json!({
        "schema": 2, "config_path": "agent.yaml", "max_turns": 8, "metadata": { "id": 7 },
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": "Count." }],
        "model": "openai/model-b", "sampling": { "temperature": 0.5, "max_tokens": 99 },
        "workspace": "project", "files": { "jam.txt": "plum\n" },
        "checks": [{ "kind": "final_answer", "equals": "Four." }],
        "tools": [{ "name": "count_jars", "description": "Counts.", "parameters": { "type": "object" } }],
    });
    assert_in_protocol(&request);
    let (_, lines) =
        lab.session(&["--record=tapes"], &request)
            .play(|line| match line["type"].as_str() {
                Some("tool_call") => result_for(line, 3),
                _ => end(),
            });
    let refused = lab.inspect(&[], &json!({ "schema": 2 })).stdout;
    // Recordings are found by the digest, so it is pinned too.
    let recording = lab.list("tapes").remove(0);
    let digest = &recording.file_name().unwrap().to_str().unwrap()[..32];
    let varying = r#"("(?:session_id|timestamp|version)":)"[^"]*"|(_ms":)\d+|("tool_definitions":).*?(\},"steps")"#;
    let printed = format!("{request}\n{}\n{refused}\n{digest}", lines.concat());
    insta::assert_snapshot!(
        regex::Regex::new(varying)
            .unwrap()
            .replace_all(&printed, "$1$2$3#$4")
    );
}

#[test]
fn the_json_schema_has_the_requests_fields() {
    let refused = Lab::new().inspect(&[], &json!({ "schema": 2, "tea": 1 }));
    let schema = protocol_schema();
    let fields = schema["$defs"]["request"]["properties"]
        .as_object()
        .unwrap()
        .keys();
    let fields: Vec<_> = fields.map(|name| format!("`{name}`")).collect();
    refused.exits(2).fails(
        "INVALID_REQUEST",
        &[&format!("one of {} at", fields.join(", "))],
    );
}

#[test]
fn schema_1_knows_none_of_the_new_fields() {
    let request = kettle().request_with(json!({ "schema": 1, "model": "main" }));
    let ran = Lab::new().inspect(&[], &request);
    ran.exits(2)
        .fails("INVALID_REQUEST", &["unknown field `model`"]);
    assert_eq!(ran.response()["schema"], 1);
}

#[test]
fn a_faulty_request_gets_a_response_of_schema_2_that_names_the_field() {
    let table = [
        (2, json!({ "model": 1 }), "model: expected a string"),
        (2, json!({ "sampling": { "top_k": 1 } }), "sampling.top_k"),
        (
            2,
            json!({ "sampling": { "seed": 1.5 } }),
            "sampling.seed: expected an integer",
        ),
        (
            2,
            json!({ "sampling": { "reasoning_effort": "hard" } }),
            "`xhigh`",
        ),
        (2, json!({ "files": ["a"] }), "files: invalid type"),
        (2, json!({ "files": { "a": 1 } }), "files.a"),
        (2, json!({ "checks": {} }), "checks: invalid type"),
        (
            2,
            json!({ "tools": [{ "name": "a", "strict": true }] }),
            "tools[0].strict",
        ),
        (1, json!({ "sampling": { "top_p": 2 } }), "from 0 to 1"),
        (1, json!({ "sampling": { "temperature": -1 } }), "negative"),
        (1, json!({ "sampling": { "max_tokens": 0 } }), "1 or more"),
        (1, json!({ "files": { "../a": "" } }), "no `..`"),
        (1, json!({ "files": { "/a": "" } }), "relative"),
        (1, json!({ "files": { "a": "", "./a": "" } }), "twice"),
        (
            1,
            json!({ "files": { "a": "", "a.txt": "", "a/b": "" } }),
            "both a file and a folder",
        ),
        (
            1,
            json!({ "checks": [{ "kind": "vibes" }] }),
            "checks[0]: unknown kind",
        ),
        (
            1,
            json!({ "checks": [{ "kind": "final_answer", "regex": "(" }] }),
            "checks[0]",
        ),
        (
            1,
            json!({ "tools": [{ "name": "a" }] }),
            "nexus eval session",
        ),
        (1, json!({ "workspace": "nowhere" }), "workspace: "),
        (1, json!({ "tests": "nowhere" }), "tests: "),
        (
            1,
            json!({ "workspace": ".", "tests": "." }),
            "would see them",
        ),
        (1, json!({ "image": "nowhere" }), "image nowhere"),
        (
            1,
            json!({ "workdir": "app" }),
            "workdir: give an absolute path",
        ),
    ];
    for (status, mut fields, cause) in table {
        fields["metadata"] = json!({ "id": 7 });
        let ran = Lab::new().inspect(&[], &kettle().request_with(fields));
        let response = ran
            .exits(status)
            .fails("INVALID_REQUEST", &[cause])
            .response();
        assert_eq!(
            (&response["schema"], &response["stop_reason"]),
            (&json!(2), &json!("error"))
        );
        assert_eq!(response["metadata"]["id"] == 7, status == 1, "{ran}");
    }
}

#[test]
fn a_slip_in_the_json_is_not_blamed_on_a_field_of_schema_2() {
    let table = [
        (r#"{"schema":2,"model":"a",}"#, "trailing comma"),
        (r#"{"model":"a","schema":2,"user_input":"#, "EOF"),
        (
            r#"{"schema":"2","model":"a"}"#,
            "schema: expected an integer",
        ),
    ];
    for (request, cause) in table {
        let lab = Lab::new();
        let ran = lab.finish(lab.spawn(&["eval", "--inspect-mode"], request));
        ran.exits(2).fails("INVALID_REQUEST", &[cause]);
        assert_eq!(ran.response()["schema"], 2);
    }
}

#[test]
fn what_a_data_frame_writes_is_read() {
    let request = kettle().request_with(json!({
        "schema": 2.0, "model": null, "tools": [], "files": { "a": "", "b": null },
        "sampling": { "seed": 7.0, "top_p": null },
        "checks": [{ "kind": "final_answer", "contains": "kettle", "equals": null }, { "kind": "final_answer", "equals": 42 }],
    }));
    let checks = &Lab::new().inspect(&[], &request).exits(0).response()["checks"];
    assert_eq!(checks[0]["pass"], true);
    assert_has(checks[1]["message"].as_str().unwrap(), &[r#"is not "42""#]);
}

#[test]
fn the_stop_reason_says_how_the_run_ended() {
    let looping = Agent::react()
        .files()
        .mocks([call("list_files", json!({ "path": "." }))]);
    let gated = kettle().with("gate.stop_words", json!({ "words": ["kettle"] }));
    let cut_off = Server::start([Reply::message(json!({ "content": "The ket" }), "length")]);
    let table = [
        (kettle(), 0, &[][..], "answered", json!(null)),
        (Agent::react().live(), 0, &[], "truncated", json!(null)),
        (looping.clone(), 2, &[], "max_turns", json!(null)),
        (gated, 0, &[], "halted", json!("nexus.gate.stop_words")),
        (looping, 0, &["--max-steps=3"], "limit", json!(null)),
        (Agent::react(), 0, &[], "error", json!(null)),
    ];
    for (agent, max_turns, flags, reason, halted_by) in table {
        let request = agent.request_with(json!({ "max_turns": max_turns }));
        let response = Lab::served_by(&cut_off)
            .replayed_request(flags, &request)
            .response();
        assert_eq!(
            (&response["stop_reason"], &response["halted_by"]),
            (&json!(reason), &halted_by)
        );
    }
}

#[test]
fn the_cost_is_null_unless_every_price_is_known() {
    let usage = json!({
        "prompt_tokens": 10, "completion_tokens": 4,
        "prompt_tokens_details": { "cached_tokens": 6 }, "completion_tokens_details": { "reasoning_tokens": 3 },
    });
    let server = Server::start([Reply::ok(
        json!({ "choices": [{ "message": { "content": "Tea." } }], "usage": usage }),
    )]);
    let priced = json!({ "input_per_million": 1e6, "cache_read_per_million": 5e5, "output_per_million": 2e6 });
    for (pricing, cost) in [
        (json!({ "model-a": priced }), json!(15.0)),
        (
            json!({ "model-a": { "input_per_million": 0, "cache_read_per_million": 0, "output_per_million": 0 } }),
            json!(0.0),
        ),
        (
            json!({ "model-a": { "input_per_million": 1, "output_per_million": 1 } }),
            json!(null),
        ),
        (
            json!({ "model-a": { "input_per_million": 1, "cache_read_per_million": 1 } }),
            json!(null),
        ),
        (json!({ "other": priced }), json!(null)),
    ] {
        let agent = Agent::react().on("openai", json!({ "pricing": pricing }));
        let response = Lab::served_by(&server)
            .replayed_request(&[], &agent.request_with(json!({})))
            .response();
        assert_eq!(response["cost_usd"], cost);
        assert_eq!(
            response["tokens"],
            json!({ "input": 10, "output": 4, "cached": 6, "reasoning": 3 })
        );
    }
}

#[test]
fn the_model_and_the_sampling_are_the_main_agents_alone() {
    let server = Server::answering(|body| match body["messages"].as_array().unwrap().len() {
        1 if body["model"] != "model-a" => {
            Reply::calls("spawn_subagent", json!({ "task": "Look." }))
        }
        _ => Reply::says("Done."),
    });
    let mut agent = Agent::react().live().with("agent.subagent", json!({}));
    agent.0["core"]["models"]["big"] =
        json!({ "model": "model-big", "temperature": 0.9, "top_p": 0.25 });
    let sampling =
        json!({ "temperature": 0.5, "seed": 7, "max_tokens": 99, "reasoning_effort": "none" });
    let request = agent.request_with(json!({ "model": "big", "sampling": sampling }));
    Lab::served_by(&server)
        .replayed_request(&[], &request)
        .answers("Done.");
    let settings = |body: &Value| {
        json!(
            [
                "model",
                "temperature",
                "top_p",
                "seed",
                "max_tokens",
                "reasoning_effort"
            ]
            .map(|key| &body[key])
        )
    };
    let bodies = server.bodies();
    assert_eq!(
        settings(&bodies[0]),
        json!(["model-big", 0.5, 0.25, 7, 99, "none"])
    );
    assert_eq!(
        settings(&bodies[1]),
        json!(["model-a", null, null, null, 256, null])
    );
}

#[test]
fn a_vendors_model_needs_no_key_of_the_configs_own_vendor() {
    let server = Server::start([Reply::says("Done.")]);
    let lab = Lab::new()
        .env("OPENAI_BASE_URL", server.url())
        .env("OPENAI_API_KEY", KEY);
    let own_role = Agent::react()
        .on("anthropic", json!({}))
        .with("agent.react", json!({ "model_role": "main" }));
    for agent in [own_role, Agent::react()] {
        lab.inspect(
            &[],
            &agent.request_with(json!({ "model": "openai/org/model-b" })),
        )
        .answers("Done.")
        .is_quiet();
        assert_eq!(server.bodies().pop().unwrap()["model"], "org/model-b");
    }
    for name in ["mian", "mistral/model-c"] {
        let request = Agent::react().live().request_with(json!({ "model": name }));
        lab.inspect(&[], &request)
            .fails("ENGINE_BOOT", &["model: ", name, "openai/"]);
    }
}

#[test]
fn checks_are_applied_after_a_limit_and_not_after_a_failed_boot() {
    let checks = json!({ "checks": [{ "kind": "tool_called", "tool": "list_files" }] });
    let looping = Agent::react()
        .files()
        .mocks([call("list_files", json!({ "path": "." }))]);
    let stopped =
        Lab::new().replayed_request(&["--max-steps=2"], &looping.request_with(checks.clone()));
    assert_eq!(
        stopped.response()["checks"],
        json!([{ "kind": "tool_called", "pass": true, "message": "" }])
    );
    let unbooted = Lab::new()
        .replayed_request(&[], &Agent::react().request_with(checks))
        .response();
    assert_eq!(unbooted["checks"][0]["pass"], false);
    assert_has(
        unbooted["checks"][0]["message"].as_str().unwrap(),
        &["not applied"],
    );
}

#[test]
fn a_recording_is_of_one_request_and_holds_no_key() {
    let lab = Lab::new().env("OPENAI_API_KEY", KEY);
    let request = |text: &str| kettle().request_with(json!({ "files": { ".env": text } }));
    let recorded = lab.replayed_request(&[], &request(KEY));
    assert!(!lab.holds("tapes", KEY));
    let recording = lab.list("tapes").remove(0);
    assert_eq!(
        lab.nexus(&["eval", "replay", recording.to_str().unwrap()])
            .stdout,
        recorded.stdout
    );
    for other in [request("other"), kettle().request()] {
        lab.inspect(&["--replay=tapes"], &other)
            .fails("RUN_FAILED", &["replay miss", "what schema 2 adds"]);
    }
}
