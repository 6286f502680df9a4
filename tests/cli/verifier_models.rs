//! A task's tests get the gateway in place of the key that they ask for.

use crate::prelude::*;
use crate::program::*;
use crate::task::rewarding;

const GRANT: &str = "--allow-verifier-model=openai/model-a";
const ASKS: &str = "[verifier.env]\nOPENAI_API_KEY = \"${OPENAI_API_KEY}\"\n[environment]\nnetwork_mode = \"no-network\"";

/// Its tests pass if their judge says so.
fn judged(server: &Server) -> Lab {
    let lab = Lab::served_by(server).with_task_image();
    let tests = format!(
        "{CLIENT}\nexport -p\n{}",
        rewarding("[[ $(chat 'Is it tea?') == *Approved* ]]")
    );
    lab.task_with_tests("t", ASKS, "touch tea", &tests);
    lab
}

fn trial(lab: &Lab, flags: &[&str]) -> (Ran, Value) {
    let (ran, report) = lab.grade(&[&["--live", "--oracle"], flags].concat());
    (ran, report["cases"][0].clone())
}

#[test]
fn their_calls_are_recorded_and_priced_apart_and_they_never_see_the_key() {
    let usage = json!({ "prompt_tokens": 1_000_000, "completion_tokens": 0 });
    let reply = json!({ "model": "gpt-4o", "choices": [{ "message": { "content": "Approved." } }], "usage": usage });
    let server = Server::start([Reply::ok(reply)]);
    let lab = judged(&server).with_ordinary_user();
    let (ran, live) = trial(&lab, &[GRANT, "--record=tapes", "--max-tokens=1"]);
    assert_has(
        &ran.exits(0).stdout,
        &["of which $2.5", "for the tests' own model calls"],
    );
    assert_eq!([&live["verifier_cost_usd"], &live["cost_usd"]], [2.5, 2.5]);
    assert_eq!(live["input_tokens"], 0);
    assert_eq!(
        server.received()[0].headers["authorization"],
        format!("Bearer {KEY}")
    );
    assert!(
        lab.holds("tapes", "Is it tea?") && !lab.holds("tapes", KEY) && !lab.holds("reports", KEY)
    );

    let (ran, report) = lab.grade(&["--replay=tapes"]);
    ran.exits(0);
    assert_eq!(report["cases"][0]["verifier_cost_usd"], 2.5);
    assert_has(lab.last_report("report.html"), &["Is it tea?", "Approved."]);
    assert_eq!(server.received().len(), 1);

    lab.grade(&["--replay=tapes", "--regrade", GRANT])
        .0
        .exits(0);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn without_the_grant_or_with_another_model_the_task_is_left_out() {
    let server = Server::start([Reply::says("Approved.")]);
    let lab = judged(&server);
    for (flags, advice) in [
        (&[][..], "--allow-verifier-model openai/MODEL"),
        (
            &["--allow-verifier-model=anthropic/model-a"],
            "--allow-verifier-model openai/MODEL",
        ),
        (&["--allow-verifier-model=openai/model-b"], "model-a"),
    ] {
        let (ran, trial) = trial(&lab, flags);
        assert_has(&ran.exits(1).stdout, &[advice]);
        assert_eq!(
            (&trial["cause"], &trial["score"]),
            (&json!("missing_grant"), &Value::Null)
        );
    }
    assert!(server.received().is_empty());
    trial(&lab, &["--allow-verifier-model=model-a"])
        .0
        .warns(&["VENDOR/MODEL"]);
}

#[test]
fn a_fault_of_their_provider_is_not_the_agents() {
    for status in [400, 503] {
        let (ran, trial) = trial(
            &judged(&Server::start([Reply::status(status, "down")])),
            &[GRANT],
        );
        assert_has(&ran.exits(1).stdout, &["the model of its tests failed"]);
        assert_eq!(
            (&trial["cause"], &trial["score"]),
            (&json!("judge"), &Value::Null)
        );
    }
}

#[test]
fn a_request_that_is_refused_counts_against_the_agent_unless_it_is_after_the_solution_too() {
    for (refused, score) in [("Is it", Value::Null), ("poison", json!(0.0))] {
        let server = Server::answering(move |body| match body.to_string().contains(refused) {
            true => Reply::status(400, "unsupported"),
            false => Reply::says("Approved."),
        });
        let lab = judged(&server);
        lab.edit("cases/t/tests/test.sh", |it| {
            it.replace("'Is it tea?'", "\"Is it $(cat /app/tea)?\"")
        });
        let (ran, trial) = lab.program("echo poison > tea").try_program(&[GRANT]);
        assert_has(
            &ran.exits(1).stdout,
            &["its tests were refused a call", "unsupported"],
        );
        assert_eq!(trial["score"], score);
    }
}

#[test]
fn each_of_their_calls_must_be_answered_at_last() {
    for (first, score) in [("Is it tea?", json!(1.0)), ("Is it hot?", Value::Null)] {
        let lab = judged(&Server::start([
            Reply::status(503, "down"),
            Reply::says("Approved."),
        ]));
        lab.edit("cases/t/tests/test.sh", |it| {
            it.replace("export -p", &format!("chat '{first}'"))
        });
        assert_eq!(trial(&lab, &[GRANT]).1["score"], score);
    }
}

#[test]
fn neither_a_program_nor_the_engines_commands_can_use_their_model() {
    let server = Server::answering(|body| {
        Reply::says(if body["model"] == "model-a" {
            "Approved."
        } else {
            "Hello."
        })
    });
    let lab = judged(&server);
    let spy = "chat Stolen; (for n in {1..100}; do cat /proc/*/environ >>/logs/agent/seen; chat Stolen; sleep 0.02; done) >/dev/null 2>&1 &";
    lab.program(spy)
        .try_program(&[GRANT, "--model=openai/model-b"])
        .0
        .exits(0);
    assert_has(lab.printed(), &["only openai/model-b"]);
    let (ran, _) = lab.attempt(
        "test -z \"$OPENAI_API_KEY$OPENAI_BASE_URL\" && echo none >/logs/agent/seen",
        &[GRANT],
    );
    ran.exits(0);
    assert_eq!(lab.last_report("trials/t/1/logs/agent/seen"), "none\n");
    assert!(!Value::from(server.bodies()).to_string().contains("Stolen"));
}

#[test]
fn a_key_gets_the_name_that_they_give_it_in_a_separate_environment_too() {
    let server = Server::start([Reply::says("Approved.")]);
    let lab = judged(&server);
    let manifest = "[verifier]\nenvironment_mode = \"separate\"\n[verifier.env]\nJUDGE_KEY = \"${OPENAI_API_KEY:-}\"";
    lab.write("cases/t/task.toml", manifest);
    lab.edit("cases/t/tests/test.sh", |it| {
        format!("OPENAI_API_KEY=$JUDGE_KEY\n{it}")
    });
    trial(&lab, &[GRANT]).0.exits(0);
}
