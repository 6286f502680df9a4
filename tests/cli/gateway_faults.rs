//! A provider's fault is not scored against a program, and a program's own fault is.

use std::time::Duration;

use crate::prelude::*;
use crate::program::*;

/// The trial's cause and its score.
fn outcome(server: &Server, script: &str, flags: &[&str]) -> Value {
    let (_, trial) = one_task(server).program(script).try_program(flags);
    json!([trial["cause"], trial["score"]])
}

#[test]
fn a_provider_that_fails_every_call_leaves_the_trial_out_however_the_program_ends() {
    for (reply, cause) in [
        (Reply::status(503, "down"), "provider_outage"),
        (Reply::hang_up(), "provider_outage"),
        (Reply::ok("<html>"), "provider_outage"),
        (Reply::status(429, "slow down"), "rate_limit"),
        (Reply::status(401, "no"), "provider_key"),
        (Reply::status(404, "no such model"), "provider_refusal"),
        (Reply::status(400, "over your cap"), "provider_refusal"),
        (Reply::status(422, "no"), "provider_refusal"),
    ] {
        let server = Server::start([reply]);
        for script in ["answered", "chat; exit 0"] {
            assert_eq!(
                outcome(&server, script, &[]),
                json!([cause, null]),
                "{script}"
            );
        }
    }
}

#[test]
fn a_fault_that_the_program_gets_over_costs_it_no_step_and_it_is_told_how_long_to_wait() {
    let busy = Reply::status(429, "slow down").header("retry-after", "7");
    let server = Server::start([busy, Reply::status(503, "down"), Reply::says("Hello.")]);
    let lab = one_task(&server);
    lab.program("chat; chat; answered && touch tea");
    let (ran, trial) = lab.try_program(&["--max-steps=1"]);
    ran.exits(0);
    assert_eq!(trial["cause"], Value::Null);
    assert_has(lab.printed(), &["retry-after: 7"]);
    assert_eq!(
        [
            &trial["counts"]["llm.request"],
            &trial["counts"]["llm.error"]
        ],
        [1, 2]
    );
}

#[test]
fn a_program_gains_nothing_by_provoking_an_error() {
    for status in [400, 401, 404, 500] {
        let server = Server::answering(move |body| match body.to_string().contains("poison") {
            true => Reply::status(status, "no"),
            false => Reply::says("OK"),
        });
        assert_eq!(
            outcome(&server, "chat; answered poison", &[]),
            json!(["agent_error", 0.0]),
            "{status}"
        );
    }
    let server = Server::start([Reply::says("OK")]);
    let slow = Server::answering(|body| match body.to_string().contains("poison") {
        true => Reply::status(404, "no"),
        false => Reply::says("OK").after(Duration::from_secs(3)),
    });
    assert_eq!(
        outcome(&slow, "answered poison", &[]),
        json!(["agent_error", 0.0])
    );
    let other_api = "chat; ask 'POST /v1/messages' '{}'; exit 1";
    assert_eq!(
        outcome(&server, other_api, &[]),
        json!(["agent_error", 0.0])
    );
}

#[test]
fn a_cap_that_is_met_halfway_is_the_providers() {
    let server = Server::start([Reply::says("OK"), Reply::status(400, "over your cap")]);
    assert_eq!(
        outcome(&server, "chat; answered", &[]),
        json!(["provider_refusal", null])
    );
}

#[test]
fn a_program_gains_nothing_by_asking_for_a_stream_that_the_account_may_not_have() {
    let server = Server::answering(|body| match body["stream"] == true {
        true => Reply::status(400, "no streams"),
        false => Reply::says("OK"),
    });
    let body = Wire::Chat.client_request(true, None).1;
    let lab = one_task(&server);
    lab.program(&format!("chat; ask 'POST /v1/chat/completions' '{body}'"));
    let (ran, trial) = lab.try_program(&[]);
    ran.warns(&["exited 0, but its last call failed", "no streams"]);
    assert_eq!(trial["score"], 0.0);
}

#[test]
fn a_wait_after_a_header_that_was_refused_is_the_programs_own_time() {
    let (no, yes) = (Reply::status(400, "no such beta"), Wire::Messages.done());
    // The last two are for the gateway's own calls.
    let server = Server::start([no.clone(), yes.clone(), yes, no]);
    let body = Wire::Messages.client_request(false, None).1;
    let ask = format!("ask 'POST /v1/messages' '{body}'");
    let beta = r#""x-api-key: $ANTHROPIC_API_KEY"$'\r\nanthropic-beta: none'"#;
    let script = format!("{ask} {beta}; sleep 3; {ask}; sleep 60");
    let flags = ["--model=anthropic/model-a", "--timeout=5s"];
    assert_eq!(outcome(&server, &script, &flags), json!(["deadline", 0.0]));
}

#[test]
fn a_program_cannot_get_a_task_left_out_once_it_has_done_a_step() {
    let lab = Lab::served_by(&Server::start([Reply::says("OK")])).with_task_image();
    lab.two_step_task("false");
    lab.program("test $1 = a || ask 'POST /v1/messages' '{}'");
    let (_, trial) = lab.try_program(&[]);
    assert_eq!(
        json!([trial["cause"], trial["score"]]),
        json!(["broken_machine", 0.0])
    );
}

#[test]
fn an_outage_that_has_passed_was_still_the_providers() {
    let server = Server::start([Reply::status(503, "down"), Reply::says("OK")]);
    assert_eq!(
        outcome(&server, "answered", &[]),
        json!(["provider_outage", null])
    );
}

#[test]
fn a_full_window_is_the_programs_own() {
    let error = json!({ "error": { "code": "context_length_exceeded", "message": "too long" } });
    let server = Server::start([Reply::says("OK"), Reply::status(400, error)]);
    assert_eq!(
        outcome(&server, "chat; touch tea; answered", &[]),
        json!(["context_overflow", 1.0])
    );
}

#[test]
fn time_that_went_on_the_providers_silence_is_not_the_programs() {
    let server = Server::start([Reply::stalled()]);
    assert_eq!(
        outcome(&server, "chat", &["--timeout=2s"]),
        json!(["provider_silence", null])
    );
    assert_eq!(
        outcome(&server, "sleep 3; chat", &["--timeout=4s"]),
        json!(["deadline", 0.0])
    );
}

#[test]
fn a_program_that_gives_up_on_a_silent_provider_is_left_out_if_that_is_still_down() {
    let gives_up = "chat & sleep 1.5; exit 1";
    let server = Server::start([Reply::stalled(), Reply::status(503, "down")]);
    assert_eq!(
        outcome(&server, gives_up, &[]),
        json!(["provider_silence", null])
    );
    let server = Server::start([Reply::stalled(), Reply::says("OK")]);
    assert_eq!(outcome(&server, gives_up, &[]), json!(["agent_error", 0.0]));
}

#[test]
fn a_provider_that_breaks_every_stream_is_at_fault() {
    let server = Server::answering(|body| match body["stream"] == true {
        true => Reply::events(Wire::Chat.events(&Said::text("Cut")).into_iter().take(1)),
        false => Reply::says("OK"),
    });
    let body = Wire::Chat.client_request(true, None).1;
    let script = format!("ask 'POST /v1/chat/completions' '{body}'; exit 1");
    assert_eq!(
        outcome(&server, &script, &[]),
        json!(["provider_outage", null])
    );
}

#[test]
fn a_refused_key_ends_a_program_that_would_try_for_ever() {
    let server = Server::start([Reply::status(401, "no")]);
    let script = "until answered; do sleep 0.1; done";
    assert_eq!(outcome(&server, script, &[]), json!(["provider_key", null]));
}
