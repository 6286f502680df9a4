//! When the machine runs out of something, that is neither a success nor the agent's failure.

use std::fs;

use rustix::process::Resource;

use crate::prelude::*;

fn greeter() -> Agent {
    Agent::react().shell().calling([sh("echo hi")])
}

fn lines_of(agent: &Agent, count: usize) -> String {
    format!("{}\n", agent.request()).repeat(count)
}

fn responses(ran: &Ran) -> Vec<Value> {
    let lines = ran.stdout.lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Raises a limit step by step. Each run must work or name the remedy, and both must happen.
fn assert_works_or_names(remedy: &str, runs: impl Iterator<Item = Ran>) {
    let (mut worked, mut failed) = (0, 0);
    for ran in runs {
        if ran.status == 0 {
            assert_eq!(ran.results(), ["hi\n"], "{ran}");
            worked += 1;
        } else {
            ran.fails("RUN_FAILED", &["host fault: ", remedy]);
            failed += 1;
        }
    }
    assert!(worked > 0 && failed > 0, "{worked} worked, {failed} failed");
}

#[test]
fn too_few_descriptors() {
    let runs = (7..32)
        .chain((32..128).step_by(8))
        .map(|max| Lab::new().limit(Resource::Nofile, max).run(&[], &greeter()));
    // If the tests have inherited descriptors, the lowest limits stop even the dynamic loader.
    assert_works_or_names("ulimit -n", runs.skip_while(|ran| ran.status == 127));
}

#[test]
fn too_few_processes() {
    let server = Server::answering(|body| match body["messages"].get(1) {
        None => Reply::calls("shell", json!({ "command": "echo hi" })),
        Some(_) => Reply::says("Done."),
    });
    let request = Agent::react().shell().live().request();
    let runs = (1..8).chain([4096]).map(|max| {
        // The limit does not apply to root. It counts all of a user's processes, other tests' too.
        let lab = Lab::served_by(&server).with_ordinary_user();
        lab.limit(Resource::Nproc, max).inspect(&[], &request)
    });
    assert_works_or_names("ulimit -u", runs);
}

#[test]
fn too_little_address_space() {
    let runs = [1, 4, 16].map(|gib| {
        Lab::new()
            .limit(Resource::As, gib << 30)
            .run(&[], &greeter())
    });
    assert_works_or_names("ulimit -v", runs.into_iter());
}

#[test]
fn a_limit_on_file_size_whoever_meets_it() {
    let large = "x".repeat(3 << 20);
    let mut padded = greeter();
    padded.0["padding"] = json!(large);
    let lab = Lab::new().limit(Resource::Fsize, 2 << 20);
    lab.write("project/big", &large);
    let writer = Agent::react()
        .shell()
        .calling([sh("head -c 3000000 /dev/zero > big")]);
    for (flags, agent, what) in [
        (
            &[][..],
            Agent::react().mocks([says(&large)]),
            "cannot write the journal",
        ),
        (&[], writer, "a command met the limit"),
        (
            &["--workspace=project", "--isolation=landlock"],
            greeter(),
            "--workspace: cannot copy",
        ),
        (&["--record=tapes"], padded, "cannot record"),
    ] {
        let error = lab.run(flags, &agent).response()["error"].to_string();
        assert_has(
            error,
            &["RUN_FAILED", &format!("host fault: {what}"), "ulimit -f"],
        );
    }
}

#[test]
fn a_host_fault_is_neither_recorded_nor_the_failure_that_a_case_expects() {
    let lab = Lab::new().limit(Resource::Nofile, 64);
    let greedy = Agent::react()
        .shell()
        .calling([sh("paste $(yes /dev/null | head -100)")]);
    lab.run(&["--record=tapes"], &greedy)
        .fails("RUN_FAILED", &["host fault: ", "ulimit -n"]);
    assert!(lab.list("tapes").is_empty());

    lab.case("one", &greedy, &["Hi"], takes_a_turn()).write(
        "cases/one/case.yaml",
        "{name: one, expect_error: RUN_FAILED}",
    );
    assert_has(
        &lab.grade(&["--live", "--update"]).0.exits(1).stdout,
        &["host fault"],
    );
    assert!(!lab.path("cases/one/journal").exists());
}

#[test]
fn no_request_reads_the_others_as_its_config() {
    let thief = json!({ "schema": 1, "config_path": "/dev/stdin", "user_input": "Hi" });
    let lab = Lab::new();
    let lines = format!("{thief}\n{}", lines_of(&greeter(), 1));
    let responses = responses(&lab.finish(lab.spawn(&["eval", "batch"], lines)));
    assert_has(
        responses[0]["error"].to_string(),
        &["CONFIG_LOAD", "names stdin"],
    );
    assert_eq!(responses[1]["final_assistant_message"], "Done.");

    // With the requests in a file, stdin is free to carry a config.
    lab.write("in.jsonl", thief.to_string());
    lab.finish(lab.spawn(&["eval", "batch", "in.jsonl"], greeter().0.to_string()))
        .answers("Done.");
}

#[test]
fn a_command_cannot_talk_its_way_into_a_host_fault() {
    let excuses = "echo Cannot fork, File too large, Too many open files; exit 153";
    run(&Agent::react().shell().calling([sh(excuses)])).answers("Done.");
}

#[test]
fn a_batch_runs_no_more_jobs_than_it_has_descriptors_for() {
    let lab = Lab::new().limit(Resource::Nofile, 64);
    let slow = Agent::react().shell().calling([sh("echo hi; sleep 0.2")]);
    let ran = lab.finish(lab.spawn(&["eval", "batch", "--jobs=20"], lines_of(&slow, 20)));
    let responses = responses(ran.exits(0).warns(&["not 20", "ulimit -n"]));
    let greeted = |response: &&Value| response["tool_calls"][0]["result_summary"] == "hi\n";
    assert_eq!(responses.iter().filter(greeted).count(), 20);
}

#[test]
fn a_batch_runs_no_more_jobs_than_it_has_address_space_for() {
    let lab = Lab::new().limit(Resource::As, 20 << 30);
    let gated = greeter().with("gate.content_safety", json!({}));
    let ran = lab.finish(lab.spawn(&["eval", "batch", "--jobs=12"], lines_of(&gated, 12)));
    assert_eq!(
        responses(ran.exits(0).warns(&["2 at once", "ulimit -v"])).len(),
        12
    );
}

#[test]
fn folders_nested_beyond_any_stack_do_not_abort_a_batch() {
    // In stages, since each step down a confined path costs more than the one before.
    let nest = "set -e; stage=$(printf 'd/%.0s' $(seq 200)); mkdir tree
        for _ in $(seq 100); do mkdir -p new/$stage; mv tree new/$stage; mv new tree; done";
    let lines = lines_of(&Agent::react().shell().calling([sh(nest)]), 1) + &lines_of(&greeter(), 2);
    let lab = Lab::new();
    let ran = lab.finish(lab.spawn(&["eval", "batch", "--jobs=1"], lines));
    let responses = responses(ran.exits(0).is_quiet());
    assert_eq!(responses.len(), 3);
    assert_eq!(responses[0]["tool_calls"][0]["result_summary"], "");
}

#[test]
fn a_response_that_cannot_be_written_is_no_success() {
    let lab = Lab::new();
    lab.write("request", lines_of(&greeter(), 1));
    for mode in ["--inspect-mode", "batch"] {
        let mut command = lab.command(&["eval", mode]);
        command.stdin(fs::File::open(lab.path("request")).unwrap());
        command.stdout(fs::File::create("/dev/full").unwrap());
        lab.finish(command.spawn().unwrap())
            .exits(1)
            .warns(&["No space left"]);
    }
}
