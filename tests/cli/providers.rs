//! Each vendor's wire format, when all goes well.

use std::sync::Arc;

use crate::prelude::*;

fn claude(content: Value, stop_reason: &str) -> Reply {
    let usage = json!({ "input_tokens": 10, "output_tokens": 3, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30 });
    Reply::ok(json!({ "content": content, "stop_reason": stop_reason, "usage": usage }))
}

fn gemini(parts: Value) -> Reply {
    let usage =
        json!({ "promptTokenCount": 10, "candidatesTokenCount": 3, "thoughtsTokenCount": 5 });
    Reply::ok(
        json!({ "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": "STOP" }], "usageMetadata": usage }),
    )
}

fn done(vendor: &str) -> Reply {
    match vendor {
        "anthropic" => claude(json!([{ "type": "text", "text": "Done." }]), "end_turn"),
        "gemini" => gemini(json!([{ "text": "A thought.", "thought": true }, { "text": "Done." }])),
        _ => Reply::says("Done."),
    }
}

fn briefed() -> Agent {
    Agent::new("agent.react", json!({ "system_prompt": "Be brief." })).files()
}

#[test]
fn openai_gets_back_its_own_fields_on_one_connection() {
    let calls = json!([
        { "id": "a", "type": "function", "function": { "name": "list_files", "arguments": { "path": "." } }, "extra_content": { "sig": 1 } },
        { "type": "function", "function": { "name": "list_files", "arguments": "" } },
    ]);
    let first = Reply::message(
        json!({ "content": null, "reasoning_content": "hm", "annotations": [], "tool_calls": calls }),
        "tool_calls",
    );
    let server = Server::start([first, done("openai")]);
    let ran = Lab::served_by(&server).run(
        &[],
        &briefed().on("openai", json!({ "reasoning": { "effort": "low" } })),
    );
    assert_eq!(ran.answers("Done.").is_quiet().results(), ["", ""]);

    let Received {
        target,
        headers,
        body,
        connection,
    } = server.received().remove(1);
    assert_eq!(
        (target.as_str(), connection, &headers["authorization"]),
        ("/v1/chat/completions", 0, &format!("Bearer {KEY}"))
    );
    assert_eq!(
        [
            &body["model"],
            &body["reasoning_effort"],
            &body["tools"][0]["function"]["name"]
        ],
        ["model-a", "low", "read_file"]
    );
    let [said, result] = [&body["messages"][2], &body["messages"][4]];
    assert_eq!(
        (&said["reasoning_content"], said.get("annotations")),
        (&json!("hm"), None)
    );
    assert_eq!(said["tool_calls"][0]["extra_content"], json!({ "sig": 1 }));
    assert_eq!(
        [0, 1].map(|index| &said["tool_calls"][index]["function"]["arguments"]),
        [r#"{"path":"."}"#, "{}"]
    );
    assert!(result["tool_call_id"] != "" && result["tool_call_id"] == said["tool_calls"][1]["id"]);
}

#[test]
fn anthropic_gets_back_its_thinking_and_caches_and_costs() {
    let kept = [
        json!({ "type": "thinking", "thinking": "", "signature": "sig", "novel": [1.5] }),
        json!({ "type": "redacted_thinking", "data": "blob" }),
        json!({ "type": "tool_use", "id": "toolu_1", "name": "list_files", "input": {} }),
        json!({ "type": "tool_use", "id": "toolu_2", "name": "read_file", "input": { "path": "absent" } }),
    ];
    let blocks = [
        &kept[..2],
        &[json!({ "type": "text", "text": " \n" })],
        &kept[2..],
    ]
    .concat();
    let server = Server::start([claude(blocks.into(), "tool_use"), done("anthropic")]);
    let price = json!({ "input_per_million": 1e6, "output_per_million": 2e6, "cache_read_per_million": 1e5, "cache_write_1h_per_million": 3e6 });
    let cache = json!({ "enabled": true, "message_prefix": 9, "ttl": "1h" });
    let settings = json!({ "thinking": { "enabled": true, "budget_tokens": 2000 }, "cache": cache, "pricing": { "model-a": price } });
    let (ran, journal) =
        Lab::served_by(&server).journaled(&[], &briefed().on("anthropic", settings));
    assert_eq!(
        ran.answers("Done.").response()["tokens"],
        json!({ "input": 480, "output": 6 })
    );
    assert_eq!(
        payloads(&journal, "llm.response")[0]["CostUSD"],
        10.0 + 6.0 + 20.0 + 90.0
    );

    let Received {
        target,
        headers,
        body,
        ..
    } = server.received().remove(1);
    assert_eq!(
        [
            &target,
            &headers["x-api-key"],
            &headers["anthropic-version"]
        ],
        ["/v1/messages", KEY, "2023-06-01"]
    );
    assert_eq!(
        (&body["thinking"], &body["max_tokens"]),
        (
            &json!({ "type": "enabled", "budget_tokens": 2000 }),
            &json!(2256)
        )
    );
    assert_eq!(body["messages"][1]["content"], json!(kept));
    let results = &body["messages"][2]["content"];
    assert_eq!(
        (&results[0], &results[1]["is_error"]),
        (
            &json!({ "type": "tool_result", "tool_use_id": "toolu_1" }),
            &json!(true)
        )
    );
    assert_eq!(
        body.to_string()
            .matches(r#""cache_control":{"type":"ephemeral","ttl":"1h"}"#)
            .count(),
        4
    );
}

#[test]
fn cache_marks_follow_their_switches() {
    for (cache, marks) in [
        (json!({}), 0),
        (json!({ "enabled": true }), 3),
        (
            json!({ "enabled": true, "system": false, "tools": false }),
            1,
        ),
    ] {
        let server = Server::start([done("anthropic")]);
        Lab::served_by(&server)
            .run(&[], &briefed().on("anthropic", json!({ "cache": cache })))
            .answers("Done.");
        assert_eq!(
            server.bodies()[0]
                .to_string()
                .matches("cache_control")
                .count(),
            marks
        );
    }
}

#[test]
fn gemini_gets_back_its_signatures() {
    let kept = [
        json!({ "functionCall": { "id": "g1", "name": "list_files", "args": {} }, "thoughtSignature": "a" }),
        json!({ "text": "", "thoughtSignature": "b" }),
    ];
    let server = Server::start([
        gemini(json!([{ "text": "" }, kept[0], kept[1]])),
        done("gemini"),
    ]);
    let thinking = json!({ "enabled": true, "budget_tokens": 64, "include_thoughts": true });
    let lab = Lab::served_by(&server)
        .env("GEMINI_API_KEY", "")
        .env("GOOGLE_API_KEY", KEY);
    let ran = lab.run(
        &[],
        &briefed().on("gemini", json!({ "thinking": thinking })),
    );
    assert_eq!(
        ran.answers("Done.").response()["tokens"],
        json!({ "input": 20, "output": 16 })
    );

    let Received {
        target,
        headers,
        body,
        ..
    } = server.received().remove(1);
    assert_eq!(
        [&target, &headers["x-goog-api-key"]],
        ["/v1beta/models/model-a:generateContent", KEY]
    );
    assert_eq!(
        body["generationConfig"],
        json!({ "maxOutputTokens": 256, "thinkingConfig": { "includeThoughts": true, "thinkingBudget": 64 } })
    );
    assert_eq!(
        (
            &body["systemInstruction"]["parts"][0]["text"],
            &body["contents"][1]["parts"]
        ),
        (&json!("Be brief."), &json!(kept))
    );
    assert_eq!(
        body["contents"][2]["parts"],
        json!([{ "functionResponse": { "name": "list_files", "response": { "output": "" }, "id": "g1" } }])
    );
}

#[test]
fn tool_choice_is_spelt_for_each_vendor() {
    let named = json!({ "mode": "tool", "name": "list_files" });
    for (vendor, choice, pointer, expected) in [
        ("openai", json!("any"), "/tool_choice", json!("required")),
        (
            "openai",
            named.clone(),
            "/tool_choice/function/name",
            json!("list_files"),
        ),
        (
            "openai",
            json!({ "mode": "tool", "name": "absent" }),
            "/tool_choice",
            json!("required"),
        ),
        ("openai", json!("none"), "/tools", Value::Null),
        (
            "anthropic",
            json!("required"),
            "/tool_choice",
            json!({ "type": "any" }),
        ),
        (
            "anthropic",
            named.clone(),
            "/tool_choice",
            json!({ "type": "tool", "name": "list_files" }),
        ),
        (
            "gemini",
            json!("auto"),
            "/toolConfig/functionCallingConfig",
            json!({ "mode": "AUTO" }),
        ),
        (
            "gemini",
            named,
            "/toolConfig/functionCallingConfig",
            json!({ "mode": "ANY", "allowedFunctionNames": ["list_files"] }),
        ),
    ] {
        let server = Server::start([done(vendor)]);
        Lab::served_by(&server)
            .run(
                &[],
                &Agent::new("agent.react", json!({ "tool_choice": choice }))
                    .files()
                    .on(vendor, json!({})),
            )
            .answers("Done.");
        assert_eq!(
            server.bodies()[0].pointer(pointer).unwrap_or(&Value::Null),
            &expected,
            "{vendor}"
        );
    }
}

#[test]
fn a_tool_choice_sequence_ends_by_repeating() {
    let step = Reply::calls("list_files", json!({}));
    let server = Server::start([step.clone(), step, done("openai")]);
    let agent = Agent::new(
        "agent.react",
        json!({ "tool_choice": { "sequence": ["required", { "mode": "auto" }] } }),
    );
    Lab::served_by(&server)
        .run(&[], &agent.files().live())
        .answers("Done.");
    assert_eq!(
        server
            .bodies()
            .iter()
            .map(|body| &body["tool_choice"])
            .collect::<Vec<_>>(),
        ["required", "auto", "auto"]
    );
}

#[test]
fn a_fallback_carries_the_conversation_to_another_vendor() {
    let server = Server::start([
        Reply::calls("list_files", json!({})),
        Reply::status(400, "no"),
        done("anthropic"),
    ]);
    let chain = json!([{ "provider": "nexus.llm.openai", "model": "first" }, { "provider": "nexus.llm.anthropic", "model": "second" }]);
    let agent = Agent::new("agent.react", json!({ "model_role": "chain" }))
        .files()
        .live()
        .with("llm.anthropic", json!({}))
        .models(json!({ "chain": chain }));
    let (ran, journal) =
        Lab::served_by(&server).journaled(&[], &agent.clone().with("provider.fallback", json!({})));
    ran.answers("Done.").warns(&["falling back to second"]);
    assert_eq!(
        server.bodies()[2]["messages"][1]["content"],
        json!([{ "type": "tool_use", "name": "list_files", "id": "call_1", "input": {} }])
    );
    assert_eq!(
        payloads(&journal, "provider.fallback")[0]["FailedModel"],
        "first"
    );

    let server = Server::start([Reply::status(400, "no")]);
    Lab::served_by(&server)
        .run(&[], &agent)
        .fails("RUN_FAILED", &["first"]);
    assert_eq!(server.received().len(), 1, "a chain needs the plugin");
}

/// A lab whose provider speaks TLS, with its certificate in `ca.pem`.
#[expect(deprecated, reason = "the binary uses the same provider")]
fn over_tls(replies: impl IntoIterator<Item = Reply>) -> (Lab, Server) {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![cert.der().clone()], key)
    .unwrap();
    let server = Server::start_with(replies, Some(Arc::new(tls)));
    let lab = Lab::served_by(&server).env("OPENAI_BASE_URL", format!("https://{}", server.address));
    lab.write("ca.pem", cert.pem());
    (lab, server)
}

#[test]
fn a_reply_may_end_by_closing_unless_it_has_a_length() {
    let body =
        json!({ "choices": [{ "message": { "content": "Done." }, "finish_reason": "stop" }] });
    let run = |reply: String| {
        let (lab, _server) = over_tls([Reply::raw(reply)]);
        let lab = lab.env("SSL_CERT_FILE", "ca.pem");
        lab.run(&["--timeout=5s"], &Agent::react().live())
    };
    let many = "X-Hop: 1\r\n".repeat(200);
    run(format!("HTTP/1.1 200 OK\r\n{many}\r\n{body}")).answers("Done.");
    run("HTTP/1.1 401 No\r\n\r\nwrong key".to_owned()).fails("RUN_FAILED", &["401", "wrong key"]);
    run(format!(
        "HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{body}"
    ))
    .exits(1);
}

#[test]
fn https_trusts_the_systems_certificates_alone() {
    let (lab, server) = over_tls([done("openai")]);
    lab.run(&[], &Agent::react().live())
        .fails("RUN_FAILED", &["TLS", "SSL_CERT_FILE"]);
    assert!(server.received().is_empty());

    lab.env("SSL_CERT_FILE", "ca.pem")
        .run(&[], &Agent::react().live())
        .answers("Done.");
}

#[test]
fn responses_gets_back_its_items_and_stores_nothing() {
    let said = |phase: &str, text: &str| {
        let content = json!([{ "type": "output_text", "text": text }]);
        json!({ "type": "message", "role": "assistant", "phase": phase, "content": content })
    };
    let items = [
        json!({ "type": "reasoning", "id": "rs_1", "summary": [{ "text": "Hm." }], "encrypted_content": "e" }),
        said("commentary", "Looking."),
        json!({ "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "list_files", "arguments": "{}" }),
    ];
    let unfinished = json!({ "type": "reasoning", "id": "rs_2", "summary": [] });
    let usage = json!({ "input_tokens": 9, "output_tokens": 4, "output_tokens_details": { "reasoning_tokens": 2 } });
    let reply = |output: Value| {
        Reply::ok(json!({ "status": "completed", "output": output, "usage": usage }))
    };
    let server = Server::start([
        reply(json!([items[0], items[1], items[2], unfinished])),
        reply(json!([
            said("commentary", "Nearly."),
            said("final_answer", "Done.")
        ])),
    ]);
    let agent = briefed()
        .live()
        .role(json!({ "model": "gpt-6.2-sol", "reasoning_effort": "max" }));
    let (ran, journal) = Lab::served_by(&server).journaled(&[], &agent);
    let tokens = &ran.answers("Done.").is_quiet().response()["tokens"];
    assert_eq!(tokens, &json!({ "input": 18, "output": 8 }));
    let first = payloads(&journal, "llm.response")[0];
    assert_eq!(
        [&first["Content"], &first["Reasoning"]],
        ["Looking.", "Hm."]
    );
    assert_eq!(first["Usage"]["ReasoningTokens"], 2);

    let Received {
        target, mut body, ..
    } = server.received().remove(1);
    assert_eq!(target, "/v1/responses");
    let tool = body["tools"].take()[0].take();
    assert_eq!(
        (&tool["name"], &tool["strict"]),
        (&json!("read_file"), &json!(false))
    );
    let result = json!({ "type": "function_call_output", "call_id": "c1", "output": "" });
    let asked = json!({ "role": "user", "content": "Check the pantry." });
    let expected = json!({
        "model": "gpt-6.2-sol",
        "max_output_tokens": 256,
        "store": false,
        "stream": true,
        "instructions": "Be brief.",
        "reasoning": { "effort": "max" },
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": server.bodies()[0]["prompt_cache_key"].as_str().unwrap(),
        "tools": null,
        "input": [asked, items[0], items[1], items[2], result],
    });
    assert_eq!(body, expected);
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
