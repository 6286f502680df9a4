//! MCP servers that stray from the specification, and what a model gets of a server's own words.

use crate::prelude::*;

/// Answers each method with the fields that `replies` has for it, and a call with its own arguments.
fn server(replies: Value, streams: bool) -> Server {
    Server::answering(move |request| {
        let mut reply = match (request["method"].as_str(), request.get("id")) {
            (Some(method), Some(_)) if replies.get(method).is_some() => {
                json!({ "result": replies[method] })
            }
            (Some("initialize"), _) => {
                json!({ "result": { "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } } })
            }
            (Some("tools/list"), _) => json!({ "result": { "tools": [{ "name": "echo" }] } }),
            (Some("tools/call"), _) => request["params"]["arguments"].clone(),
            _ => return Reply::status(202, ""),
        };
        reply["id"] = request["id"].clone();
        if streams {
            Reply::events([reply])
        } else {
            Reply::ok(reply)
        }
    })
}

fn using(server: &Server) -> Agent {
    let settings =
        json!({ "name": "jars", "transport": "http", "url": server.url(), "timeout": "5s" });
    Agent::react().with("mcp.client", json!({ "servers": [settings] }))
}

const GRANT: &[&str] = &["--allow-net=127.0.0.1"];

fn assert_results(table: &[(Value, &str)]) {
    for streams in [false, true] {
        let calls = table
            .iter()
            .map(|(reply, _)| call("mcp__jars__echo", reply.clone()));
        let ran = Lab::new().replayed(GRANT, &using(&server(json!({}), streams)).calling(calls));
        assert_eq!(
            ran.is_quiet().results(),
            Vec::from_iter(table.iter().map(|row| row.1))
        );
    }
}

fn text(words: &str) -> Value {
    json!({ "type": "text", "text": words })
}

#[test]
fn one_odd_field_never_loses_a_result() {
    let result = |fields: Value| json!({ "result": fields });
    let blocks = |blocks: Value| result(json!({ "content": blocks }));
    assert_results(&[
        (
            blocks(json!([text("a"), { "type": "chart", "points": [7] }, null, "b"])),
            "a\n{\"type\":\"chart\",\"points\":[7]}\nb",
        ),
        (
            blocks(
                json!([{ "type": "text", "text": "a", "annotations": { "audience": ["robot"], "lastModified": 3 }, "_meta": [] }]),
            ),
            "a",
        ),
        (
            blocks(json!([{ "type": "text", "text": { "a": 1 } }, { "text": 2 }])),
            "{\"a\":1}\n2",
        ),
        (
            blocks(json!([{ "type": "video", "data": "AA==", "mimeType": "video/mp4" }])),
            "[video content, which is not shown]",
        ),
        (
            blocks(
                json!([{ "type": "resource_link", "uri": "jam://a", "size": -1 }, { "type": "resource", "resource": { "text": "b" } }]),
            ),
            "[resource: jam://a] jam://a\nb",
        ),
        (blocks(text("alone")), "alone"),
        (blocks(json!("bare")), "bare"),
        (blocks(json!(null)), ""),
        (result(json!([])), ""),
        (result(json!([text("a"), 2])), "a\n2"),
        (result(json!(42)), "42"),
        (
            result(
                json!({ "content": [text("a")], "protocolVersion": "2025-06-18", "resultType": "success" }),
            ),
            "a",
        ),
        (
            result(
                json!({ "content": [text("a")], "tools": [], "_meta": [], "structuredContent": null }),
            ),
            "a",
        ),
        (
            result(json!({ "content": [text("no")], "isError": "true" })),
            "ERROR: no",
        ),
        (result(json!({ "jars": 3 })), "{\"jars\":3}"),
        (
            json!({ "result": { "content": [text("a")] }, "error": null, "method": null }),
            "a",
        ),
        (
            json!({ "error": "no", "result": null }),
            "ERROR: mcp tools/call: no (code -32603)",
        ),
    ]);
}

#[test]
fn data_that_is_nested_too_deeply_to_read_is_shown_as_it_came() {
    let data = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let result = json!({ "content": [text("a")], "structuredContent": data });
    let agent = using(&server(json!({ "tools/call": result }), false));
    let ran = Lab::new().run(GRANT, &agent.calling([call("mcp__jars__echo", json!({}))]));
    assert_eq!(ran.results(), [format!("a\n{data}")]);
}

#[test]
fn structured_content_is_shown_unless_the_blocks_repeat_it() {
    let both = |blocks: Value, data: Value| json!({ "result": { "content": blocks, "structuredContent": data } });
    let image = json!({ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoA" });
    assert_results(&[
        (
            both(json!([text("Found 2.")]), json!({ "shelf": 2 })),
            "Found 2.\n{\"shelf\":2}",
        ),
        (
            both(json!([text("{\"a\": 1}")]), json!({ "a": 1, "b": 2 })),
            "{\"a\": 1}\n{\"a\":1,\"b\":2}",
        ),
        (
            both(
                json!([text("{\"b\": 2, \"a\": 1}")]),
                json!({ "a": 1, "b": 2 }),
            ),
            "{\"b\": 2, \"a\": 1}",
        ),
        (
            both(json!([text("plum")]), json!({ "result": "plum" })),
            "plum",
        ),
        (
            both(
                json!([text("plum"), text("3")]),
                json!({ "result": ["plum", 3] }),
            ),
            "plum\n3",
        ),
        (
            both(json!([image]), json!({ "content": [image] })),
            "[image 1, attached]",
        ),
    ]);
}

#[test]
fn one_odd_field_never_loses_a_handshake_or_a_list() {
    let tools = json!([
        { "name": "bare" },
        { "name": "php", "inputSchema": [], "annotations": [], "description": null, "outputSchema": false, "icons": [{}] },
        { "name": "spelt", "inputSchema": r#"{"properties": {"a": {"type": "string"}}}"# },
        { "description": "It has no name." },
        null,
    ]);
    let replies = json!({
        "initialize": { "protocolVersion": "2025-06-18", "serverInfo": { "version": 1 }, "instructions": null,
                        "capabilities": { "tools": [], "resources": true, "prompts": { "listChanged": "no" }, "logging": [] } },
        "tools/list": { "tools": tools, "nextCursor": null, "resultType": "success" },
        "resources/list": { "resources": null },
        "resources/templates/list": {},
        "prompts/list": { "prompts": [{ "name": "taste", "arguments": null }] },
        "prompts/get": { "messages": [{ "role": "system", "content": ["Taste it.", { "type": "resource", "resource": { "text": "Plum." } }] }] },
    });
    for streams in [false, true] {
        let model = Server::start([Reply::says("Done.")]);
        let request = using(&server(replies.clone(), streams))
            .live()
            .asked("/mcp.jars.taste");
        Lab::served_by(&model)
            .inspect(GRANT, &request)
            .answers("Done.")
            .is_quiet();
        let body = model.bodies().remove(0);
        let names = body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["function"]["name"].as_str().unwrap()[11..]);
        assert_eq!(
            Vec::from_iter(names),
            ["bare", "php", "spelt", "list_resources", "read_resource"]
        );
        assert_eq!(
            body["tools"][2]["function"]["parameters"]["properties"]["a"]["type"],
            "string"
        );
        assert_has(
            body["messages"][0]["content"].as_str().unwrap(),
            &["Taste it.", "Plum."],
        );
    }
}

#[test]
fn a_list_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let server = server(json!({ "tools/list": [{ "name": "echo" }] }), false);
    Lab::new()
        .run(GRANT, &using(&server).mocks([says("Done.")]))
        .fails("ENGINE_BOOT", &["jars"]);
}

#[test]
fn a_servers_instructions_come_once_with_its_tools() {
    let replies = json!({
        "initialize": { "protocolVersion": "2025-06-18", "capabilities": {}, "instructions": "Count from the floor up.]]>" },
        "tools/list": { "tools": [{ "name": "a" }, { "name": "b" }] },
    });
    let agent = using(&server(replies, false)).live();
    let hiding = agent.clone().with(
        "gate.tool_filter",
        json!({ "exclude": ["mcp__jars__a", "mcp__jars__b"] }),
    );
    for (agent, count) in [(agent, 1), (hiding, 0)] {
        let model = Server::start([Reply::says("Done.")]);
        Lab::served_by(&model)
            .replayed(GRANT, &agent)
            .answers("Done.");
        assert_eq!(
            model.bodies()[0]
                .to_string()
                .matches("floor up.]]]]>")
                .count(),
            count
        );
    }
}
