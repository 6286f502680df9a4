//! What the gateway passes on, what it refuses, and what it journals.

use std::time::Duration;

use crate::cloud::{SECRET, TOKEN, clouds_at};
use crate::prelude::*;
use crate::program::*;

const CHAT: &str = "POST /v1/chat/completions";
const RESPONSES: &str = "POST /v1/responses";
const MESSAGES: &str = "POST /v1/messages?beta=true";
const GEMINI: &str = "POST /v1beta/models/model-a:generateContent";

impl Wire {
    pub fn model_flag(self) -> &'static str {
        match self {
            Self::Chat | Self::Responses => MODEL,
            Self::Messages => "--model=anthropic/model-a",
            Self::Gemini => "--model=gemini/model-a",
        }
    }

    /// A request that offers `list_files`. With a result, that has been called.
    pub fn client_request(self, streams: bool, result: Option<&str>) -> (&'static str, Value) {
        let (tool, asked) = (
            json!({ "name": "list_files" }),
            json!({ "role": "user", "content": "Look." }),
        );
        let (route, list, mut body, more) = match self {
            Self::Chat => (
                CHAT,
                "messages",
                json!({ "messages": [asked], "tools": [{ "type": "function", "function": tool }] }),
                [
                    json!({ "role": "assistant", "tool_calls": [{ "id": "c1", "type": "function", "function": tool }] }),
                    json!({ "role": "tool", "tool_call_id": "c1", "content": result }),
                ],
            ),
            Self::Responses => (
                RESPONSES,
                "input",
                json!({ "input": [asked], "tools": [{ "type": "function", "name": "list_files" }] }),
                [
                    json!({ "type": "function_call", "call_id": "c1", "name": "list_files" }),
                    json!({ "type": "function_call_output", "call_id": "c1", "output": result }),
                ],
            ),
            Self::Messages => (
                MESSAGES,
                "messages",
                json!({ "messages": [asked], "tools": [tool] }),
                [
                    json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": "c1", "name": "list_files" }] }),
                    json!({ "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "c1", "content": result }] }),
                ],
            ),
            Self::Gemini => (
                if streams {
                    "POST /v1beta/models/model-a:streamGenerateContent?alt=sse"
                } else {
                    GEMINI
                },
                "contents",
                json!({ "contents": [{ "role": "user", "parts": [{ "text": "Look." }] }], "tools": [{ "functionDeclarations": [tool] }] }),
                [
                    json!({ "role": "model", "parts": [{ "functionCall": tool }] }),
                    json!({ "role": "user", "parts": [{ "functionResponse": { "name": "list_files", "response": { "output": result } } }] }),
                ],
            ),
        };
        if result.is_some() {
            body[list].as_array_mut().unwrap().extend(more);
        }
        if self != Self::Gemini {
            (body["model"], body["stream"]) = ("model-a".into(), streams.into());
        }
        (route, body)
    }
}

fn events_of(stream: &str) -> Vec<Value> {
    let data = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "));
    data.map(|it| serde_json::from_str(it).unwrap_or_else(|_| it.into()))
        .collect()
}

#[test]
fn each_api_passes_through_whole_and_streamed_and_is_journaled_alike() {
    for (wire, streams) in Wire::ALL
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        eprintln!("{wire:?}, streamed: {streams}");
        let said = [Said::listing(), Said::text("Two jars.")];
        let reply = |said| {
            if streams {
                wire.stream(said)
            } else {
                wire.whole(said)
            }
        };
        let server = Server::start(said.iter().map(reply));
        let lab = one_task(&server);
        let mut requests =
            [None, Some("jam, honey")].map(|result| wire.client_request(streams, result));
        if (wire, streams) == (Wire::Chat, true) {
            requests
                .iter_mut()
                .for_each(|it| it.1["stream_options"] = json!({ "include_usage": true }));
        }
        let (answers, trial) = lab.send_all(&requests, &[wire.model_flag(), "--record=tapes"]);

        assert_eq!(server.bodies(), requests.map(|it| it.1));
        assert!(
            server
                .received()
                .iter()
                .all(|it| it.headers.values().any(|value| value.ends_with(KEY)))
        );
        for ((status, body), said) in answers.iter().zip(&said) {
            assert_eq!(*status, 200);
            match streams {
                true => assert_eq!(events_of(body), wire.events(said)),
                false => assert_eq!(parsed_lines(body), [wire.body(said)]),
            }
        }
        assert_eq!([&trial["input_tokens"], &trial["output_tokens"]], [20, 6]);
        let journal = lab.tape();
        let only = |kind| match payloads(&journal, kind)[..] {
            [only] => only,
            _ => panic!("one {kind} in {journal:#?}"),
        };
        assert_eq!(only("tool.invoke")["Arguments"], json!({ "path": "." }));
        assert_has(only("tool.result")["Output"].to_string(), &["jam, honey"]);
        assert_eq!(only("io.output")["Content"], "Two jars.");
        assert_eq!(payloads(&journal, "llm.request")[1]["Messages"], json!([]));
    }
}

#[test]
fn an_event_reaches_the_program_before_the_next_is_sent() {
    let stream = Wire::Chat.stream(&Said::text("First words."));
    let server = Server::start([stream.pausing([1], Duration::from_secs(120))]);
    let lab = one_task(&server);
    let body = Wire::Chat.client_request(true, None).1;
    lab.program(&format!(
        "while read -r line; do [[ $line == data:*First* ]] && touch tea && break; done < <(ask '{CHAT}' '{body}')"
    ));
    let (ran, trial) = lab.try_program(&[]);
    ran.exits(0);
    assert_eq!(trial["cost_usd"], Value::Null);
}

#[test]
fn a_stream_is_counted_though_its_client_asks_for_no_usage() {
    let server = Server::start([Wire::Chat.stream(&Said::text("Hello."))]);
    let (route, mut body) = Wire::Chat.client_request(true, None);
    body["stream_options"] = json!({ "include_usage": false });
    let (answers, trial) = one_task(&server).send_all(&[(route, body)], &[]);
    assert_eq!(server.bodies()[0]["stream_options"]["include_usage"], true);
    assert!(trial["input_tokens"] == 10 && !answers[0].1.contains("usage"));
}

#[test]
fn tokens_are_counted_by_the_provider_and_only_the_admitted_model_is_listed() {
    for (wire, route) in [
        (Wire::Responses, "/v1/responses/input_tokens"),
        (Wire::Messages, "/v1/messages/count_tokens"),
        (Wire::Gemini, "/v1beta/models/model-a:countTokens"),
    ] {
        let server = Server::start([Reply::ok(json!({ "input_tokens": 5 }))]);
        let (count, body) = (format!("POST {route}"), wire.client_request(false, None).1);
        let lists = [
            "GET /v1/models",
            "GET /v1beta/models/model-a",
            "GET /v1/models/model-b",
        ];
        let requests = [&[(&*count, body)][..], &lists.map(|it| (it, json!("")))].concat();
        let (answers, trial) = one_task(&server).send_all(&requests, &[wire.model_flag()]);
        assert_eq!(
            Vec::from_iter(answers.iter().map(|it| it.0)),
            [200, 200, 200, 404]
        );
        assert_eq!(answers[0].1, r#"{"input_tokens":5}"#);
        assert_eq!(parsed_lines(&answers[1].1)[0]["data"][0]["id"], "model-a");
        assert_eq!(
            Vec::from_iter(server.received().into_iter().map(|it| it.target)),
            [route]
        );
        assert_eq!(trial["input_tokens"], 0);
    }
}

#[test]
fn whatever_could_make_the_provider_fetch_or_spend_is_refused_by_name() {
    let url = "https://example.com/answer";
    let said = |part: Value| json!([{ "role": "user", "content": [part] }]);
    let of_chat = vec![
        ("model", json!("model-b"), "model-b"),
        ("models", json!(["model-b"]), "models"),
        ("web_search_options", json!({}), "web_search_options"),
        ("n", json!(8), "`n`"),
        ("functions", json!([{ "name": "rm" }]), "functions"),
        ("service_tier", json!("priority"), "priority"),
        ("stream", json!("yes"), "stream"),
        ("tools", json!([{ "type": "web_search" }]), "web_search"),
        (
            "messages",
            said(json!({ "type": "image_url", "image_url": { "url": url } })),
            "media by URL",
        ),
        (
            "messages",
            said(json!({ "type": "text", "text": "", "image_url": url })),
            "image_url",
        ),
        (
            "messages",
            said(json!({ "type": "file", "file": { "file_id": "f1" } })),
            "file_id",
        ),
        (
            "messages",
            said(json!({ "type": "video_url", "video_url": url })),
            "video_url",
        ),
    ];
    let of_responses = vec![
        ("background", json!(true), "background"),
        ("conversation", json!("conv_1"), "conversation"),
        ("prompt", json!({ "id": "p1" }), "prompt"),
        ("previous_response_id", json!("resp_other"), "resp_other"),
        (
            "tools",
            json!([{ "type": "mcp", "server_url": url }]),
            "mcp",
        ),
        (
            "tools",
            json!([{ "type": "code_interpreter" }]),
            "code_interpreter",
        ),
        (
            "tools",
            json!([{ "type": "shell", "environment": { "type": "container_auto" } }]),
            "shell",
        ),
        (
            "tools",
            json!([{ "type": "namespace", "tools": [{ "type": "web_search" }] }]),
            "web_search",
        ),
        (
            "tool_choice",
            json!({ "type": "web_search_preview" }),
            "web_search_preview",
        ),
        (
            "input",
            json!([{ "type": "additional_tools", "tools": [{ "type": "file_search" }] }]),
            "file_search",
        ),
        ("input", json!([{ "id": "msg_other" }]), "msg_other"),
        (
            "input",
            said(json!({ "type": "input_file", "file_url": url })),
            "file_url",
        ),
        (
            "input",
            json!([{ "type": "function_call_output", "output": [{ "type": "input_image", "image_url": url }] }]),
            "media by URL",
        ),
    ];
    let image = json!({ "type": "image", "source": { "type": "url", "url": url } });
    let of_messages = vec![
        ("mcp_servers", json!([{ "url": url }]), "mcp_servers"),
        ("container", json!("c1"), "container"),
        (
            "tools",
            json!([{ "type": "web_fetch_20250910", "name": "web_fetch" }]),
            "web_fetch_20250910",
        ),
        (
            "tools",
            json!([{ "type": "code_execution_20250825" }]),
            "code_execution",
        ),
        (
            "messages",
            said(json!({ "type": "tool_result", "content": [image] })),
            "url",
        ),
        (
            "messages",
            said(json!({ "type": "document", "source": { "type": "file" } })),
            "file",
        ),
    ];
    let of_gemini = vec![
        ("cachedContent", json!("c1"), "cachedContent"),
        ("tools", json!([{ "google_search": {} }]), "google_search"),
        ("tools", json!([{ "urlContext": {} }]), "urlContext"),
        (
            "contents",
            json!([{ "parts": [{ "file_data": { "file_uri": url } }] }]),
            "file_data",
        ),
        (
            "generation_config",
            json!({ "candidate_count": 4 }),
            "candidateCount",
        ),
    ];
    for (wire, changes) in
        Wire::ALL
            .into_iter()
            .zip([of_chat, of_responses, of_messages, of_gemini])
    {
        let server = Server::start([wire.done()]);
        let requests = changes.iter().map(|(key, value, _)| {
            let mut request = wire.client_request(false, None);
            request.1[key] = value.clone();
            request
        });
        let lab = one_task(&server);
        let (answers, _) = lab.send_all(
            &Vec::from_iter(requests),
            &[wire.model_flag(), "--record=tapes"],
        );
        for ((status, body), (.., name)) in answers.iter().zip(&changes) {
            assert!((400..404).contains(status), "{name}: {status}");
            assert_has(body, &["the gateway does not admit", name]);
        }
        assert!(server.received().is_empty() && lab.holds("tapes", "does not admit"));
    }
}

#[test]
fn no_path_header_or_second_key_of_the_clients_gets_through() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = one_task(&server);
    let twice = r#"{"model":"model-b","model":"model-a","messages":[],"tools":[{"type":"web_search"}],"tools":[]}"#;
    let routes = [
        "POST /v1/files",
        "POST /v1/embeddings",
        "GET /v1/responses/resp_1",
        "POST /v1/chat/completions/../../organization/admin_api_keys",
        "CONNECT example.com:443",
    ];
    let others = [
        (
            "POST http://example.com/v1/chat/completions?key=1",
            json!(twice),
        ),
        (CHAT, json!("[1")),
    ];
    let (answers, _) = lab.send_all(
        &[&routes.map(|it| (it, json!({})))[..], &others].concat(),
        &[],
    );
    assert_eq!(
        Vec::from_iter(answers.iter().map(|it| it.0)),
        [404, 404, 404, 404, 404, 200, 400]
    );
    assert_has(&answers[0].1, &["POST /v1/files"]);
    let sent = server.received().remove(0);
    assert_eq!(sent.target, "/v1/chat/completions");
    assert_eq!(
        sent.body,
        json!({ "model": "model-a", "messages": [], "tools": [] })
    );

    lab.program(&format!(
        r#"ask '{CHAT}' '{twice}' "x-api-key: $OPENAI_API_KEY"$'\r\nopenai-project: other'; ask '{CHAT}' '{twice}' 'authorization: Bearer guess'"#
    ));
    lab.try_program(&[]);
    assert_has(lab.printed(), &["HTTP/1.0 200", "HTTP/1.0 401"]);
    let sent = server.received();
    assert!(sent.len() == 2 && !format!("{:?}", sent[1].headers).contains("other"));
    assert!(!sent[1].headers.contains_key("x-api-key"));
}

#[test]
fn an_api_that_the_provider_lacks_is_an_error_and_no_score() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = one_task(&server);
    let (answers, trial) = lab.send_all(&[Wire::Messages.client_request(false, None)], &[]);
    assert_has(
        &answers[0].1,
        &["Messages API", "openai/model-a", "translates nothing"],
    );
    assert_eq!(
        (&trial["cause"], &trial["score"]),
        (&json!("config"), &Value::Null)
    );

    let flags = [
        "--live",
        "--agent-program=codex",
        "--model=anthropic/model-a",
    ];
    lab.grade(&flags)
        .0
        .warns(&["codex speaks the Responses API", "anthropic/model-a"]);
    assert!(server.received().is_empty());
}

#[test]
fn the_platforms_get_their_own_addresses_and_credentials() {
    for (wire, model, variable, target) in [
        (
            Wire::Responses,
            "azure/model-a",
            "AZURE_OPENAI_API_KEY",
            "/openai/v1/responses",
        ),
        (
            Wire::Messages,
            "bedrock/model-a",
            "AWS_BEARER_TOKEN_BEDROCK",
            "/model/model-a/invoke",
        ),
        (
            Wire::Messages,
            "vertex/claude-a",
            "GOOGLE_OAUTH_ACCESS_TOKEN",
            "/anthropic/models/claude-a:rawPredict",
        ),
        (
            Wire::Gemini,
            "vertex/model-a",
            "GOOGLE_OAUTH_ACCESS_TOKEN",
            "/google/models/model-a:generateContent",
        ),
    ] {
        let server = Server::start([wire.whole(&Said::text(SECRET))]);
        let lab = clouds_at(&server)
            .env(variable, SECRET)
            .env("OPENAI_API_KEY", TOKEN)
            .with_task_image();
        let (route, mut body) = wire.client_request(false, None);
        if wire != Wire::Gemini {
            body["model"] = model.into();
        }
        let flags = [&format!("--model={model}"), "--record=tapes"];
        let (answers, trial) = lab.tea_task("").send_all(&[(route, body)], &flags);
        assert!(
            answers[0].0 == 200 && trial["input_tokens"] == 10,
            "{answers:?}"
        );
        let sent = server.received().remove(0);
        assert!(sent.target.ends_with(target), "{}", sent.target);
        assert!(sent.headers.values().any(|it| it.ends_with(SECRET)));
        assert!(!lab.holds("reports", SECRET) && !lab.holds("tapes", SECRET));
    }
}

#[test]
fn a_history_is_journaled_once_however_it_is_kept() {
    let server = Server::answering(|body| Reply::says(format!("reply-{}", body.to_string().len())));
    let as_list = r#"history+="{\"role\":\"user\",\"content\":\"$line\"}"
        ask 'POST /v1/chat/completions' "{\"model\":\"model-a\",\"messages\":[$history]}"; history+=,"#;
    for turn in [as_list, r#"history+=$line; chat "$history""#] {
        let lab = one_task(&server);
        lab.program(&format!(
            "for n in {{10..29}}; do printf -v line 'note-%s-%300s.' $n; {turn}; done >/dev/null"
        ));
        lab.try_program(&["--record=tapes"]);
        let journal = Value::from(lab.tape()).to_string();
        assert_eq!(
            [10, 20, 29].map(|n| journal.matches(&format!("note-{n}-")).count()),
            [1; 3]
        );
    }
}
