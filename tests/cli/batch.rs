//! `nexus eval batch`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::process::Signal;

use crate::prelude::*;

fn numbered(agent: &Agent, count: usize) -> String {
    let line = |number| {
        let mut request = agent.request();
        request["metadata"] = json!({ "n": number });
        format!("{request}\n")
    };
    (0..count).map(line).collect()
}

fn numbers(output: &str) -> Vec<u64> {
    parsed_lines(output)
        .iter()
        .map(|response| response["metadata"]["n"].as_u64().unwrap())
        .collect()
}

#[test]
fn responses_keep_the_input_order_and_runs_share_nothing() {
    let server = Server::start([
        Reply::says("slow").after(Duration::from_millis(300)),
        Reply::says("quick"),
    ]);
    let lab = Lab::served_by(&server);
    let writer = Agent::react().files().calling([
        call("list_files", json!({})),
        call("write_file", json!({ "path": "a", "content": "" })),
    ]);
    lab.write(
        "in.jsonl",
        numbered(&Agent::react().live(), 10) + &numbered(&writer, 10),
    );
    let ran = lab.nexus(&["eval", "batch", "in.jsonl", "--jobs=4"]);
    assert_eq!(
        numbers(&ran.exits(0).is_quiet().stdout),
        (0..10).chain(0..10).collect::<Vec<_>>()
    );
    assert!(
        parsed_lines(&ran.stdout)[10..]
            .iter()
            .all(|response| response["tool_calls"][0]["result_summary"] == "")
    );
}

#[test]
fn a_bad_line_or_a_failed_run_is_that_lines_error() {
    let lab = Lab::served_by(&Server::start([Reply::stalled()]));
    let (good, stalls) = (
        Agent::react().calling([]).request().to_string(),
        Agent::react().live().request().to_string(),
    );
    let lines: [&[u8]; 8] = [
        b"\xef\xbb\xbf",
        good.as_bytes(),
        b"\r\n\r\n{oops\r\n\xff\n",
        stalls.as_bytes(),
        b"\n",
        &vec![b'x'; 65 << 20],
        b"\n",
        good.as_bytes(),
    ];
    let ran = lab.finish(lab.spawn(
        &["eval", "batch", "-", "--timeout=1s", "--jobs=1"],
        lines.concat(),
    ));
    let responses = parsed_lines(&ran.exits(1).warns(&["6 written, 4 failed"]).stdout);
    let codes: Vec<_> = responses
        .iter()
        .map(|response| response["error"]["code"].as_str().unwrap_or("ok"))
        .collect();
    assert_eq!(
        codes,
        [
            "ok",
            "INVALID_REQUEST",
            "INVALID_REQUEST",
            "TIMEOUT",
            "INVALID_REQUEST",
            "ok"
        ]
    );
    assert_has(
        responses[1]["error"]["message"].as_str().unwrap(),
        &["line 3: "],
    );
}

#[test]
fn a_job_outlasts_runs_that_use_patterns_commands_or_too_much_memory() {
    let lab = Lab::new();
    let gated = Agent::react()
        .shell()
        .with("gate.content_safety", json!({}))
        .calling([sh("echo hi")]);
    let greedy = gated.clone().mocks([says("x".repeat(7 << 20))]);
    lab.write(
        "in.jsonl",
        (numbered(&greedy, 1) + &numbered(&gated, 1)).repeat(3),
    );
    let ran = lab.nexus(&[
        "eval",
        "batch",
        "in.jsonl",
        "--jobs=1",
        "--max-memory=16MiB",
        "--record=tapes",
    ]);
    let responses = parsed_lines(&ran.exits(1).stdout);
    assert_eq!(responses.len(), 6);
    for pair in responses.chunks(2) {
        assert_has(pair[0]["error"].to_string(), &["--max-memory"]);
        assert_eq!(
            pair[1]["tool_calls"][0]["result_summary"], "hi\n",
            "{}",
            pair[1]
        );
    }
}

#[test]
fn sessions_are_private_hidden_from_each_other_and_removed_one_by_one() {
    let lab = Lab::new();
    let mut child = lab
        .command(&["eval", "batch", "--workspace=..", "--isolation=landlock"])
        .spawn()
        .unwrap();
    let agent = Agent::react()
        .shell()
        .calling([sh("ls tmp"), sh("ls ../..")]);
    writeln!(child.stdin.as_ref().unwrap(), "{}", agent.request()).unwrap();
    let response = BufReader::new(child.stdout.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let calls = &parsed_lines(&response)[0]["tool_calls"];
    assert_eq!(
        calls[0]["result_summary"], "",
        "the workspace's copy leaves the sessions out"
    );
    assert_has(calls[1].to_string(), &["Permission denied"]);
    let [shared] = &lab.list("../tmp")[..] else {
        panic!("a batch has one folder")
    };
    assert_eq!(
        shared.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    wait_until(|| shared.read_dir().unwrap().next().is_none());
    lab.finish(child).exits(0);
}

#[test]
fn without_a_temp_folder_a_batch_stops_before_it_writes() {
    let lab = Lab::new().env("TMPDIR", "missing");
    lab.write("in.jsonl", numbered(&Agent::react().calling([]), 2))
        .nexus(&TO_FILE)
        .exits(1)
        .warns(&["set TMPDIR"]);
    assert!(!lab.path("out.jsonl").exists());
}

#[test]
fn a_harness_may_keep_one_process_open() {
    let lab = Lab::new();
    let mut child = lab.command(&["eval", "batch"]).spawn().unwrap();
    let mut responses = BufReader::new(child.stdout.take().unwrap()).lines();
    for (number, request) in numbered(&Agent::react().calling([]), 3).lines().enumerate() {
        writeln!(child.stdin.as_ref().unwrap(), "{request}").unwrap();
        assert_eq!(
            numbers(&responses.next().unwrap().unwrap()),
            [number as u64]
        );
    }
    let _still_open = child.stdin.take();
    signal(&child, Signal::TERM);
    lab.finish(child)
        .exits(1)
        .warns(&["SIGTERM after 3 responses"]);
}

#[test]
fn shards_split_the_requests_between_them() {
    let lab = Lab::new();
    lab.write(
        "in.jsonl",
        numbered(&Agent::react().calling([]), 5).replace('\n', "\n\n"),
    );
    let shard = |which| lab.nexus(&["eval", "batch", "in.jsonl", "--shard", which]);
    assert_eq!(
        [numbers(&shard("0/2").stdout), numbers(&shard("1/2").stdout)],
        [vec![0, 2, 4], vec![1, 3]]
    );
    shard("2/2").exits(2).warns(&["counted from 0"]);
}

#[test]
fn a_batch_records_and_replays() {
    let lab = Lab::served_by(&Server::start([Reply::says("Hi.")]));
    let live = lab
        .write("in.jsonl", numbered(&Agent::react().live(), 6))
        .nexus(&["eval", "batch", "in.jsonl", "--record=tapes"]);
    assert_eq!(
        lab.without_variables()
            .nexus(&["eval", "batch", "in.jsonl", "--replay=tapes"])
            .exits(0)
            .stdout,
        live.stdout
    );
}

const TO_FILE: [&str; 5] = ["eval", "batch", "in.jsonl", "--out=out.jsonl", "--jobs=1"];

fn resume(lab: &Lab) -> Ran {
    Ran::of(lab.spawn(&[&TO_FILE[..], &["--resume"]].concat(), ""))
}

/// A batch of five that was stopped during its third request.
fn interrupted(by: Signal) -> (Lab, Server) {
    let server = Server::start([
        Reply::says("a"),
        Reply::says("b"),
        Reply::stalled(),
        Reply::says("c"),
    ]);
    let lab = Lab::served_by(&server);
    let child = lab
        .write("in.jsonl", numbered(&Agent::react().live(), 5))
        .spawn(&TO_FILE, "");
    wait_until(|| server.received().len() == 3);
    resume(&lab).exits(1).warns(&["another batch"]);
    signal(&child, by);
    assert_ne!(Ran::of(child).status, 0);
    (lab, server)
}

#[test]
fn resume_loses_and_repeats_nothing() {
    for by in [Signal::KILL, Signal::TERM] {
        let (lab, server) = interrupted(by);
        let written = lab.read("out.jsonl");
        lab.edit("out.jsonl", |text| text + "{\"schema\":1,\"sess");
        lab.edit("in.jsonl", |text| text.replace('\n', "\r\n"));
        for _ in 0..2 {
            resume(&lab).exits(0);
            assert!(lab.read("out.jsonl").starts_with(&written));
            assert_eq!(
                (numbers(&lab.read("out.jsonl")), server.received().len()),
                (vec![0, 1, 2, 3, 4], 6)
            );
        }
    }
}

#[test]
fn written_results_are_never_put_at_risk() {
    let (lab, _server) = interrupted(Signal::KILL);
    let (input, written) = (lab.read("in.jsonl"), lab.read("out.jsonl"));
    Ran::of(lab.spawn(&TO_FILE, ""))
        .exits(1)
        .warns(&["unfinished", "--resume"]);
    Ran::of(lab.spawn(&[&TO_FILE[..], &["--resume", "--shard=0/2"]].concat(), ""))
        .exits(1)
        .warns(&["--shard 0/1"]);
    Ran::of(lab.spawn(&["eval", "batch", "in.jsonl", "--out=./in.jsonl"], ""))
        .exits(1)
        .warns(&["is the input"]);
    resume(lab.write("in.jsonl", input.replace("\"n\":1", "\"n\":9")))
        .exits(1)
        .warns(&["changed at line 2"]);
    resume(lab.write("in.jsonl", input.replace("\"n\":4", "\"n\":9")))
        .exits(1)
        .warns(&["input has changed"]);
    assert_eq!(lab.read("out.jsonl"), written);
}

#[test]
fn the_exit_status_counts_failures_from_before_a_resume() {
    let lab = Lab::new();
    resume(lab.write("in.jsonl", "{}\n"))
        .exits(1)
        .warns(&["response 1 is the first", "schema is required"]);
    resume(&lab).exits(1).warns(&["1 written, 1 failed"]);
    lab.write("in.jsonl", "")
        .nexus(&TO_FILE)
        .exits(0)
        .warns(&["no request"]);
    assert_eq!(lab.read("out.jsonl"), "");
}

#[test]
fn a_request_finds_nothing_that_an_earlier_one_left_in_its_folder() {
    for lab in under_each_tier() {
        let write = |path, content| call("write_file", json!({ "path": path, "content": content }));
        let agent = || Agent::react().files().shell();
        let read = call("read_file", json!({ "path": "jar" }));
        let looking =
            agent().calling([call("list_files", json!({})), sh("ls -A . ~; stat -c %a .")]);
        let agents = [
            looking.clone(),
            agent().calling([
                write("a/b/c", "x"),
                write("jar", "plum"),
                write("jar", "fig"),
                read,
            ]),
            looking.clone(),
            agent().calling([sh("touch jar ~/jar; chmod 500 .")]),
            looking,
        ];
        let requests = agents.map(|agent| format!("{}\n", agent.request()));
        let ran = lab.finish(lab.spawn(&["eval", "batch", "--jobs=1"], requests.concat()));
        let seen = |response: &Value| {
            let calls = response["tool_calls"].as_array().unwrap().iter();
            // Under Landlock, `ls` names the home folder.
            let lines = calls.flat_map(|it| it["result_summary"].as_str().unwrap().lines());
            Vec::from_iter(lines.filter(|it| !it.starts_with('/')).map(String::from))
        };
        let seen = Vec::from_iter(parsed_lines(&ran.exits(0).stdout).iter().map(seen));
        assert_has(&seen[1][3], &[r#""content":"fig""#]);
        assert_eq!([&seen[2], &seen[4]], [&seen[0]; 2]);
    }
}

#[test]
fn a_request_finds_nothing_that_an_earlier_one_wrote_beside_its_workspace() {
    let lab = Lab::new();
    for path in ["../tmp/note", "../home/note"] {
        let write = call("write_file", json!({ "path": path, "content": "plum" }));
        let read = call("read_file", json!({ "path": path }));
        let requests = [vec![write, read.clone()], vec![read]]
            .map(|calls| format!("{}\n", Agent::react().files().calling(calls).request()));
        let batch = ["eval", "batch", "--jobs=1", "--isolation=landlock"];
        let ran = lab.finish(lab.spawn(&batch, requests.concat()));
        let responses = parsed_lines(&ran.exits(0).stdout);
        assert_has(
            responses[0]["tool_calls"][1]["result_summary"].to_string(),
            &["plum"],
        );
        assert_has(
            responses[1]["tool_calls"][0]["result_summary"].to_string(),
            &["no such file"],
        );
    }
}
