//! Conversations that run at the same time.

use super::*;
use crate::host::Host;

fn orchestrator(settings: Value) -> Value {
    config(json!({ "agent.orchestrator": settings, "agent.subagent": {}, "tool.shell": {} }))
}

fn four_subtasks() -> Value {
    Value::from_iter(["a", "b", "c", "d"].map(|id| json!({ "id": id, "description": id })))
}

/// Splits the request into `subtasks`, lets `worker` answer each, and then answers `Done.`.
fn orchestrating(subtasks: Value, worker: fn(&str) -> Served) -> FakeHost {
    FakeHost::serving(move |body| {
        let system = body["messages"][0]["content"].as_str().unwrap();
        if system.contains("<current_task>") {
            worker(last_message(body))
        } else if system.contains("<subtask_results>") {
            says("Done.").after(1000)
        } else {
            says(&subtasks).after(1000)
        }
    })
}

fn in_one_second(task: &str) -> Served {
    says(format!("did {task}")).after(1000)
}

#[test]
fn max_workers_decides_how_many_waits_six_calls_take() {
    for (max_workers, waits) in [(4, 3), (2, 4), (1, 6)] {
        let config = orchestrator(json!({ "max_workers": max_workers }));
        let played = play(&config, orchestrating(four_subtasks(), in_one_second));
        assert_eq!(played.answer(), "Done.");
        assert_eq!(played.host.bodies().len(), 6);
        assert_eq!(played.host.elapsed(), waits * 1000);
    }
}

#[test]
fn each_worker_has_its_own_conversation_and_results_keep_their_order() {
    let first_is_slowest = |task: &str| in_one_second(task).after(if task == "a" { 9 } else { 1 });
    let host = orchestrating(four_subtasks(), first_is_slowest);
    let played = play(&orchestrator(json!({})), host);
    assert_eq!(played.conversations(Kind::LlmRequest), [1, 2, 3, 4, 5, 0]);
    assert_eq!(played.conversations(Kind::LlmResponse), [1, 3, 4, 5, 2, 0]);
    let synthesis = played.host.bodies()[5].to_string();
    assert!(
        ["did a", "did b", "did c", "did d"]
            .is_sorted_by_key(|result| synthesis.find(result).unwrap())
    );
}

#[test]
fn a_subtask_starts_when_its_own_dependencies_are_done() {
    let mut subtasks = four_subtasks();
    subtasks[2]["depends_on"] = json!(["b"]);
    subtasks[3]["depends_on"] = json!(["a", "c"]);
    let worker = |task: &str| in_one_second(task).after(if task == "a" { 5000 } else { 1000 });
    let played = play(&orchestrator(json!({})), orchestrating(subtasks, worker));
    assert_eq!(played.host.send_times(), [0, 1000, 1000, 2000, 6000, 7000]);
}

#[test]
fn fail_fast_lets_running_workers_finish_and_starts_no_more() {
    let worker = |task: &str| match task {
        "a" => says("FAILED: locked"),
        _ => in_one_second(task),
    };
    let config = orchestrator(json!({ "max_workers": 2, "fail_fast": true }));
    let played = play(&config, orchestrating(four_subtasks(), worker));
    let synthesis = played.host.bodies().pop().unwrap().to_string();
    assert!(synthesis.contains("did b") && !synthesis.contains("did c"));
}

#[test]
fn a_providers_failure_ends_the_other_workers_at_once() {
    let worker = |task: &str| match task {
        "a" => calls(&[command("sleep 20")]),
        "b" => Served::status(401).after(500),
        _ => says("Late.").after(20_000),
    };
    let host = orchestrating(four_subtasks(), worker);
    let played = play(&orchestrator(json!({})), host);
    assert!(played.response.error.unwrap().message.contains("401"));
    assert_eq!(played.host.elapsed(), 1500);
}

fn gated_orchestrator(gate: &str, settings: Value) -> Value {
    config(json!({ "agent.orchestrator": {}, "agent.subagent": {}, gate: settings }))
}

#[test]
fn a_budget_counts_the_calls_in_flight_until_they_are_answered() {
    let subtask = json!({ "description": "x".repeat(2000) });
    let config = gated_orchestrator("gate.token_budget", json!({ "max_tokens": 4000 }));
    let host = orchestrating(Value::from(vec![subtask; 4]), |_| says("Ok.").after(1000));
    let played = play(&config, host);
    assert_eq!(played.answer(), "Done.");
    assert_eq!(played.host.send_times(), [0, 1000, 1000, 2000]);
}

#[test]
fn overlapping_calls_share_a_rate_limit() {
    let limit = json!({ "requests_per_minute": 2, "window_seconds": 10 });
    let config = gated_orchestrator("gate.rate_limiter", limit);
    let played = play(&config, orchestrating(four_subtasks(), in_one_second));
    let times = [0, 1000, 10_000, 11_000, 20_000, 21_000];
    assert_eq!(played.host.send_times(), times);
}

/// The main agent hands `a` and `b` to two subagents in one reply.
fn delegating(subagent: fn(&str) -> Served) -> FakeHost {
    FakeHost::serving(move |body| match last_message(body) {
        "Count the jars." => {
            calls(&["a", "b"].map(|task| ("spawn_subagent", json!({ "task": task }))))
        }
        task @ ("a" | "b") => subagent(task),
        _ => says("Done."),
    })
}

#[test]
fn subagents_overlap_only_under_parallel_tools() {
    for (parallel_tools, elapsed) in [(true, 1000), (false, 2000)] {
        let react = json!({ "parallel_tools": parallel_tools });
        let config = config(json!({ "agent.react": react, "agent.subagent": {} }));
        let played = play(&config, delegating(in_one_second));
        assert_eq!(played.results(), ["did a", "did b"]);
        assert_eq!(played.host.elapsed(), elapsed);
    }
}

#[test]
fn tool_timeout_ends_a_subagent_in_a_model_call_or_a_backoff() {
    let config = config(json!({
        "agent.react": { "parallel_tools": true },
        "agent.subagent": {},
        "gate.tool_timeout": { "default_timeout": "300ms" },
    }));
    let stuck = |task: &str| match task {
        "a" => says("Late.").after(4000),
        _ => Served::status(503),
    };
    let played = play(&config, delegating(stuck));
    assert_eq!(played.answer(), "Done.");
    for result in played.results() {
        assert!(result.contains("timed out after 300ms"), "{result}");
    }
    assert_eq!(played.host.elapsed(), 300);
}

#[test]
fn a_subagent_that_times_out_in_the_queue_holds_no_slot() {
    let config = config(json!({
        "agent.react": { "parallel_tools": true },
        "agent.subagent": {},
        "gate.tool_timeout": { "default_timeout": "300ms" },
        "gate.rate_limiter": { "requests_per_minute": 1 },
    }));
    let played = play(&config, delegating(in_one_second));
    assert_eq!(played.host.send_times(), [0, 60_000]);
}

#[test]
fn only_the_subagent_whose_limit_ran_out_names_it() {
    let config = config(json!({
        "agent.subagent/outer": {},
        "agent.subagent/inner": {},
        "gate.tool_timeout": { "per_tool": { "spawn_outer": "300ms" } },
    }));
    let spawn = |tool| calls(&[(tool, json!({ "task": "Count." }))]);
    let replies = [
        spawn("spawn_outer"),
        spawn("spawn_inner"),
        says("Late.").after(4000),
        says("Done."),
    ];
    let played = play(&config, FakeHost::replying(replies));
    assert!(played.results()[0].contains("timed out after 300ms"));
    assert!(played.results()[1].ends_with("ran out of time"));
}

#[test]
fn on_mocks_each_worker_gets_the_same_replies_however_long_its_commands_take() {
    let run = |script: &str| {
        let call = json!({ "name": "shell", "arguments": command(script).1.to_string() });
        json!({ "tool_calls": [call] })
    };
    let mut config = orchestrator(json!({ "max_subtasks": 2 }));
    config["plugins"]["nexus.io.test"]["mock_responses"] = json!([
        { "content": four_subtasks().to_string() },
        run("sleep 5"),
        { "content": "did a" },
        run("sleep 1"),
        { "content": "did b" },
        { "content": "Done." },
    ]);
    let played = play(&config, FakeHost::replying([says("Unasked.")]));
    assert_eq!(played.answer(), "Done.");
    assert_eq!(played.conversations(Kind::LlmResponse), [1, 2, 2, 3, 3, 0]);
}
