//! Trajectories in ATIF. `tests/harnesses` also validates them against Harbor's own models.

use crate::prelude::*;

fn trajectory(lab: &Lab, agent: &Agent, fields: Value) -> Value {
    lab.replayed_request(&[], &agent.request_with(fields))
        .response()["trajectory"]
        .take()
}

fn said(trajectory: &Value) -> Value {
    let steps = trajectory["steps"].as_array().unwrap().iter();
    steps
        .map(|step| json!([step["source"], step["message"]]))
        .collect()
}

#[test]
fn it_has_the_prompts_the_reasoning_and_the_uncut_results() {
    let thought = json!({ "content": "Read.", "reasoning_content": "It was long." });
    let reads = |path| Reply::calls("read_file", json!({ "path": path }));
    let server = Server::start([
        reads("long"),
        reads("none"),
        Reply::message(thought, "stop"),
    ]);
    let agent = Agent::react()
        .live()
        .files()
        .with("agent.react", json!({ "system_prompt": "Read." }));
    let lab = Lab::served_by(&server);
    let run = trajectory(
        &lab,
        &agent,
        json!({ "files": { "long": "tea ".repeat(1000) } }),
    );
    assert_eq!(
        said(&run),
        json!([
            ["system", "Read."],
            ["user", "Check the pantry."],
            ["agent", ""],
            ["agent", ""],
            ["agent", "Read."]
        ])
    );
    let [read, missed] = [2, 3].map(|step| &run["steps"][step]["observation"]["results"][0]);
    assert_has(read["content"].as_str().unwrap(), &[&"tea ".repeat(1000)]);
    assert!(
        missed["extra"]["error"].is_string() && missed["source_call_id"] != read["source_call_id"],
        "{run}"
    );
    assert_eq!(run["steps"][4]["reasoning_content"], "It was long.");
    assert_eq!(run["final_metrics"]["total_prompt_tokens"], 30);
    assert_eq!(
        lab.nexus(&["eval", "export", "tapes"]).exits(0).stdout,
        format!("{run}\n")
    );
}

#[test]
fn a_subagent_is_nested_beneath_the_call_that_started_it() {
    let agent = Agent::react()
        .with("agent.subagent/outer", json!({}))
        .with("agent.subagent/inner", json!({}))
        .calling([
            call("spawn_outer", json!({ "task": "A" })),
            call("spawn_inner", json!({ "task": "B" })),
            says("b"),
            says("a"),
        ]);
    let run = trajectory(&Lab::new(), &agent, json!({}));
    let outer = &run["subagent_trajectories"][0];
    let inner = &outer["subagent_trajectories"][0];
    assert_eq!(said(inner), json!([["user", "B"], ["agent", "b"]]));
    for (parent, child) in [(&run, outer), (outer, inner)] {
        let result = &parent["steps"][1]["observation"]["results"][0];
        assert_eq!(
            result["subagent_trajectory_ref"],
            json!([{ "trajectory_id": child["trajectory_id"].as_str().unwrap() }])
        );
    }
}

#[test]
fn history_is_marked_and_a_gates_answer_is_a_step_of_its_own() {
    let agent = Agent::react()
        .mocks([says("Ask ada@jam.test")])
        .with("gate.content_safety", json!({ "action": "redact" }));
    let picture =
        json!([{ "type": "image_url", "image_url": { "url": "https://jam.test/a.webp?s=1" } }]);
    let messages = json!([{ "role": "user", "content": "Hi." }, { "role": "assistant", "content": "Yes?" }, { "role": "user", "content": picture }]);
    let run = trajectory(
        &Lab::new(),
        &agent,
        json!({ "user_input": null, "messages": messages }),
    );
    let steps = run["steps"].as_array().unwrap();
    let marks: Value = steps
        .iter()
        .map(|step| json!([step["is_copied_context"], step["llm_call_count"]]))
        .collect();
    assert_eq!(
        marks,
        json!([
            [true, null],
            [true, null],
            [null, null],
            [null, 1],
            [null, 0]
        ])
    );
    assert_eq!(steps[2]["message"][0]["source"]["media_type"], "image/webp");
    assert!(!steps[4]["message"].to_string().contains("ada@"));
}

#[test]
fn released_recordings_export_with_every_call_and_token() {
    let lab = Lab::new();
    lab.import("tests/fixtures/format-1", "released");
    for set in ["released", "released/features"] {
        let exported = lab
            .nexus(&["eval", "export", &format!("{set}/recordings")])
            .exits(0)
            .stdout
            .clone();
        let parse = |text: &str| {
            Vec::from_iter(
                text.lines()
                    .map(|line| serde_json::from_str::<Value>(line).unwrap()),
            )
        };
        let runs = parse(&exported);
        for response in parse(&lab.read(format!("{set}/responses.jsonl"))) {
            let run = runs
                .iter()
                .find(|run| run["session_id"] == response["session_id"])
                .unwrap();
            assert_eq!(
                run["final_metrics"]["total_prompt_tokens"],
                response["tokens"]["input"]
            );
            assert_eq!(
                run.to_string().matches(r#""function_name":"#).count(),
                response["tool_calls"].as_array().unwrap().len()
            );
        }
    }
    let count = |folder| {
        lab.nexus(&["eval", "export", folder])
            .stdout
            .lines()
            .count()
    };
    assert_eq!(count("."), count("released"));
    lab.write("none/a", "")
        .nexus(&["eval", "export", "none"])
        .exits(1)
        .warns(&["no recording"]);
}
