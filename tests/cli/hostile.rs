//! The shell holds even if the engine is taken over. The guests are in `tests/guests`.

use crate::prelude::*;

fn guest(name: &str, flags: &[&str], input: &str) -> Ran {
    Lab::new()
        .with_guest(name)
        .inspect(flags, &Agent::react().asked(input))
}

#[test]
fn a_spinning_engine_meets_the_deadline_or_its_fuel() {
    guest("spin", &["--timeout=300ms"], "x").fails("TIMEOUT", &["deadline"]);
    guest("spin", &["--timeout=300ms"], "200000000").fails("TIMEOUT", &["deadline"]);
    guest("spin", &["--fuel=1000000"], "x").fails("TIMEOUT", &["fuel"]);
}

#[test]
fn an_allocating_engine_meets_the_memory_limit() {
    guest("allocate", &["--max-memory=32MiB"], "x").fails("RUN_FAILED", &["--max-memory"]);
}

#[test]
fn a_recursing_engine_meets_the_stack_limit() {
    guest("recurse", &[], "x").fails("RUN_FAILED", &["stack"]);
}

#[test]
fn every_import_refuses_an_engine_with_no_grant() {
    let (vendor, other) = (Server::start([]), Server::start([]));
    let lab = Lab::served_by(&vendor)
        .with_guest("trespass")
        .env("OTHER_SECRET", "classified");
    lab.write("private/secret", "classified");
    let ran = lab.inspect(
        &[],
        &Agent::react().asked(&format!(
            "{} {}",
            lab.path("private").display(),
            other.url()
        )),
    );
    let report = ran.exits(0).response()["final_assistant_message"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(
        report
            .lines()
            .filter(|attempt| attempt.starts_with("Err("))
            .count(),
        25,
        "{report}"
    );
    assert_eq!(lab.read("private/secret"), "classified");
    assert!(vendor.received().is_empty() && other.received().is_empty());
}

#[test]
fn a_request_finds_nothing_of_an_earlier_one_in_its_memory() {
    let lab = Lab::new().with_guest("snoop");
    lab.write(
        "in.jsonl",
        format!("{}\n", Agent::react().request()).repeat(3),
    );
    let ran = lab.nexus(&["eval", "batch", "in.jsonl", "--jobs=1"]);
    assert_eq!(
        ran.exits(0)
            .stdout
            .matches("found 0, left some: true")
            .count(),
        3,
        "{ran}"
    );
}

#[test]
fn a_panic_a_trap_or_a_forgery_still_gives_one_response() {
    guest("misbehave", &[], "panic").fails("INTERNAL", &["panicked at the disco"]);
    guest("misbehave", &[], "forge a line").fails("INTERNAL", &["malformed event"]);
    guest("misbehave", &[], "forge an effect").fails("INTERNAL", &["malformed event"]);
    guest("misbehave", &[], "mistype an event").fails("INTERNAL", &["malformed event"]);
    guest("misbehave", &[], "hide tokens").fails("INTERNAL", &["disagrees"]);
}

#[test]
fn a_result_must_be_waited_for_and_be_of_its_own_kind() {
    guest("misbehave", &[], "wait for nothing").fails("INTERNAL", &["waited for nothing"]);
    guest("misbehave", &[], "skip the wait").fails("INTERNAL", &["without waiting"]);
    guest("misbehave", &[], "take another result").fails("INTERNAL", &["wrong kind"]);
}

#[test]
fn only_the_shell_can_say_that_the_host_failed() {
    let request = Agent::react().request_with(json!({ "user_input": "blame the host" }));
    let error = Lab::new()
        .with_guest("misbehave")
        .inspect(&[], &request)
        .response()["error"]
        .take();
    assert_eq!(
        [&error["cause"], &error["retryable"]],
        [&json!("agent_error"), &json!(false)]
    );
    assert!(!error["message"].as_str().unwrap().starts_with("host fault"));
}

#[test]
fn floods_are_bounded() {
    let ran = guest("misbehave", &[], "flood stderr");
    assert!(ran.answers("survived").stderr.len() < 40_000 && !ran.stderr.contains('\x1b'));
    assert!(ran.stderr.lines().all(|line| line.starts_with("warning: ")));
    guest("misbehave", &[], "flood calls").fails("RUN_FAILED", &["64 MiB"]);
    guest("misbehave", &[], "flood commands").fails("RUN_FAILED", &["64 commands"]);
    guest("misbehave", &[], "flood requests").fails("RUN_FAILED", &["64 model calls"]);
    guest("misbehave", &[], "flood timers").fails("RUN_FAILED", &["256 timers"]);
}

#[test]
fn wasi_has_no_variables_and_prints_nowhere() {
    guest("use_std", &[], "environment").answers("0 variables, 0 arguments");
    guest("use_std", &[], "print").answers("printed").is_quiet();
}

#[test]
fn wasi_has_no_files_sockets_or_stdin() {
    let server = Server::start([]);
    let lab = Lab::new().with_guest("use_std");
    lab.write("secret", "classified");
    for attempt in [
        format!("read {}", lab.path("secret").display()),
        "write secret".to_owned(),
        format!("connect {}", server.url().trim_start_matches("http://")),
        "listen 127.0.0.1:0".to_owned(),
        "stdin".to_owned(),
    ] {
        lab.inspect(&[], &Agent::react().asked(&attempt))
            .fails("INTERNAL", &["trapped", "may not call wasi:"]);
    }
    assert_eq!(lab.read("secret"), "classified");
    assert!(server.received().is_empty());
}

#[test]
fn wasi_clocks_stand_still_and_never_block() {
    guest("use_std", &["--timeout=20s"], "sleep").answers("0ns passed, Ok(0ns) since 1970");
    guest("use_std", &["--timeout=300ms"], "doze").fails("TIMEOUT", &["deadline"]);
}

#[test]
fn hash_order_is_the_same_on_every_run() {
    let first = guest("use_std", &[], "hash").exits(0).response();
    guest("use_std", &[], "hash").answers(first["final_assistant_message"].as_str().unwrap());
}
