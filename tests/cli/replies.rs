//! Replies as servers really send them, and the history that goes back.

use std::collections::BTreeSet;
use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::exchange::against;
use crate::prelude::*;

/// Every string under this key, anywhere in the value.
fn found<'a>(value: &'a Value, key: &str) -> Vec<&'a str> {
    let children: Vec<_> = match value {
        Value::Object(map) => map.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    let deeper = children.into_iter().flat_map(|child| found(child, key));
    value[key].as_str().into_iter().chain(deeper).collect()
}

#[test]
fn an_accident_is_retried_and_a_block_is_not() {
    for (wire, reason, requests) in [
        (Wire::Chat, "abort", 4),
        (Wire::Chat, "error", 4),
        (Wire::Chat, "network_error", 4),
        (Wire::Chat, "insufficient_system_resource", 4),
        (Wire::Chat, "pause_turn", 4),
        (Wire::Chat, "sensitive", 1),
        (Wire::Responses, "reasoning_deadline_exceeded", 4),
        (Wire::Responses, "content_filter", 1),
        (Wire::Responses, "novel", 1),
        (Wire::Messages, "server_timeout", 4),
        (Wire::Gemini, "MALFORMED_FUNCTION_CALL", 4),
        (Wire::Gemini, "CONTINUATION", 4),
        (Wire::Gemini, "LANGUAGE", 1),
    ] {
        let reply = wire.stream(&Said::text("Half").ending(reason));
        let (ran, received) = against(&wire.agent(json!({})), [reply]);
        let response = ran.fails("RUN_FAILED", &[reason]).response();
        assert_eq!(received.len(), requests, "{reason}");
        assert_eq!(response["tokens"]["input"], requests * 10);
    }
}

#[test]
fn an_accident_behind_a_gateways_stop_is_still_one() {
    let mut body = Wire::Chat.body(&Said::text("Half"));
    body["choices"][0]["native_finish_reason"] = "network_error".into();
    let (ran, _) = against(
        &Wire::Chat.agent(json!({})),
        [Reply::ok(body), Wire::Chat.done()],
    );
    ran.answers("Done.");
}

#[test]
fn a_failed_response_is_retried_only_for_a_passing_cause() {
    for (code, requests) in [
        ("server_error", 4),
        ("rate_limit_exceeded", 4),
        ("invalid_image", 1),
    ] {
        let body = json!({ "status": "failed", "error": { "code": code, "message": "No." }, "output": [] });
        let (ran, received) = against(&Wire::Responses.agent(json!({})), [Reply::ok(body)]);
        ran.fails("RUN_FAILED", &["No."]);
        assert_eq!(received.len(), requests, "{code}");
    }
}

#[test]
fn a_spend_limit_is_not_retried() {
    let error =
        json!({ "message": "Spent.", "details": { "error_code": "enforced_spend_limit_reached" } });
    for status in [429, 200] {
        let reply = Reply::status(status, json!({ "error": error }));
        let (ran, received) = against(&Wire::Messages.agent(json!({})), [reply]);
        ran.fails("RUN_FAILED", &["Spent."]);
        assert_eq!(received.len(), 1);
    }
}

#[test]
fn an_answer_that_is_cut_off_or_ends_strangely_comes_with_a_warning() {
    for (wire, reason, warning) in [
        (Wire::Chat, "model_length", "cut off"),
        (Wire::Chat, "novel", "ended with \"novel\""),
        (Wire::Responses, "max_output_tokens", "cut off"),
        (Wire::Messages, "model_context_window_exceeded", "cut off"),
        (Wire::Gemini, "MAX_TOKENS", "cut off"),
    ] {
        let reply = wire.stream(&Said::text("Half").ending(reason));
        against(&wire.agent(json!({})), [reply])
            .0
            .answers("Half")
            .warns(&[warning]);
    }
}

#[test]
fn a_paused_turn_is_resumed_and_joined() {
    let (wire, agent) = (Wire::Messages, Wire::Messages.agent(json!({})));
    let paused = wire.stream(&Said::text("Let me look. ").ending("pause_turn"));
    let (ran, received) = against(&agent, [paused.clone(), wire.done()]);
    assert_eq!(
        ran.answers("Let me look. Done.").response()["tokens"]["input"],
        20
    );
    let resumed =
        json!({ "role": "assistant", "content": [{ "type": "text", "text": "Let me look." }] });
    assert_eq!(received[1].body["messages"][1], resumed);

    let (ran, received) = against(&agent, [paused]);
    let response = ran
        .fails("RUN_FAILED", &["paused over 32 times"])
        .response();
    assert_eq!(
        (received.len(), &response["tokens"]["input"]),
        (33, &json!(330))
    );
}

#[test]
fn a_paused_leg_counts_at_once() {
    let (wire, agent) = (Wire::Messages, Wire::Messages.agent(json!({})));
    let paused = || wire.stream(&Said::text("Hm. ").ending("pause_turn"));
    for (limit, code) in [
        ("--max-tokens=20", "RUN_FAILED"),
        ("--timeout=3s", "TIMEOUT"),
    ] {
        let server = Server::start([paused(), paused(), Reply::stalled()]);
        let ran = Lab::served_by(&server).replayed(&[limit], &agent);
        let tokens = &ran.fails(code, &[]).response()["tokens"];
        assert_eq!(tokens, &json!({ "input": 20, "output": 6 }));
    }
}

#[test]
fn geminis_continuations_are_joined() {
    let leg = |text: &str, token: &str| {
        let mut body = Wire::Gemini.body(&Said::text(text).ending("CONTINUATION"));
        body["candidates"][0]["continuationToken"] = token.into();
        Reply::events([body])
    };
    let replies = [
        leg("All ", "a"),
        Reply::status(503, ""),
        leg("is ", "b"),
        Wire::Gemini.done(),
    ];
    let (ran, received) = against(&Wire::Gemini.agent(json!({})), replies);
    assert_eq!(
        ran.answers("All is Done.").response()["tokens"]["output"],
        9
    );
    assert_eq!(
        found(
            &received.iter().map(|it| it.body.clone()).collect(),
            "continuationToken"
        ),
        ["a", "a", "b"]
    );
    assert_eq!(received[3].body["contents"], received[0].body["contents"]);
}

#[test]
fn a_leading_think_block_is_reasoning_and_the_gates_never_see_it() {
    let text = "\n<think>\nA tin?\n</think>\n\nThree <think>.";
    for wire in Wire::ALL {
        let lab = Lab::served_by(&Server::start([wire.stream(&Said::text(text))]));
        let gated = wire
            .agent(json!({}))
            .with("gate.stop_words", json!({ "words": ["tin"] }));
        let (ran, journal) = lab.journaled(&[], &gated);
        ran.answers("Three <think>.");
        assert_eq!(payloads(&journal, "llm.response")[0]["Reasoning"], "A tin?");
        lab.replayed(&[], &wire.agent(json!({ "keep_think_tags": true })))
            .answers(text);
    }
}

#[test]
fn an_unclosed_think_block_is_reasoning_only_if_it_was_cut_off() {
    for (reason, answer) in [("length", ""), ("stop", "<think> is a tag")] {
        let reply = Wire::Chat.whole(&Said::text("<think> is a tag").ending(reason));
        against(&Wire::Chat.agent(json!({})), [reply])
            .0
            .answers(answer);
    }
}

#[test]
fn a_think_block_goes_back_to_its_author() {
    let mut body = Wire::Chat.body(&Said::listing());
    body["choices"][0]["message"]["content"] = "<think>Hm.</think>".into();
    let (_, received) = against(
        &Wire::Chat.agent(json!({})),
        [Reply::ok(body), Wire::Chat.done()],
    );
    assert_eq!(
        received[1].body["messages"][1]["content"],
        "<think>Hm.</think>"
    );
}

#[test]
fn odd_counts_and_odd_json_are_used() {
    for wire in Wire::ALL {
        for (input, output, expected) in [
            ("10.0", "2.6", [10, 3]),
            ("-1", "\"3\"", [0, 3]),
            ("NaN", "null", [0, 0]),
        ] {
            let odd = |value: Value| {
                let text = value.to_string().replace(":10", &format!(":{input}"));
                let text = text.replace(":3}", &format!(":{output}}}"));
                text.replacen('{', r#"{"score":NaN,"note":"\ud83e","#, 1)
            };
            let said = Said::text("Done.");
            let events = wire.events(&said).into_iter();
            let events = events.map(|it| if it.is_string() { it } else { odd(it).into() });
            let streamed = (output != "null").then(|| Reply::events(events));
            for reply in streamed
                .into_iter()
                .chain([Reply::ok(odd(wire.body(&said)))])
            {
                let server = Server::start([reply]);
                let ran = Lab::served_by(&server).run(&[], &wire.agent(json!({})));
                let tokens = &ran.answers("Done.").response()["tokens"];
                assert_eq!([&tokens["input"], &tokens["output"]], expected, "{wire:?}");
            }
        }
    }
}

#[test]
fn a_compressed_body_is_read() {
    let said = Said::text("Done.");
    let events = Wire::Messages.events(&said).into_iter();
    let stream: String = events.map(|event| format!("data: {event}\n\n")).collect();
    for text in [Wire::Messages.body(&said).to_string(), stream] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(text.as_bytes()).unwrap();
        zlib.write_all(text.as_bytes()).unwrap();
        let level = ruzstd::encoding::CompressionLevel::Fastest;
        let zstd = ruzstd::encoding::compress_to_vec(text.as_bytes(), level);
        for (coding, body) in [
            ("gzip", gzip.finish().unwrap()),
            ("deflate", zlib.finish().unwrap()),
            ("zstd", zstd),
        ] {
            let reply = Reply::bytes(body).header("content-encoding", coding);
            against(&Wire::Messages.agent(json!({})), [reply])
                .0
                .answers("Done.");
        }
    }
}

#[test]
fn repeated_ids_and_illegal_names_go_back_mended() {
    let sloppy = Said::calls(&[
        ("c1", "list_files"),
        ("c1", "list.files <|end|>"),
        ("c2", ""),
    ]);
    for (wire, history, asking, answering) in [
        (Wire::Chat, "messages", "id", "tool_call_id"),
        (Wire::Responses, "input", "call_id", "call_id"),
        (Wire::Messages, "messages", "id", "tool_use_id"),
        (Wire::Gemini, "contents", "id", "id"),
    ] {
        let replies = [
            wire.whole(&sloppy),
            wire.whole(&Said::listing()),
            wire.done(),
        ];
        let (ran, received) = against(&wire.agent(json!({})), replies);
        assert_eq!(
            ran.answers("Done.").response()["tool_calls"][1]["tool"],
            "list.files <|end|>"
        );
        let history = &received[2].body[history];
        let [asked, answered] =
            [asking, answering].map(|key| BTreeSet::from_iter(found(history, key)));
        assert!(asked.len() == 4 && asked == answered, "{history}");
        let names = BTreeSet::from_iter(found(history, "name"));
        assert_eq!(names, ["_", "list_files", "list_files___end__"].into());
    }
}

#[test]
fn a_field_that_the_server_refuses_is_left_out_from_then_on() {
    let mut body = Wire::Chat.body(&Said::listing());
    body["choices"][0]["message"]["reasoning"] = "Hm.".into();
    body["choices"][0]["message"]["channel"] = "a".into();
    let refusal = Reply::refusal("messages.1: property 'reasoning' is unsupported");
    let replies = [
        Reply::ok(&body),
        refusal,
        Reply::ok(&body),
        Wire::Chat.done(),
    ];
    let (ran, received) = against(&Wire::Chat.agent(json!({})), replies);
    ran.answers("Done.");
    let counts = |key| Vec::from_iter(received.iter().map(|it| found(&it.body, key).len()));
    assert_eq!(
        (counts("reasoning"), counts("channel")),
        (vec![0, 1, 0, 0], vec![0, 1, 1, 2])
    );
}

#[test]
fn a_fallback_gets_none_of_another_models_own_fields() {
    let mut body = Wire::Chat.body(&Said::calls(&[("functions.list_files:0", "list_files")]));
    body["choices"][0]["message"]["reasoning_content"] = "Secret.".into();
    for (wire, vendor, model) in [
        (Wire::Chat, "openai", "model-b"),
        (Wire::Responses, "openai", "gpt-6"),
        (Wire::Messages, "anthropic", "claude-opus-5-5"),
        (Wire::Gemini, "gemini", "gemini-3.8-flash"),
    ] {
        let next = json!({ "provider": format!("nexus.llm.{vendor}"), "model": model });
        let agent = Wire::Chat
            .agent(json!({}))
            .with(&format!("llm.{vendor}"), json!({}));
        let chain = json!([{ "provider": "nexus.llm.openai", "model": "model-a" }, next]);
        let agent = agent
            .with("provider.fallback", json!({}))
            .models(json!({ "balanced": chain }));
        let (ran, received) = against(
            &agent,
            [Reply::ok(&body), Reply::status(403, ""), wire.done()],
        );
        ran.answers("Done.");
        for own in ["Secret.", "functions.list_files:0"] {
            let has_it = [1, 2].map(|index| received[index].body.to_string().contains(own));
            assert_eq!(has_it, [true, false], "{}", received[2].body);
        }
        let signatures = found(&received[2].body, "thoughtSignature");
        assert_eq!(signatures.len(), usize::from(wire == Wire::Gemini));
    }
}

#[test]
fn a_tool_name_that_the_vendor_refuses_fails_the_boot() {
    let named =
        |agent: Agent, name: &str| agent.with("agent.subagent", json!({ "tool_name": name }));
    let long = "a".repeat(65);
    for (wire, name, boots) in [
        (Wire::Chat, "ask.expert", false),
        (Wire::Chat, &long, false),
        (Wire::Messages, &long, true),
        (Wire::Gemini, "ask.expert", true),
        (Wire::Gemini, "ask expert", false),
    ] {
        let server = Server::start([wire.done()]);
        let ran = Lab::served_by(&server).run(&[], &named(wire.agent(json!({})), name));
        if boots {
            ran.answers("Done.");
        } else {
            ran.fails("ENGINE_BOOT", &[name, "`tool_name`"]);
        }
    }
    run(&named(Agent::react().calling([]), "ask.expert")).answers("Done.");
    run(&named(Agent::react().calling([]), "ask expert")).fails("ENGINE_BOOT", &["every vendor"]);
}
