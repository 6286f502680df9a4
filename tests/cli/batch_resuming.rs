//! `batch --resume` runs again what says nothing of the agent, and never mixes two runs.

use std::io::Write;

use rustix::process::Signal;

use crate::prelude::*;

fn batch(lab: &Lab, flags: &[&str]) -> Ran {
    lab.nexus(
        &[
            &["eval", "batch", "in.jsonl", "--out=out.jsonl", "--jobs=1"],
            flags,
        ]
        .concat(),
    )
}

fn requests(count: usize) -> String {
    let request = |number| json!({ "schema": 1, "config_path": "agent.yaml", "user_input": format!("Jar {number}") });
    (0..count)
        .map(|number| format!("{}\n", request(number)))
        .collect()
}

#[test]
fn a_providers_fault_runs_again_in_its_place_and_the_agents_failure_does_not() {
    let barred = Reply::message(json!({ "content": "" }), "content_filter");
    let server = Server::start([
        Reply::says("a"),
        Reply::status(401, "Who?"),
        barred,
        Reply::says("d"),
        Reply::status(401, "Who?"),
        Reply::says("b"),
    ]);
    let lab = Lab::served_by(&server);
    lab.write("agent.yaml", Agent::react().live().0.to_string())
        .write("in.jsonl", requests(4));
    let answers = || {
        Value::from_iter(
            parsed_lines(&lab.read("out.jsonl"))
                .iter()
                .map(|it| it["final_assistant_message"].clone()),
        )
    };
    batch(&lab, &[]);
    for (expected, calls) in [
        (["a", "", "", "d"], 5),
        (["a", "b", "", "d"], 6),
        (["a", "b", "", "d"], 6),
    ] {
        batch(&lab, &["--resume"]);
        assert_eq!(
            (answers(), server.received().len()),
            (json!(expected), calls)
        );
    }
}

#[test]
fn it_is_refused_once_what_produced_the_responses_has_changed() {
    let agent = Agent::new("agent.react", json!({ "system_prompt_file": "prompt.md" })).calling([]);
    for (edit, flag, said) in [
        (
            "sed -i.old s/Done/Other/ agent.yaml",
            "--max-steps=9",
            "agent.yaml has changed",
        ),
        (
            "echo Rude. > prompt.md",
            "--max-steps=9",
            "prompt.md has changed",
        ),
        (
            "echo > project/new",
            "--max-steps=9",
            "the workspace project has changed",
        ),
        ("true", "--max-steps=8", "--max-steps was 9 and is 8"),
    ] {
        let lab = Lab::new().env("NEXUS_EVAL_WORKSPACE", "project");
        lab.write("agent.yaml", agent.0.to_string())
            .write("in.jsonl", requests(3))
            .write("prompt.md", "Brief.")
            .write("project/jam", "");
        batch(&lab, &["--allow-read=prompt.md", "--max-steps=9"]).exits(0);
        lab.edit("out.jsonl", |text| text[..text.len() - 9].to_owned());
        let before = lab.read("out.jsonl");
        batch(lab.sh(edit), &["--allow-read=prompt.md", flag, "--resume"])
            .exits(1)
            .warns(&[said, "remove the output"]);
        assert_eq!(lab.read("out.jsonl"), before);
    }
}

#[test]
fn a_response_that_waited_behind_a_slow_one_is_not_paid_for_twice() {
    let server = Server::start([Reply::stalled(), Reply::says("Quick.")]);
    let lab = Lab::served_by(&server);
    lab.write("agent.yaml", Agent::react().live().0.to_string());
    let mut child = lab
        .command(&["eval", "batch", "--out=out.jsonl", "--jobs=2"])
        .spawn()
        .unwrap();
    let (input, stdin) = (requests(4), child.stdin.as_mut().unwrap());
    let (first, rest) = input.split_at(input.len() / 4);
    stdin.write_all(first.as_bytes()).unwrap();
    wait_until(|| server.received().len() == 1);
    stdin.write_all(rest.as_bytes()).unwrap();
    wait_until(|| lab.read("out.jsonl.resume").matches("Quick.").count() == 3);
    signal(&child, Signal::TERM);
    Ran::of(child).exits(1);

    lab.write("in.jsonl", &input)
        .edit("agent.yaml", |text| format!("# Counts jars.\n{text}"));
    batch(&lab, &["--resume"]).exits(0);
    assert_eq!(
        (
            lab.read("out.jsonl").lines().count(),
            server.received().len()
        ),
        (4, 5)
    );
    assert!(!lab.read("out.jsonl.resume").contains("Quick."));
    batch(&lab, &["--resume"]).exits(0);
}
