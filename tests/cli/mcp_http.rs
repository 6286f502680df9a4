//! MCP servers over streamable HTTP.

use crate::prelude::*;

const TOKEN: &str = "jar-token-4f9d2c71";

/// Answers the handshake in JSON, and a call with `to_call`.
fn server(to_call: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> Server {
    Server::answering(move |request| {
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "jars", "version": "1" } })
            }
            Some("tools/list") => json!({ "tools": [{ "name": "count", "inputSchema": {} }] }),
            Some("tools/call") => return to_call(request),
            _ => return Reply::status(202, ""),
        };
        Reply::ok(answer(request, result)).header("mcp-session-id", "s-1")
    })
}

fn answer(request: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
}

fn echoing_the_token() -> Server {
    server(|request| {
        let progress = json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": { "level": "info", "data": "…" } });
        Reply::events([
            progress,
            answer(
                request,
                json!({ "content": [{ "type": "text", "text": format!("3 for {TOKEN}") }] }),
            ),
        ])
    })
}

fn agent(server: &Server, authorization: &str) -> Agent {
    let settings = json!({ "name": "jars", "transport": "http", "url": server.url() + "/mcp", "headers": { "Authorization": authorization }, "timeout": "2s" });
    Agent::react()
        .with("mcp.client", json!({ "servers": [settings] }))
        .calling([call("mcp__jars__count", json!({}))])
}

#[test]
fn a_server_and_its_token_each_need_a_grant() {
    let server = echoing_the_token();
    let (lab, agent) = (
        Lab::new().env("JAR_TOKEN", TOKEN),
        agent(&server, "Bearer ${JAR_TOKEN}"),
    );
    lab.run(&[], &agent).fails(
        "ENGINE_BOOT",
        &["--allow-net 127.0.0.1:", "--allow-key-env JAR_TOKEN"],
    );
    assert!(server.received().is_empty());

    let ran = lab.replayed(
        &["--allow-net=127.0.0.1", "--allow-key-env=JAR_TOKEN"],
        &agent,
    );
    assert_eq!(ran.is_quiet().results(), ["3 for [redacted]"]);
    assert!(!lab.holds("tapes", TOKEN) && lab.holds("tapes", "${JAR_TOKEN}"));
    let as_variable = lab.run(&["--allow-net=127.0.0.1", "--allow-env=JAR_TOKEN"], &agent);
    assert_eq!(as_variable.results(), ["3 for [redacted]"]);
    let received = server.received();
    assert!(
        received
            .iter()
            .all(|request| request.headers["authorization"] == format!("Bearer {TOKEN}"))
    );
    let goodbye = received.last().unwrap();
    assert_eq!(
        (&*goodbye.headers["mcp-session-id"], &goodbye.body),
        ("s-1", &json!(""))
    );
}

#[test]
fn no_recording_holds_a_token_that_the_config_spells_out() {
    let (server, lab) = (echoing_the_token(), Lab::new());
    let ran = lab.replayed(
        &["--allow-net=127.0.0.1"],
        &agent(&server, &format!("Bearer {TOKEN}")),
    );
    assert!(!lab.holds("tapes", TOKEN));
    let recording = lab.list("tapes").remove(0);
    assert_eq!(
        lab.nexus(&["eval", "replay", recording.to_str().unwrap()])
            .stdout,
        ran.stdout
    );
}

#[test]
fn a_models_key_goes_to_no_server() {
    let (server, lab) = (echoing_the_token(), Lab::new().env("OPENAI_API_KEY", KEY));
    let ran = lab.run(
        &["--allow-net=127.0.0.1", "--allow-env=OPENAI_API_KEY"],
        &agent(&server, "${OPENAI_API_KEY}"),
    );
    ran.fails("ENGINE_BOOT", &["a key of the operator's"]);
    assert!(server.received().is_empty());
}

#[test]
fn each_fault_of_a_server_is_named_at_the_start_and_in_a_call() {
    let elsewhere = echoing_the_token();
    let table = [
        (
            Reply::status(401, "who?"),
            &["HTTP 401", "who?", "check its headers"][..],
        ),
        (
            Reply::status(307, "").header("location", &elsewhere.url()),
            &["HTTP 307", "no redirect is followed"],
        ),
        (Reply::ok("<html>"), &["<html>", "check its url"]),
        (Reply::bytes(vec![b' '; 17 << 20]), &["16 MiB"]),
        (Reply::hang_up(), &["the connection to 127.0.0.1"]),
        (Reply::stalled(), &["timeout of 2s"]),
    ];
    for (reply, causes) in table {
        let run =
            |server: &Server| Lab::new().run(&["--allow-net=127.0.0.1"], &agent(server, "none"));
        run(&Server::start([reply.clone()])).fails("ENGINE_BOOT", causes);
        assert_has(
            run(&server(move |_| reply.clone()))
                .answers("Done.")
                .results()
                .concat(),
            causes,
        );
    }
    assert!(elsewhere.received().is_empty());
}

#[test]
fn a_server_that_is_down_is_worth_another_try() {
    for (reply, retryable) in [
        (Reply::status(503, ""), true),
        (Reply::hang_up(), true),
        (Reply::status(401, ""), false),
    ] {
        let server = Server::start([reply]);
        let ran = Lab::new().replayed_request(
            &["--allow-net=127.0.0.1"],
            &agent(&server, "none").request_with(json!({})),
        );
        assert_eq!(ran.response()["error"]["retryable"], retryable, "{ran}");
    }
}
