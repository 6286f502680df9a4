//! Measures the release binary against the project's targets: `cargo bench`. A word after `--`
//! selects the groups whose names hold it.

#![allow(clippy::unwrap_used)]

#[path = "../support/agent.rs"]
#[allow(dead_code)]
mod agent;
#[path = "../support/lab.rs"]
#[allow(dead_code)]
mod lab;
#[path = "../support/machine.rs"]
#[allow(dead_code)]
mod machine;
#[path = "../support/server.rs"]
#[allow(dead_code)]
mod server;

mod batch;
#[path = "../support/cache.rs"]
mod cache;
mod cluster;
mod environment;
mod evidence;
mod gateway;
mod grading;
#[path = "../support/image.rs"]
#[allow(dead_code)]
mod image;
mod layers;
mod long_run;
mod network;
mod search;
mod session;
#[path = "../support/task.rs"]
#[allow(dead_code)]
mod task;
mod timing;
mod whole_job;
#[path = "../support/wire.rs"]
#[allow(dead_code)]
mod wire;
#[path = "../support/worker.rs"]
#[allow(dead_code)]
mod worker;

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use agent::{Agent, call, says, sh};
use lab::Lab;
use serde_json::{Value, json};
use server::{Reply, Server};
use timing::{Work, measure, medians};

fn main() {
    let mut wanted = Vec::from_iter(std::env::args().skip(1));
    if wanted.first().is_some_and(|it| it == gateway::AS_CLIENT) {
        return gateway::client(&wanted[1..]);
    }
    wanted.retain(|argument| !argument.starts_with('-'));
    println!("| Work | Measured | Target | |\n|---|---|---|---|");
    // Memory comes first: a child's peak starts at this process's, which grows later.
    let groups: [(&str, fn()); 20] = [
        ("memory", memory),
        ("images", environment::many),
        ("environment", environment::start),
        ("network", network::costs),
        ("layers", layers::costs),
        ("grading", grading::trials),
        ("job", whole_job::stages),
        ("suites", grading::suites),
        ("evidence", evidence::costs),
        ("gateway", gateway::costs),
        ("single", single),
        ("long", long_run::steps),
        ("cache", long_run::caching),
        ("search", search::costs),
        ("session", session::calls),
        ("batch", batch::rates),
        ("cluster", cluster::costs),
        ("waiting", waiting),
        ("deadline", deadline),
        ("peer", peer),
    ];
    for (_, group) in groups
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| name.contains(word)))
    {
        group();
    }
}

fn row(work: &str, measured: &str, target: &str, met: bool) {
    println!(
        "| {work} | {measured} | {target} | {} |",
        if met { "met" } else { "MISSED" }
    );
}

fn at_most(work: &str, ms: f64, baseline: (&str, f64), times: f64) {
    let (name, ratio) = (baseline.0, ms / baseline.1);
    row(
        work,
        &format!("{ms:.2} ms, {ratio:.1} times {name} ({:.2} ms)", baseline.1),
        &format!("at most {times} times"),
        ratio <= times,
    );
}

fn beside(work: &str, ms: f64, (name, baseline): (&str, f64)) {
    let ratio = ms / baseline;
    println!("| {work} | {ms:.2} ms, {ratio:.1} times {name} ({baseline:.2} ms) | | |");
}

fn at_least(work: &str, measured: &str, ratio: f64, times: f64) {
    row(
        work,
        measured,
        &format!("at least {times} times"),
        ratio >= times,
    );
}

fn one_answer() -> Agent {
    Agent::react().mocks([says("Done.")])
}

fn reading(steps: usize) -> Agent {
    Agent::react().files().calling(vec![
        call("read_file", json!({ "path": "note.txt" }));
        steps
    ])
}

fn inspect<'a>(lab: &'a Lab, name: &str, flags: &[&str], agent: &Agent) -> Work<'a> {
    let config = serde_yaml::to_string(&agent.0).unwrap();
    lab.write(
        name,
        json!({ "schema": 1, "config_inline": config, "user_input": "Check the pantry." })
            .to_string(),
    );
    Work::nexus(lab, &[&["eval", "--inspect-mode"], flags].concat(), name)
}

fn batch_of<'a>(lab: &'a Lab, agent: &Agent, count: usize, jobs: usize) -> Work<'a> {
    let (name, mut request) = (format!("batch-{}", lab.list(".").len()), agent.request());
    let mut file = BufWriter::new(File::create(lab.path(&name)).unwrap());
    for number in 0..count {
        request["metadata"] = json!({ "n": number });
        writeln!(file, "{request}").unwrap();
    }
    Work::nexus(
        lab,
        &[
            "eval",
            "batch",
            &name,
            "--out=out.jsonl",
            &format!("--jobs={jobs}"),
        ],
        &name,
    )
}

/// How many responses are in order and free of errors.
fn answered(lab: &Lab) -> usize {
    let responses = BufReader::new(File::open(lab.path("out.jsonl")).unwrap()).lines();
    let responses = responses.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    responses
        .enumerate()
        .filter(|(number, response)| {
            response["metadata"]["n"] == *number && response["error"].is_null()
        })
        .count()
}

fn memory() {
    let lab = Lab::new();
    let work = inspect(&lab, "one", &[], &one_answer());
    let peak = (0..20).map(|_| measure(&work).peak_mib).fold(0.0, f64::max);
    row(
        "One mocked answer, peak memory",
        &format!("{peak:.1} MiB"),
        "at most 10 MiB",
        peak <= 10.0,
    );

    let verbose = Agent::react().files().calling(vec![
        call(
            "read_file",
            json!({ "path": "large.txt", "length": 1 << 20 })
        );
        100
    ]);
    let mut verbose = verbose.with("memory.capped", json!({ "max_messages": 4 }));
    verbose.0["core"]["max_result_bytes"] = (2 << 20).into();
    lab.write("project/large.txt", "tea ".repeat(1 << 18));
    let [plain, recorded] = [&[][..], &["--record=tapes"]].map(|flags| {
        let flags = [&["--workspace=project"], flags].concat();
        measure(&inspect(&lab, "verbose", &flags, &verbose)).peak_mib
    });
    let journal = lab.list("tapes")[0].join("journal/events.jsonl");
    let journal_mb = journal.metadata().unwrap().len() / 1_000_000;
    row(
        &format!("Recording a {journal_mb} MB journal, peak memory"),
        &format!("{recorded:.1} MiB, against {plain:.1} MiB unrecorded"),
        "at most 1.5 times",
        recorded / plain <= 1.5,
    );

    let [small, large] =
        [10_000, 100_000].map(|count| measure(&batch_of(&lab, &one_answer(), count, 2)));
    let (lost, ratio) = (100_000 - answered(&lab), large.peak_mib / small.peak_mib);
    let measured = format!(
        "{lost} lost in {:.0} s; {:.1} MiB, {ratio:.2} times that of 10,000",
        large.ms / 1e3,
        large.peak_mib
    );
    row(
        "100,000 requests",
        &measured,
        "none lost, at most 1.2 times",
        lost == 0 && ratio <= 1.2,
    );
}

fn single() {
    let lab = Lab::new();
    lab.write("project/note.txt", "oolong\nsencha\n".repeat(20));
    let gated = one_answer()
        .with("gate.content_safety", json!({}))
        .with("gate.prompt_injection", json!({}));
    let [truth, one, gated] = medians(
        300,
        [
            Work::other(&["/bin/true"]),
            inspect(&lab, "one", &[], &one_answer()),
            inspect(&lab, "gated", &[], &gated),
        ],
    );
    at_most(
        "One mocked answer, whole process",
        one,
        ("`true`", truth),
        4.0,
    );
    println!("| The same with `content_safety` and `prompt_injection` | {gated:.2} ms | | |");

    let steps = |count: usize, flags: &[&str]| {
        inspect(
            &lab,
            &count.to_string(),
            &[&["--workspace=project"], flags].concat(),
            &reading(count),
        )
    };
    let [truth, short, long] = medians(
        60,
        [
            Work::other(&["/bin/true"]),
            steps(200, &[]),
            steps(2000, &[]),
        ],
    );
    at_most("200 `read_file` steps", short, ("`true`", truth), 12.0);
    at_most("2,000 steps", long, ("200 steps", short), 11.0);
    let [short, long] = [200, 2000].map(|count| {
        let kept = format!("kept-{count}");
        measure(&steps(count, &["--keep-sessions", &kept]));
        let journal = lab.read(lab.list(&kept)[0].join("journal/events.jsonl"));
        assert_eq!(
            journal.matches(r#""Error":"","#).count(),
            count,
            "every read succeeded"
        );
        journal.len() as f64 / 1024.0
    });
    row(
        "2,000 steps, journal",
        &format!("{long:.0} KiB, {:.1} times 200 steps", long / short),
        "at most 11 times",
        long / short <= 11.0,
    );
}

fn waiting() {
    const COUNT: usize = 2560;
    let lab = Lab::served_by(&Server::start([
        Reply::says("Done.").after(Duration::from_secs(1))
    ]));
    let ms = measure(&batch_of(&lab, &Agent::react().live(), COUNT, 256)).ms;
    let rate = answered(&lab) as f64 / ms * 1e3;
    row(
        "256 jobs, a provider that takes 1 s",
        &format!("{rate:.0} a second"),
        "at least 200",
        rate >= 200.0,
    );

    // Each worker takes this reply for its result, and the last call for the answer.
    let subtasks = json!(["a", "b", "c", "d"].map(|task| json!({ "description": task })));
    let server = Server::start([Reply::says(subtasks).after(Duration::from_millis(500))]);
    let lab = Lab::served_by(&server);
    let orchestrator = Agent::new("agent.orchestrator", json!({ "max_workers": 4 }))
        .with("agent.subagent", json!({}))
        .live();
    let [ms] = medians(5, [inspect(&lab, "workers", &[], &orchestrator)]);
    assert_eq!(server.received().len(), 5 * 6);
    row(
        "4 subtasks on 4 workers, a provider that takes 500 ms",
        &format!("{ms:.0} ms for 6 calls, {:.2} waits", ms / 500.0),
        "at most 3.2 waits",
        ms / 500.0 <= 3.2,
    );
}

fn deadline() {
    const TIMEOUT_MS: f64 = 500.0;
    // Each search scans the rest of the text and finds one letter, all inside one call.
    let quadratic = json!({ "action": "redact", "custom_patterns": [".*[^A-Z]|[A-Z]"] });
    let spinning = Agent::react()
        .with("gate.content_safety", quadratic)
        .mocks([says("A".repeat(200_000))]);
    let hanging = Agent::react().shell().calling([sh("sleep 60")]);
    let lab = Lab::served_by(&Server::start([Reply::stalled()]));
    for (what, agent) in [
        ("the engine spins", &spinning),
        ("a command hangs", &hanging),
        ("a provider stalls", &Agent::react().live()),
    ] {
        let lateness = (0..10).map(|_| {
            let start = Instant::now();
            lab.run(&[&format!("--timeout={TIMEOUT_MS}ms")], agent)
                .fails("TIMEOUT", &["deadline"]);
            start.elapsed().as_secs_f64() * 1e3 - TIMEOUT_MS
        });
        let worst = lateness.fold(0.0, f64::max);
        row(
            &format!("Exit after the deadline, when {what}"),
            &format!("{worst:.0} ms"),
            "at most 100 ms",
            worst <= 100.0,
        );
    }
    let after_signal = (0..10).map(|_| {
        let child = lab.start(&[], &hanging.request());
        std::thread::sleep(Duration::from_millis(200));
        let start = Instant::now();
        lab::signal(&child, rustix::process::Signal::TERM);
        lab.finish(child).fails("TIMEOUT", &["SIGTERM"]);
        start.elapsed().as_secs_f64() * 1e3
    });
    let worst = after_signal.fold(0.0, f64::max);
    row(
        "Exit after SIGTERM, with a command running",
        &format!("{worst:.0} ms"),
        "at most 2 s",
        worst <= 2000.0,
    );
}

fn peer() {
    let python = std::env::var("PYTHON").unwrap_or_else(|_| "python3".to_owned());
    let found = Command::new(&python)
        .args([
            "-c",
            "import inspect_ai, sys; print(sys.executable, end='')",
        ])
        .output();
    let Some(python) = found
        .ok()
        .filter(|found| found.status.success())
        .map(|found| String::from_utf8(found.stdout).unwrap())
    else {
        return println!(
            "| Inspect AI | not measured: set PYTHON to an interpreter that has `inspect-ai` | | |"
        );
    };
    let (lab, script) = (
        Lab::new(),
        lab::repository().join("tests/bench/inspect_peer.py"),
    );
    lab.write("project/note.txt", "oolong\nsencha\n");
    for samples in [1, 200] {
        let ours = batch_of(&lab, &reading(3), samples, 1).with("--workspace=project");
        let theirs = Work::other(&[
            &python,
            script.to_str().unwrap(),
            &samples.to_string(),
            lab.path("project").to_str().unwrap(),
        ]);
        let [ours, theirs] = medians(3, [ours, theirs]);
        let (work, ratio) = (format!("Three tool steps, {samples} ×"), theirs / ours);
        let measured = format!(
            "{ours:.0} ms; Inspect AI's own loop takes {theirs:.0} ms, {ratio:.0} times as long"
        );
        at_least(&work, &measured, ratio, 150.0);
    }
}
