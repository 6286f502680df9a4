//! What goes to a server whose chat template wants a strict order of roles, as Mistral's do.

use crate::prelude::*;
use crate::worker::asks_for_summary;

/// The template's rule, and that of Mistral's own API.
fn is_in_order(body: &Value) -> bool {
    let messages = body["messages"].as_array().unwrap();
    let spoken = messages
        .iter()
        .filter(|it| it["role"] != "system" && it["role"] != "tool" && it["tool_calls"].is_null());
    spoken
        .zip(["user", "assistant"].iter().cycle())
        .all(|(message, role)| message["role"] == *role)
        && messages
            .windows(2)
            .all(|pair| pair[0]["role"] != "tool" || pair[1]["role"] != "user")
}

fn strict(replies: Vec<Reply>) -> Server {
    let replies = std::sync::Mutex::new(replies.into_iter());
    Server::answering(move |body| match body {
        _ if !is_in_order(body) => Reply::refusal("conversation roles must alternate"),
        _ if asks_for_summary(body) && body.to_string().contains("<conversation>") => {
            Reply::says("It looked.")
        }
        _ => replies
            .lock()
            .unwrap()
            .next()
            .unwrap_or(Reply::says("Done.")),
    })
}

fn last_sent(server: &Server) -> String {
    server.bodies().pop().unwrap().to_string()
}

#[test]
fn summaries_and_images_keep_the_order() {
    let server = strict(vec![
        Reply::calls("read_image", json!({ "path": "a.png" }));
        5
    ]);
    let lab = Lab::served_by(&server);
    lab.write("project/a.png", b"\x89PNG\r\n\x1a\n0000");
    let agent = Agent::react()
        .live()
        .with("tool.file", json!({ "tools": { "read_image": true } }))
        .with(
            "memory.compaction",
            json!({ "message_threshold": 6, "protect_recent": 2 }),
        );
    lab.replayed(&["--workspace=project"], &agent)
        .answers("Done.")
        .is_quiet();
    assert_has(
        last_sent(&server),
        &["Check the pantry.", "It looked.", "image_url"],
    );
}

#[test]
fn a_gates_retry_of_an_empty_answer_keeps_the_order() {
    let server = strict(vec![Reply::says(""), Reply::says("{}")]);
    let agent = Agent::react().live().with(
        "gate.json_schema",
        json!({ "schema": { "type": "object" } }),
    );
    Lab::served_by(&server).run(&[], &agent).answers("{}");
}

#[test]
fn a_history_of_any_order_is_sent_in_order_and_whole() {
    let asked = json!({ "role": "assistant", "tool_calls": [{ "id": "c1", "type": "function", "function": { "name": "list_files", "arguments": "{}" } }] });
    let said = |role: &str, text: &str| json!({ "role": role, "content": text });
    let messages = json!([
        said("user", "one"), said("user", "two"), said("assistant", "three"), said("assistant", "four"), said("user", "five"),
        asked, { "role": "tool", "tool_call_id": "c1", "content": "six" }, said("user", "seven"), said("assistant", " "), said("user", "eight"),
    ]);
    let server = strict(Vec::new());
    let request = Agent::react()
        .files()
        .live()
        .request_with(json!({ "messages": messages, "user_input": null }));
    Lab::served_by(&server)
        .inspect(&[], &request)
        .answers("Done.");
    assert_has(
        last_sent(&server),
        &[
            r"one\n\ntwo",
            r"three\n\nfour",
            "five",
            "six",
            r"seven\n\neight",
        ],
    );
}
