//! When the machine runs out of something, that is neither a success nor the agent's failure.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::Resource;

use crate::prelude::*;

const NOBODY: u32 = 61_999;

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
    let runs = (7..32).map(|max| Lab::new().limit(Resource::Nofile, max).run(&[], &greeter()));
    assert_works_or_names("ulimit -n", runs);
}

#[test]
fn too_few_processes() {
    let copy = Lab::new();
    copy.import(binary().to_str().unwrap(), "nexus");
    let open_up = |lab: &Lab| {
        for folder in ["..", ".", "../tmp"] {
            fs::set_permissions(lab.path(folder), Permissions::from_mode(0o777)).unwrap();
        }
    };
    open_up(&copy);
    let runs = (1..8).chain([4096]).map(|max| {
        let lab = Lab::new()
            .with_binary(copy.path("nexus"))
            .limit(Resource::Nproc, max);
        open_up(&lab);
        let mut command = lab.command(&["eval", "--inspect-mode"]);
        // The limit does not apply to root.
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child = command.spawn().unwrap();
        write!(child.stdin.take().unwrap(), "{}", greeter().request()).unwrap();
        lab.finish(child)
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
    let (large, max) = ("x".repeat(100_000), 64 << 10);
    for agent in [
        Agent::react().mocks([says(&large)]),
        Agent::react()
            .shell()
            .calling([sh("head -c 100000 /dev/zero > big")]),
    ] {
        let lab = Lab::new().limit(Resource::Fsize, max);
        lab.run(&[], &agent)
            .fails("RUN_FAILED", &["host fault: ", "ulimit -f"]);
    }
    let lab = Lab::new().limit(Resource::Fsize, max);
    lab.write("project/big", &large)
        .run(&["--workspace=project"], &greeter())
        .fails("RUN_FAILED", &["host fault: ", "ulimit -f"]);
}

#[test]
fn a_command_cannot_talk_its_way_into_a_host_fault() {
    let excuses = "echo Cannot fork, File too large, No space left on device; exit 153";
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
fn folders_nested_beyond_any_stack_do_not_abort_a_batch() {
    if lacks(&["python3"]) {
        return;
    }
    let nest = "python3 -c \"import os\nfor _ in range(19000): os.mkdir('d'); os.chdir('d')\"";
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
