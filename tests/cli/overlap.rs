//! Workers and subagents at the same time, over real connections.

use std::io::Read;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::prelude::*;

const TASKS: [&str; 4] = ["a", "b", "c", "d"];

fn last_message(body: &Value) -> &Value {
    body["messages"].as_array().unwrap().last().unwrap()
}

/// Answers no task until all four are in flight, and then the last one first. Each task runs a
/// command before it ends.
fn server_that_needs_all_at_once(opening: Reply) -> Server {
    let (opened, arrived) = (AtomicUsize::new(0), AtomicUsize::new(0));
    Server::answering(move |body| {
        let mut messages = body["messages"].as_array().unwrap().iter();
        let request = messages.find(|message| message["role"] == "user").unwrap();
        let Some(position) = TASKS.iter().position(|task| request["content"] == *task) else {
            return match opened.fetch_add(1, Ordering::SeqCst) {
                0 => opening.clone(),
                _ => Reply::says("Done."),
            };
        };
        let task = TASKS[position];
        if last_message(body)["role"] == "tool" {
            return Reply::says(format!("did {task}"));
        }
        arrived.fetch_add(1, Ordering::SeqCst);
        wait_until(|| arrived.load(Ordering::SeqCst) == TASKS.len());
        let delay = Duration::from_millis(20) * (TASKS.len() - position) as u32;
        Reply::calls("write_file", json!({ "path": task, "content": "" })).after(delay)
    })
}

fn record_and_replay(server: &Server, agent: &Agent) -> (Ran, Vec<Value>) {
    let lab = Lab::served_by(server);
    let (ran, journal) = lab.journaled(&["--record=tapes"], agent);
    let lab = lab.without_variables();
    assert_eq!(lab.run(&["--replay=tapes"], agent).stdout, ran.stdout);
    lab.nexus(&["eval", "run", "--cases-dir=tapes", "--report-dir=reports"])
        .exits(0);
    let page = lab.read(lab.list("reports")[0].join("report.html"));
    assert_has(page, &["<b>Task</b>", "in conversation 4"]);
    (ran, journal)
}

fn orchestrator() -> Agent {
    Agent::new("agent.orchestrator", json!({ "max_workers": 4 }))
        .files()
        .with("agent.subagent", json!({}))
        .live()
}

fn subtasks() -> Reply {
    let subtasks = TASKS.map(|task| json!({ "description": task }));
    Reply::says(json!(subtasks))
}

#[test]
fn workers_overlap_and_replay_exactly() {
    let server = server_that_needs_all_at_once(subtasks());
    let (ran, journal) = record_and_replay(&server, &orchestrator());

    // Their calls all have the id `call_1`, so only the conversation pairs them with results.
    let response = ran.answers("Done.").response();
    assert_eq!(ran.results().len(), 4);
    for call in response["tool_calls"].as_array().unwrap() {
        let path = call["args"]["path"].as_str().unwrap();
        assert_eq!(call["result_summary"], format!("Wrote 0 bytes to {path}"));
    }
    assert_eq!(response["tokens"], json!({ "input": 100, "output": 30 }));
    let started = journal
        .iter()
        .filter(|line| line["type"] == "subagent.started");
    let conversations: Vec<_> = started.map(|line| &line["conversation"]).collect();
    assert_eq!(conversations, [2, 3, 4, 5]);
}

#[test]
fn subagents_overlap_and_their_results_keep_the_order_of_the_calls() {
    let spawning = Reply::calls_each("spawn_subagent", TASKS.map(|task| json!({ "task": task })));
    let server = server_that_needs_all_at_once(spawning);
    let agent = Agent::new("agent.react", json!({ "parallel_tools": true }))
        .files()
        .with("agent.subagent", json!({}))
        .live();
    let (ran, _) = record_and_replay(&server, &agent);
    let expected = TASKS.map(|task| format!("did {task}"));
    assert_eq!(ran.answers("Done.").results()[..4], expected);
    let closing = server.bodies().pop().unwrap();
    let results = &closing["messages"].as_array().unwrap()[2..];
    assert!(
        results
            .iter()
            .map(|result| &result["content"])
            .eq(&expected)
    );
}

#[test]
fn a_run_that_stops_among_its_workers_replays() {
    for (flag, stuck, code) in [
        ("--timeout=1s", Reply::stalled(), "TIMEOUT"),
        ("--max-steps=3", Reply::stalled(), "TIMEOUT"),
        ("--timeout=30s", Reply::status(401, ""), "RUN_FAILED"),
    ] {
        let lab = Lab::served_by(&Server::start([subtasks(), Reply::stalled(), stuck]));
        let live = lab.run(&["--record=tapes", flag], &orchestrator());
        live.fails(code, &[]);
        let replayed = lab.run(&["--replay=tapes"], &orchestrator());
        assert_eq!(replayed.stdout, live.stdout);
    }
}

#[test]
fn tool_timeout_ends_a_subagent_and_hangs_up_on_its_provider() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    // The main agent's second call is answered only once the subagent's connection has closed.
    let server = Server::answering(move |body| {
        if last_message(body)["role"] == "user" {
            return Reply::calls("spawn_subagent", json!({ "task": "Count." }));
        }
        let (mut connection, _) = silent.accept().unwrap();
        drop(connection.read_to_end(&mut Vec::new()));
        Reply::says("Gave up.")
    });
    let mut agent = Agent::react()
        .with("agent.subagent", json!({ "model_role": "slow" }))
        .with("gate.tool_timeout", json!({ "default_timeout": "500ms" }))
        .with("llm.anthropic", json!({}))
        .live();
    agent.0["core"]["models"]["slow"] = json!({ "provider": "nexus.llm.anthropic", "model": "m" });
    let lab = Lab::served_by(&server).env("ANTHROPIC_BASE_URL", silent_url);
    let live = lab.run(&["--record=tapes", "--timeout=20s"], &agent);
    assert_has(
        &live.answers("Gave up.").results()[0],
        &["timed out after 500ms"],
    );
    assert_eq!(lab.run(&["--replay=tapes"], &agent).stdout, live.stdout);
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_meets_its_timeout_while_the_engine_waits_for_something_else() {
    let question = json!({ "prompt": "?", "deadline_seconds": 2 });
    let agent = Agent::new("agent.react", json!({ "parallel_tools": true }))
        .with("tool.shell", json!({ "timeout": "200ms" }))
        .with("control.hitl", json!({}))
        .test_setting("hitl_auto_respond", json!(false))
        .calling([together([
            sh("sleep 1; echo late"),
            call("ask_user", question),
        ])]);
    assert_eq!(
        run(&agent).results()[0],
        "ERROR: command timed out after 200ms"
    );
}
