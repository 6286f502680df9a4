//! `nexus eval session`.

use std::io::Write;

use crate::prelude::*;

fn count(shelf: u32) -> Value {
    call("count", json!({ "shelf": shelf }))
}

fn request(agent: &Agent) -> Value {
    let parameters = json!({ "properties": { "shelf": { "$ref": "#/$defs/n" } }, "$defs": { "n": { "type": "integer" } } });
    agent.request_with(json!({ "tools": [{ "name": "count", "description": "Counts jars.", "parameters": parameters }] }))
}

/// Each shelf has as many jars as its number, and the user thanks the first answer.
fn pantry(line: &Value) -> Value {
    match (line["type"].as_str(), line["content"].as_str()) {
        (Some("tool_call"), _) => result_for(line, &line["arguments"]["shelf"]),
        (_, Some("Two.")) => user_says("Thanks."),
        _ => end(),
    }
}

fn two_turns() -> Agent {
    Agent::react().mocks([count(2), says("Two."), count(5), says("Bye.")])
}

fn in_parallel(calls: impl IntoIterator<Item = Value>) -> Agent {
    Agent::new("agent.react", json!({ "parallel_tools": true })).calling([together(calls)])
}

#[test]
fn the_harness_answers_tools_and_plays_the_user() {
    let server = Server::start([
        Reply::calls("count", json!({ "shelf": 2 })),
        Reply::says("Two."),
        Reply::says("Bye."),
    ]);
    let lab = Lab::served_by(&server);
    let (ran, lines) = lab
        .session(&[], &request(&Agent::react().live()))
        .play(pantry);
    assert_eq!(
        lines[0],
        "{\"type\":\"tool_call\",\"id\":\"call_1\",\"name\":\"count\",\"arguments\":{\"shelf\":2}}\n"
    );
    assert_eq!(
        ran.answers("Bye.").is_quiet().response()["stop_reason"],
        "answered"
    );
    let last = server.bodies().pop().unwrap();
    let said: Value = last["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["content"].clone())
        .collect();
    assert_eq!(
        said,
        json!(["Check the pantry.", null, "2", "Two.", "Thanks."])
    );
    assert_eq!(last["tools"][0]["function"]["parameters"]["type"], "object");
}

#[test]
fn gemini_gets_a_harnesss_schema_whole() {
    let server = Server::start([Wire::Gemini.done()]);
    let lab = Lab::served_by(&server);
    lab.session(&[], &request(&Wire::Gemini.agent(json!({}))))
        .play(pantry)
        .0
        .answers("Done.");
    let declared = server.bodies()[0]["tools"][0]["functionDeclarations"]
        .as_array()
        .unwrap()
        .clone();
    assert!(declared[0]["parameters"].is_object());
    assert!(declared.last().unwrap()["parametersJsonSchema"]["$defs"].is_object());
}

#[test]
fn parallel_calls_are_answered_in_any_order_and_replay_in_any_other() {
    let (lab, request) = (Lab::new(), request(&in_parallel([1, 2, 3].map(count))));
    let play = |flag, order: [usize; 3]| {
        let mut session = lab.session(&[flag], &request);
        let calls = [(); 3].map(|()| session.expect("tool_call"));
        order
            .iter()
            .for_each(|index| session.send(pantry(&calls[*index])));
        session.play(pantry)
    };
    let (ran, lines) = play("--record=tapes", [2, 0, 1]);
    assert_eq!(ran.answers("Done.").results(), ["1", "2", "3"]);
    assert_eq!(play("--replay=tapes", [1, 0, 2]).1, lines);
}

#[test]
fn large_calls_and_results_cannot_jam_a_harness_that_writes_before_it_reads() {
    let large = call("count", json!({ "shelf": "茶\u{2028}".repeat(100_000) }));
    let lab = Lab::new();
    let (ran, lines) = lab
        .session(&[], &request(&in_parallel(vec![large; 4])))
        .play(pantry);
    assert_eq!(ran.answers("Done.").results().len(), 4);
    assert!(!lines.concat().contains('\u{2028}'));
}

#[test]
fn a_script_may_send_all_its_lines_at_once_as_windows_saves_them() {
    let replies = [
        json!({ "type": "tool_result", "id": "call_1", "content": "2" }),
        user_says("Thanks."),
    ];
    let input = format!(
        "\u{feff}{}\r\n\r\n{}\r\n{}",
        request(&two_turns()),
        replies[0],
        replies[1]
    );
    let lab = Lab::new();
    let ran = lab.finish(lab.spawn(&["eval", "session"], input));
    let last: Value = serde_json::from_str(ran.exits(0).stdout.lines().nth(3).unwrap()).unwrap();
    assert_eq!(last["response"]["stop_reason"], "ended");
    assert_eq!(last["response"]["tool_calls"][0]["result_summary"], "2");
}

#[test]
fn gates_hold_for_a_harnesss_tools() {
    let lab = Lab::new();
    let hidden = Agent::react()
        .calling([count(1)])
        .with("gate.tool_filter", json!({ "exclude": ["count"] }));
    let (ran, lines) = lab.session(&[], &request(&hidden)).play(pantry);
    assert_has(ran.results().concat(), &["vetoed"]);
    assert_eq!(lines.len(), 2);

    let screened = Agent::react().calling([count(1)]).with(
        "gate.content_safety",
        json!({ "scan_tool_results": true, "action": "redact" }),
    );
    let mut session = lab.session(&[], &request(&screened));
    let mut failure = result_for(&session.expect("tool_call"), "Ask ada@jam.test");
    failure["is_error"] = true.into();
    session.send(failure);
    let results = session.play(pantry).0.results().concat();
    assert!(
        results.starts_with("ERROR: Ask ") && !results.contains("ada@"),
        "{results}"
    );
}

#[test]
fn a_result_that_comes_after_its_time_is_passed_over() {
    let agent = Agent::react()
        .calling([count(1)])
        .with("gate.tool_timeout", json!({ "default_timeout": "50ms" }));
    let lab = Lab::new();
    let play = |flag| {
        let mut session = lab.session(&[flag], &request(&agent));
        let late = session.expect("tool_call");
        session.expect("answer");
        session.send(pantry(&late));
        session.send(end());
        session.finish()
    };
    let ran = play("--record=tapes");
    assert_has(
        ran.answers("Done.").results().concat(),
        &["timed out after 50ms"],
    );
    assert_eq!(play("--replay=tapes").stdout, ran.stdout);
}

#[test]
fn a_subagent_calls_the_harness_and_ends_with_it() {
    let delegates = call("spawn_subagent", json!({ "task": "Count." }));
    let agent = Agent::react().with("agent.subagent", json!({})).calling([
        delegates,
        count(4),
        says("Four."),
    ]);
    let lab = Lab::new();
    assert_eq!(
        lab.session(&[], &request(&agent)).play(pantry).0.results(),
        ["Four.", "4"]
    );
    let (ran, lines) = lab.session(&[], &request(&agent)).play(|_| end());
    assert_eq!(
        (
            &ran.answers("").is_quiet().response()["stop_reason"],
            lines.len()
        ),
        (&json!("ended"), 2)
    );
}

#[test]
fn a_halted_turn_ends_the_session() {
    let mut request = request(&two_turns());
    request["max_turns"] = 3.into();
    let (ran, lines) = Lab::new().session(&[], &request).play(pantry);
    assert_eq!(
        (&ran.answers("").response()["stop_reason"], lines.len()),
        (&json!("max_turns"), 4)
    );
}

#[test]
fn a_name_clash_is_an_error() {
    let (lab, agent) = (Lab::new(), Agent::react().files().calling([]));
    let refused = |tools| {
        lab.session(&[], &agent.request_with(json!({ "tools": tools })))
            .finish()
    };
    refused(json!([{ "name": "read_file" }])).fails("ENGINE_BOOT", &["`read_file` clashes"]);
    refused(json!([{ "name": "a" }, { "name": "a" }]))
        .fails("INVALID_REQUEST", &["tools[1]", "clashes"]);
}

#[test]
fn nonsense_gets_one_last_line_with_the_work_so_far() {
    let table = [
        ("{", "not one JSON object"),
        (r#"["end"]"#, "not one JSON object"),
        (r#"{"type":"end"} {}"#, "not one JSON object"),
        (r#"{"type":"bye"}"#, "`tool_result`"),
        (
            r#"{"type":"user","content":"Hi."}"#,
            "waiting for a tool_result for call_2",
        ),
        (
            r#"{"type":"tool_result","id":"call_1","content":""}"#,
            "waiting for a tool_result for call_2",
        ),
        (
            r#"{"type":"tool_result","id":"call_2"}"#,
            "needs `id` and `content`",
        ),
        (
            r#"{"type":"tool_result","id":"call_2","content":5}"#,
            "a string",
        ),
        (
            r#"{"type":"tool_result","id":"call_2","content":"","ok":1}"#,
            "unknown field `ok`",
        ),
    ];
    for (nonsense, cause) in table {
        let (lab, agent) = (Lab::new(), Agent::react().calling([1, 2].map(count)));
        let mut session = lab.session(&[], &request(&agent));
        let first = session.expect("tool_call");
        session.send(pantry(&first));
        session.expect("tool_call");
        session.send(nonsense);
        let ran = session.finish();
        assert_eq!(
            ran.fails("INVALID_REQUEST", &["line 3 from the harness", cause])
                .results(),
            ["1", ""]
        );
    }
}

#[test]
fn a_harness_that_stalls_meets_the_deadline_and_one_that_hangs_up_ends_well() {
    let lab = Lab::new();
    let stall = |flag| {
        let mut session = lab.session(&["--timeout=1s", flag], &request(&two_turns()));
        let call = session.expect("tool_call");
        session.send(pantry(&call));
        session.expect("answer");
        session.finish()
    };
    let ran = stall("--record=tapes");
    assert_eq!(
        ran.fails("TIMEOUT", &["the harness had not sent a user line", "1s"])
            .results(),
        ["2"]
    );
    assert_eq!(stall("--replay=tapes").stdout, ran.stdout);

    let mut session = lab.session(&[], &request(&two_turns()));
    session.expect("tool_call");
    session.hang_up();
    assert_eq!(session.finish().exits(0).response()["stop_reason"], "ended");
}

#[test]
fn a_harness_that_dies_stops_an_agent_that_never_asks_it() {
    let server = Server::start([Reply::calls("list_files", json!({ "path": "." }))]);
    let lab = Lab::served_by(&server);
    let mut child = lab.command(&["eval", "session"]).spawn().unwrap();
    drop(child.stdout.take());
    let mut stdin = child.stdin.take().unwrap();
    writeln!(stdin, "{}", request(&Agent::react().files().live())).unwrap();
    lab.finish(child)
        .exits(1)
        .warns(&["cannot write the response"]);
    // Another test's child may hold the pipe for a moment, between its fork and its exec.
    assert!(server.received().len() < 1000);
}

#[test]
fn a_signal_gets_a_last_line() {
    let lab = Lab::new();
    let mut session = lab.session(&[], &request(&two_turns()));
    session.expect("tool_call");
    signal(&session.child, rustix::process::Signal::TERM);
    let response = session
        .finish()
        .fails("TIMEOUT", &["call_1", "SIGTERM"])
        .response();
    assert_eq!(
        (&response["stop_reason"], &response["error"]["retryable"]),
        (&json!("error"), &json!(true))
    );
}

#[test]
fn whatever_is_wrong_at_the_start_the_one_line_is_a_response() {
    let lab = Lab::new();
    for (flags, request, status, cause) in [
        (&["--tea"][..], json!(null), 2, "--tea"),
        (&["--timeout=soon"], json!(null), 2, "soon"),
        (&[], json!([]), 2, "array"),
        (&[], two_turns().request(), 1, r#"send "schema": 2"#),
    ] {
        lab.session(flags, &request)
            .finish()
            .exits(status)
            .fails("INVALID_REQUEST", &[cause]);
    }
    assert_has(
        lab.nexus(&["eval", "session"]).exits(2).stdout.as_str(),
        &[r#"{"type":"response""#, "empty"],
    );
}

#[test]
fn a_replay_writes_the_same_lines_and_diverges_if_the_harness_does() {
    let (lab, request) = (Lab::new(), request(&two_turns()));
    let (ran, lines) = lab.session(&["--record=tapes"], &request).play(pantry);
    let replay =
        |reply: &dyn Fn(&Value) -> Value| lab.session(&["--replay=tapes"], &request).play(reply);
    assert_eq!(replay(&pantry).1, lines);
    let changed = |at: &'static str, reply: Value| {
        move |line: &Value| {
            if line.to_string().contains(at) {
                reply.clone()
            } else {
                pantry(line)
            }
        }
    };
    let other_count = changed(
        "call_2",
        json!({ "type": "tool_result", "id": "call_2", "content": "6" }),
    );
    let diverged = replay(&other_count).0;
    assert_eq!(
        diverged
            .fails(
                "RUN_FAILED",
                &["diverged", "call_2", r#"recorded "5", now "6""#]
            )
            .results(),
        ["2", ""]
    );
    replay(&changed("Two.", user_says("No.")))
        .0
        .fails("RUN_FAILED", &["diverged", "Thanks."]);
    replay(&changed("Two.", end()))
        .0
        .fails("RUN_FAILED", &["diverged", r#"now "end""#]);
    replay(&changed("Bye.", user_says("Wait.")))
        .0
        .fails("RUN_FAILED", &["diverged", r#"recorded "end""#]);

    let recording = lab.list("tapes").remove(0);
    assert_eq!(
        lab.nexus(&["eval", "replay", recording.to_str().unwrap()])
            .response(),
        ran.response()
    );
}

#[test]
fn a_session_of_two_turns_can_be_promoted() {
    let lab = Lab::new();
    lab.session(&["--record=tapes"], &request(&two_turns()))
        .play(pantry);
    let session = format!("--session={}", lab.list("tapes")[0].display());
    lab.nexus(&[
        "eval",
        "promote",
        &session,
        "--case=jars",
        "--cases-dir=cases",
        "--no-edit",
    ])
    .exits(0);
    lab.grade(&[]).0.exits(0);
}
