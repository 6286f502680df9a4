//! A request's `messages`, on their way to each API.

use crate::prelude::*;

const PIXELS: &str = "iVBORw0KGgo=";

fn conversation(messages: Value) -> Value {
    json!({ "user_input": null, "messages": messages })
}

fn image(url: &str) -> Value {
    json!({ "type": "image_url", "image_url": { "url": url, "detail": "low" } })
}

fn asks(ids: &[&str]) -> Value {
    let calls = ids.iter().map(|id| json!({ "id": id, "type": "function", "function": { "name": "count", "arguments": "{}" } }));
    json!({ "role": "assistant", "content": null, "refusal": null, "annotations": [], "tool_calls": Value::from_iter(calls) })
}

#[test]
fn the_conversation_goes_out_as_it_came_after_the_configs_prompt() {
    let server = Server::start([Reply::says("Five.")]);
    let agent = Agent::react()
        .live()
        .with("agent.react", json!({ "system_prompt": "Count jars." }));
    let request = agent.request_with(conversation(json!([
        { "role": "system", "content": "Be brief." },
        { "role": "assistant", "content": "How can I help?" },
        { "role": "developer", "content": [{ "type": "text", "text": "Be kind." }] },
        { "role": "user", "content": "How many?", "name": "ada" },
        asks(&["a", "b"]),
        { "role": "tool", "tool_call_id": "b", "content": "3" },
        { "role": "tool", "tool_call_id": "a", "content": "2" },
    ])));
    assert_in_protocol(&request);
    let ran = Lab::served_by(&server).replayed_request(&[], &request);
    assert_eq!(ran.answers("Five.").results(), [""; 0]);
    let sent = server.bodies().remove(0)["messages"].take();
    let said: Value = sent
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["role"], it["content"], it["tool_call_id"]]))
        .collect();
    let expected = json!([
        ["system", "Count jars.\n\nBe brief.\n\nBe kind.", null],
        ["assistant", "How can I help?", null],
        ["user", "How many?", null],
        ["assistant", null, null],
        ["tool", "2", "a"],
        ["tool", "3", "b"],
    ]);
    assert_eq!(said, expected);
}

#[test]
fn images_reach_each_api_in_its_own_form() {
    let (inline, linked) = (
        format!("data:image/png;base64,{PIXELS}"),
        "https://jam.test/a.png",
    );
    let parts = json!([image(&inline), { "type": "text", "text": "Which?" }, image(linked)]);
    for wire in Wire::ALL {
        let server = Server::start([wire.done()]);
        let request = wire
            .agent(json!({}))
            .request_with(conversation(json!([{ "role": "user", "content": parts }])));
        Lab::served_by(&server)
            .replayed_request(&[], &request)
            .answers("Done.");
        let (place, expected) = match wire {
            Wire::Chat => ("/messages/0/content", parts.clone()),
            Wire::Responses => (
                "/input/0/content",
                json!([
                    { "type": "input_image", "image_url": inline, "detail": "low" },
                    { "type": "input_text", "text": "Which?" },
                    { "type": "input_image", "image_url": linked, "detail": "low" },
                ]),
            ),
            Wire::Messages => (
                "/messages/0/content",
                json!([
                    { "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": PIXELS } },
                    { "type": "text", "text": "Which?" },
                    { "type": "image", "source": { "type": "url", "url": linked } },
                ]),
            ),
            Wire::Gemini => (
                "/contents/0/parts",
                json!([
                    { "inlineData": { "mimeType": "image/png", "data": PIXELS } },
                    { "text": "Which?" },
                    { "fileData": { "fileUri": linked } },
                ]),
            ),
        };
        assert_eq!(
            server.bodies()[0].pointer(place),
            Some(&expected),
            "{wire:?}"
        );
    }
}

#[test]
fn gates_screen_each_of_the_users_messages() {
    let agent = Agent::react()
        .mocks([says("Done.")])
        .with("gate.stop_words", json!({ "words": ["gin"] }));
    let messages = json!([{ "role": "user", "content": "Pour gin." }, { "role": "user", "content": "Go on." }]);
    let response = Lab::new()
        .inspect(&[], &agent.request_with(conversation(messages)))
        .response();
    assert_eq!(response["halted_by"], "nexus.gate.stop_words");
}

#[test]
fn a_conversation_that_no_provider_would_take_is_refused() {
    let user = |content| json!({ "role": "user", "content": content });
    let hello = || user(json!("Hello."));
    let table = [
        (1, json!([]), "user_input or messages is required"),
        (
            1,
            json!([{ "role": "system", "content": "Hi." }]),
            "one from the user",
        ),
        (
            1,
            json!([hello(), { "role": "assistant", "content": "Hi." }]),
            "end with the user's",
        ),
        (
            1,
            json!([hello(), asks(&["a"]), hello()]),
            r#"messages[2]: the call "a" has no result"#,
        ),
        (
            1,
            json!([hello(), { "role": "tool", "tool_call_id": "a", "content": "" }]),
            "no unanswered call",
        ),
        (1, json!([user(json!(""))]), "must not be empty"),
        (
            1,
            json!([user(json!([image("jam.png")]))]),
            "data:image/png",
        ),
        (
            1,
            json!([user(json!([image("data:image/tiff;base64,AA==")]))]),
            "image/webp",
        ),
        (
            1,
            json!([user(json!([image("data:image/png;base64,?")]))]),
            "not base64",
        ),
        (
            1,
            json!([{ "role": "system", "content": [image("https://a.test")] }, hello()]),
            "only the user's",
        ),
        (2, json!([hello(), { "role": "robot" }]), "messages[1].role"),
        (2, json!([user(json!(7))]), "messages[0].content"),
        (
            2,
            json!([user(json!([{ "type": "input_audio" }]))]),
            "`image_url`",
        ),
    ];
    for (status, messages, cause) in table {
        let request = Agent::react().request_with(conversation(messages));
        Lab::new()
            .inspect(&[], &request)
            .exits(status)
            .fails("INVALID_REQUEST", &[cause]);
    }
    let both = Agent::react().request_with(json!({ "messages": [hello()] }));
    Lab::new()
        .inspect(&[], &both)
        .fails("INVALID_REQUEST", &["both set"]);
}

#[test]
fn messages_that_the_memory_drops_draw_a_warning() {
    let agent = Agent::react()
        .mocks([says("Done.")])
        .with("memory.capped", json!({ "max_messages": 3 }));
    let messages = vec![json!({ "role": "user", "content": "Hello." }); 5];
    Lab::new()
        .inspect(&[], &agent.request_with(conversation(messages.into())))
        .warns(&["does not see 2 of"]);
}
