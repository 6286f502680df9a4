//! The deadline, signals and the operator's limits.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::Signal;

use crate::prelude::*;

fn endless() -> Agent {
    Agent::react()
        .files()
        .mocks([call("list_files", json!({}))])
}

#[test]
fn the_deadline_holds_while_stdin_stays_open() {
    let lab = Lab::new().env("NEXUS_EVAL_INSPECT_TIMEOUT", "200ms");
    let mut child = lab.command(&["eval", "--inspect-mode"]).spawn().unwrap();
    let _held = child.stdin.take();
    lab.finish(child).fails("TIMEOUT", &["stdin", "200ms"]);
}

#[test]
fn the_deadline_holds_while_the_config_is_a_silent_pipe() {
    let lab = Lab::new();
    lab.make_pipe("pipe");
    lab.inspect(
        &["--timeout=200ms"],
        &json!({ "schema": 1, "config_path": "pipe", "user_input": "Hi" }),
    )
    .fails("TIMEOUT", &["deadline"]);
}

#[test]
fn a_stalled_provider_times_out_and_the_work_is_kept() {
    let server = Server::start([
        Reply::calls("write_file", json!({ "path": "a", "content": "b" })),
        Reply::stalled(),
    ]);
    let ran = Lab::served_by(&server).run(&["--timeout=2s"], &Agent::react().files().live());
    assert_eq!(
        ran.fails("TIMEOUT", &["deadline of 2s"]).results(),
        ["Wrote 1 bytes to a"]
    );
    assert_eq!(
        ran.response()["tokens"],
        json!({ "input": 10, "output": 3 })
    );
}

#[test]
fn a_kept_session_says_how_its_run_ended() {
    let summary_of = |agent: &Agent| -> Value {
        let lab = Lab::new();
        let id = lab
            .run(&["--keep-sessions=kept", "--max-steps=2"], agent)
            .session_id();
        serde_json::from_str(&lab.read(format!("kept/{id}/metadata/session.json"))).unwrap()
    };
    assert_eq!(
        summary_of(&Agent::react().calling([]))["status"],
        "completed"
    );
    let stopped = summary_of(&endless());
    assert_eq!(
        [&stopped["status"], &stopped["error"]["code"]],
        ["failed", "TIMEOUT"]
    );
}

#[test]
fn each_signal_gets_a_response_and_leaves_no_session() {
    // The tests may run under nohup. A child inherits an ignored signal, but not a handled one.
    signal_hook::flag::register(libc::SIGHUP, Arc::<AtomicBool>::default()).unwrap();
    for (sent, name) in [
        (Signal::TERM, "SIGTERM"),
        (Signal::INT, "SIGINT"),
        (Signal::HUP, "SIGHUP"),
    ] {
        let server = Server::start([Reply::stalled()]);
        let lab = Lab::served_by(&server);
        let child = lab.start(&[], &Agent::react().live().request());
        wait_until(|| !server.received().is_empty());
        signal(&child, sent);
        lab.finish(child).fails("TIMEOUT", &[name]);
    }
}

#[test]
fn steps_fuel_and_memory_run_out_by_name() {
    assert_eq!(
        Lab::new()
            .env("NEXUS_EVAL_MAX_STEPS", 5)
            .run(&[], &endless())
            .fails("TIMEOUT", &["--max-steps"])
            .results()
            .len(),
        5
    );
    let [first, second] = [(); 2].map(|()| {
        Lab::new()
            .run(&["--fuel=5000000"], &endless())
            .fails("TIMEOUT", &["--fuel"])
            .results()
            .len()
    });
    assert!(
        first > 0 && first == second,
        "fuel is repeatable: {first} and {second}"
    );
    let large = Agent::react().mocks([says("x".repeat(3 << 20))]);
    Lab::new()
        .run(&["--max-memory=8MiB"], &large)
        .fails("RUN_FAILED", &["8 MiB", "--max-memory"]);
}

#[test]
fn no_call_is_made_once_max_tokens_is_reached() {
    let server = Server::start([Reply::calls("list_files", json!({}))]);
    Lab::served_by(&server)
        .run(&["--max-tokens=26"], &Agent::react().files().live())
        .fails("RUN_FAILED", &["--max-tokens"]);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn aliases_cannot_grow_without_bound() {
    let levels = (1..12).map(|level| {
        format!(
            "l{level}: &l{level} [{}]\n",
            format!("*l{},", level - 1).repeat(9)
        )
    });
    let config = "l0: &l0 [x]\n".to_owned() + &levels.collect::<String>();
    Lab::new()
        .inspect(
            &[],
            &json!({ "schema": 1, "config_inline": config, "user_input": "Hi" }),
        )
        .fails("CONFIG_LOAD", &["aliases"]);
}
