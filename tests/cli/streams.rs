//! Streamed replies, in all four APIs.

use std::time::Duration;

use crate::prelude::*;

fn streaming(wire: Wire) -> Agent {
    wire.agent(json!({ "stream": true }))
}

fn asked_for_streams(server: &Server) -> Vec<bool> {
    let asks = |it: Received| it.body["stream"] == true || it.target.ends_with("alt=sse");
    server.received().into_iter().map(asks).collect()
}

#[test]
fn a_tool_loop_is_the_same_streamed_or_not() {
    let script = [
        Said::calls(&[("c1", "list_files"), ("c2", "list_files")]),
        Said::text("Three jars of 茶."),
    ];
    for wire in Wire::ALL {
        let histories = [(true, true), (true, false), (false, false)].map(|(asks, streams)| {
            let reply = if streams { Wire::stream } else { Wire::whole };
            let server = Server::start(script.iter().map(|said| reply(wire, said)));
            let ran = Lab::served_by(&server).replayed(&[], &wire.agent(json!({ "stream": asks })));
            assert_eq!(
                ran.answers("Three jars of 茶.").is_quiet().results(),
                ["", ""]
            );
            assert_eq!(
                ran.response()["tokens"],
                json!({ "input": 20, "output": 6 })
            );
            assert_eq!(asked_for_streams(&server), [asks; 2], "{wire:?}");
            let body = server.bodies().remove(1);
            ["messages", "input", "contents"].map(|key| body[key].clone())
        });
        assert!(
            histories.iter().all(|it| *it == histories[0]),
            "{histories:?}"
        );
    }
}

#[test]
fn gemini_streams_by_default_only_what_may_be_long() {
    for (max_tokens, streams) in [(4096, false), (4097, true)] {
        let server = Server::start([Wire::Gemini.done()]);
        let agent = Wire::Gemini
            .agent(json!({}))
            .role(json!({ "max_tokens": max_tokens }));
        Lab::served_by(&server).run(&[], &agent).answers("Done.");
        assert_eq!(asked_for_streams(&server), [streams]);
    }
}

#[test]
fn a_stream_with_no_ending_is_retried_and_never_the_answer() {
    for wire in Wire::ALL {
        let events = wire.events(&Said::text("Half an answer"));
        for kept in [2, events.len() - 1] {
            let broken = Reply::events(events[..kept].to_vec());
            let server = Server::start([broken.clone()]);
            let ran = Lab::served_by(&server).replayed(&[], &streaming(wire));
            ran.fails("RUN_FAILED", &["stopped before its ending", "4 attempts"]);
            assert_eq!(ran.response()["final_assistant_message"], "");

            let server = Server::start([broken, wire.done()]);
            Lab::served_by(&server)
                .replayed(&[], &streaming(wire))
                .answers("Done.");
        }
    }
}

#[test]
fn a_server_that_never_says_done_is_asked_for_one_piece_from_then_on() {
    let server = Server::answering(|body| {
        let is_first = body["messages"].as_array().unwrap().len() == 1;
        let said = if is_first {
            Said::listing()
        } else {
            Said::text("Done.")
        };
        let mut events = Wire::Chat.events(&said);
        events.pop();
        if body["stream"] == true {
            Reply::events(events)
        } else {
            Wire::Chat.whole(&said)
        }
    });
    let ran = Lab::served_by(&server).replayed(&[], &streaming(Wire::Chat));
    ran.answers("Done.").warns(&["cannot stream"]);
    assert_eq!(asked_for_streams(&server), [true, false, false]);
}

#[test]
fn an_error_in_a_stream_is_judged_as_any_other() {
    for wire in Wire::ALL {
        for (kind, requests) in [("overloaded_error", 4), ("invalid_request_error", 1)] {
            let mut events = wire.events(&Said::text("Half"));
            events[2] =
                json!({ "type": "error", "error": { "type": kind, "message": "It broke." } });
            let server = Server::start([Reply::events(events)]);
            let ran = Lab::served_by(&server).replayed(&[], &streaming(wire));
            ran.fails("RUN_FAILED", &["It broke."]);
            assert_eq!(server.received().len(), requests, "{wire:?}");
        }
    }
}

#[test]
fn an_error_is_one_however_the_server_frames_it() {
    let half = json!({ "choices": [{ "delta": { "content": "Half" } }] });
    let error = json!({ "object": "error", "message": "It broke.", "code": 400 });
    for framed in [
        format!("data: {error}"),
        format!("event: error\ndata: {error}"),
        "event: error\ndata: It broke.".to_owned(),
        format!("error: {error}"),
    ] {
        let stream = format!(": ping\n\ndata: {half}\n\n{framed}\n\ndata: [DONE]\n\n");
        let server = Server::answering(move |body| match body["stream"].as_bool() {
            Some(_) => Reply::ok(&stream),
            None => Reply::refusal("It broke."),
        });
        let ran = Lab::served_by(&server).replayed(&[], &streaming(Wire::Chat));
        ran.fails("RUN_FAILED", &["It broke."]);
    }
}

#[test]
fn a_refusal_in_an_error_event_is_not_retried_for_its_odd_json() {
    for odd in ["NaN", r#""\ud83d""#] {
        let error = format!(r#"{{"message": "It broke.", "code": 400, "input": {odd}}}"#);
        let server = Server::start([Reply::ok(format!("event: error\ndata: {error}\n\n"))]);
        let ran = Lab::served_by(&server).replayed(&[], &streaming(Wire::Chat));
        ran.fails("RUN_FAILED", &["It broke."]);
        assert_eq!(server.received().len(), 1, "{odd}");
    }
}

#[test]
fn what_a_broken_stream_reported_is_counted() {
    for wire in [Wire::Chat, Wire::Messages] {
        let mut events = wire.events(&Said::text("Half"));
        events.pop();
        let server = Server::start([Reply::events(events), wire.done()]);
        let ran = Lab::served_by(&server).replayed(&[], &streaming(wire));
        assert_eq!(ran.answers("Done.").response()["tokens"]["input"], 20);
    }
    let half = json!({ "usageMetadata": { "promptTokenCount": 7 } });
    let server = Server::start([Reply::events([half]), Wire::Gemini.done()]);
    let ran = Lab::served_by(&server).replayed(&[], &streaming(Wire::Gemini));
    assert_eq!(ran.answers("Done.").response()["tokens"]["input"], 17);
}

#[test]
fn the_idle_timeout_limits_silence_and_not_length() {
    let agent =
        Wire::Messages.agent(json!({ "idle_timeout": "2s", "retry": { "max_retries": 0 } }));
    let stream = Wire::Messages.stream(&Said::text("Done."));
    let slow = Server::start([stream.clone().pausing(0..7, Duration::from_millis(400))]);
    Lab::served_by(&slow).run(&[], &agent).answers("Done.");

    for silent in [stream.pausing([3], PATIENCE), Reply::stalled()] {
        let ran = Lab::served_by(&Server::start([silent])).replayed(&[], &agent);
        ran.fails("RUN_FAILED", &["was silent for 2s", "idle_timeout"]);
    }
}

#[test]
fn a_connection_held_open_after_the_ending_does_not_hold_the_run() {
    let mut events = Wire::Chat.events(&Said::text("Done."));
    events.push(json!("never read"));
    let last = events.len() - 1;
    let server = Server::start([Reply::events(events).pausing([last], PATIENCE * 2)]);
    Lab::served_by(&server)
        .run(&[], &streaming(Wire::Chat))
        .answers("Done.");
}

#[test]
fn a_key_that_is_split_over_events_is_scrubbed() {
    for wire in Wire::ALL {
        let lab = Lab::served_by(&Server::start([wire.stream(&Said::text(KEY))]));
        lab.replayed(&[], &streaming(wire)).answers("[redacted]");
        assert!(!lab.holds("tapes", &KEY[KEY.len() / 2..]), "{wire:?}");
    }
}
