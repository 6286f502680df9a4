//! An agent program is one more kind of agent: in tasks, cases and suites, live and replayed.

use crate::prelude::*;
use crate::program::*;
use crate::suites::{CAPITALS, atlas, prompted};
use crate::task::scores;

const SOLVES: &str = "answered && touch tea";

#[test]
fn a_program_solves_a_task_and_replays_without_itself_or_its_model() {
    for lab in under_namespaces() {
        let server = Server::start([Reply::says("Boil <b>water</b>.")]);
        let lab = lab
            .env("OPENAI_BASE_URL", server.url() + "/v1")
            .env("OPENAI_API_KEY", KEY)
            .with_task_image();
        lab.tea_task("[agent]\nuser = \"root\"").program(&format!(
            r#"printf '[%s]' "$@"; echo grumble >&2; {SOLVES}"#
        ));
        let (ran, live) = lab.try_program(&["--record=tapes", "--epochs=2"]);
        ran.exits(0);
        assert_has(lab.printed(), &["[Make tea.\n][model-a]", "grumble"]);
        let diff = lab.last_report("trials/t/1/workspace.diff");
        assert!(diff.contains("tea") && !diff.contains("agent"), "{diff}");

        let lab = lab.without_variables();
        lab.sh("mv agent elsewhere");
        let (ran, report) = lab.grade(&["--replay=tapes"]);
        assert_has(&ran.exits(0).stdout, &["2 passed", "20 tokens in"]);
        assert_eq!(
            [
                &live["program_exit_code"],
                &report["cases"][0]["program_exit_code"]
            ],
            [0, 0]
        );
        assert_has(lab.last_report("report.html"), &["grumble", "water"]);
        assert_eq!(server.received().len(), 2);
    }
}

#[test]
fn a_program_that_fails_is_graded_on_what_it_left() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    let (_, trial) = lab
        .program("touch tea; echo 'out of leaves' >&2; exit 3")
        .try_program(&[]);
    let seen = ["score", "cause", "program_exit_code"].map(|key| trial[key].clone());
    assert_eq!(Value::from(seen.to_vec()), json!([1.0, "agent_error", 3]));
    assert_has(
        lab.last_report("report.html"),
        &["exited 3", "out of leaves"],
    );

    let (ran, trial) = lab
        .program_with("", json!({ "command": ["no-such-agent"] }))
        .try_program(&[]);
    assert_has(&ran.exits(1).stdout, &["cannot start", "no-such-agent"]);
    assert_eq!(trial["score"], Value::Null);
}

#[test]
fn a_changed_program_makes_its_recordings_stale_and_only_those_run_again() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = one_task(&server);
    let flags = [PROGRAM, MODEL, "--only-stale", "--record=tapes"];
    let mounts = json!({ "mounts": { "/agent/main.sh": "main.sh" } });
    lab.program_with(SOLVES, mounts.clone())
        .grade(&flags)
        .0
        .exits(0);
    lab.edit("agent/program.yaml", |it| format!("# Ours.\n{it}"));
    lab.grade(&flags).0.exits(0);
    assert_eq!(server.received().len(), 1);

    lab.program_with("chat", mounts);
    assert_has(
        &lab.grade(&[PROGRAM, MODEL, "--replay=tapes"])
            .0
            .exits(1)
            .stdout,
        &["stale", "main.sh"],
    );
    assert_eq!(scores(&lab.grade(&flags).1)["t"], 0.0);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_run_is_resumed_only_with_the_same_program() {
    let server = Server::start([
        Reply::says("Hello."),
        Reply::status(429, "busy"),
        Reply::says("Hello."),
    ]);
    let lab = one_task(&server);
    let flags = ["--epochs=2", "--parallel=1", "--resume"];
    lab.program(SOLVES).try_program(&flags[..2]).0.exits(1);
    assert_has(&lab.try_program(&flags).0.exits(0).stdout, &["2 passed"]);
    assert_eq!(server.received().len(), 3);
    lab.program("chat");
    assert!(!lab.try_program(&flags).0.stdout.contains("2 passed"));
}

#[test]
fn its_snapshot_is_regraded_and_its_tampering_is_found() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.program("touch coffee")
        .try_program(&["--record=tapes"])
        .0
        .exits(1);
    lab.write(
        "cases/t/tests/test.sh",
        crate::task::rewarding("test -e /app/coffee"),
    );
    lab.grade(&["--replay=tapes", "--regrade"]).0.exits(0);

    lab.task("t", "", "echo tea > tea", r#"[ "$(sort /app/tea)" = tea ]"#);
    lab.program("printf '#!/bin/sh\\necho tea\\n' >/usr/bin/sort");
    let (_, trial) = lab.try_program(&[]);
    assert_eq!(
        (&trial["cause"], &trial["score"]),
        (&json!("tampering"), &json!(0.0))
    );
}

#[test]
fn a_suite_compares_a_program_with_the_engine_and_keeps_their_recordings_apart() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    lab.suite(&prompted("Just guess."), CAPITALS, json!({}))
        .program(r#"chat "$1""#);
    let both = ["--agent=cases/agent.yaml", PROGRAM, MODEL];
    let ran = lab.grade(&[&both[..], &["--only-stale"]].concat()).0;
    assert_has(&ran.stdout, &["3 passed", "0 passed", "agent/program.yaml"]);
    assert_eq!(lab.list("cases/recordings").len(), 2);
    let runs = Vec::from_iter(
        lab.list("reports")
            .into_iter()
            .filter(|it| it.join("report.json").exists()),
    );
    let compared = lab.nexus(&[
        "eval",
        "compare",
        runs[0].to_str().unwrap(),
        runs[1].to_str().unwrap(),
    ]);
    assert_has(&compared.stdout, &["1.000", "0.000"]);

    let lab = lab.without_variables();
    lab.grade(&both[1..]).0.exits(0);
    lab.edit("cases/rows.csv", |it| it.replace("France?", "Peru?"));
    assert_has(
        &lab.grade(&both[1..]).0.exits(1).stdout,
        &["stale", "2 passed"],
    );
    assert_eq!(server.received().len(), 6);
}

#[test]
fn a_cases_assertions_see_its_calls_its_answer_and_its_files() {
    let server = Server::start([Wire::Chat.whole(&Said::listing()), Reply::says("Two jars.")]);
    let lab = Lab::served_by(&server);
    let ask = |result| {
        format!(
            "ask 'POST /v1/chat/completions' '{}' >/dev/null",
            Wire::Chat.client_request(false, result).1
        )
    };
    let script = format!(
        "{}; {}; touch tea; echo Printed.",
        ask(None),
        ask(Some("jam"))
    );
    let check = |assertions: Value| {
        lab.case(
            "t",
            &Agent::react(),
            &["Look."],
            json!({ "deterministic": assertions }),
        )
    };
    check(json!([
        { "kind": "tool_called", "tool": "list_files", "args": { "path": "." } },
        { "kind": "final_answer", "equals": "Two jars." },
        { "kind": "command", "run": "test -e tea" },
    ]));
    lab.sh("rm cases/t/input/config.yaml");
    lab.program(&script).try_program(&["--update"]).0.exits(0);
    lab.grade(&[PROGRAM, MODEL]).0.exits(0);

    check(json!([{ "kind": "final_answer", "equals": "Printed." }]));
    lab.program_with(&script, json!({ "answer": "stdout" }))
        .try_program(&[])
        .0
        .exits(0);

    check(json!([{ "kind": "final_answer", "not_contains": "jam" }]));
    let half = "head -c 5000000 /dev/zero | tr '\\0' x";
    lab.program_with(
        &format!("{half}; echo jam; {half}"),
        json!({ "answer": "stdout" }),
    );
    let (ran, trial) = lab.try_program(&[]);
    assert_has(&ran.exits(1).stdout, &["printed over 8 MiB"]);
    assert_eq!(trial["score"], 0.0);
    lab.program(&script);

    // It proves nothing of a program that has no such tool.
    check(
        json!([{ "kind": "tool_not_called", "tool": "shell" }, { "kind": "final_answer", "equals": "No." }]),
    );
    let (_, trial) = lab.try_program(&["--keep-sessions=kept"]);
    assert_has(
        trial["assertions"][0].to_string(),
        &["skipped: the agent has no tool named shell, only [list_files]"],
    );
    assert_eq!(trial["score"], 0.0);
    lab.promote(lab.list("kept")[0].to_str().unwrap(), "new")
        .warns(&["an agent program ran this session"]);

    lab.case("t", &Agent::react(), &["One.", "Two."], takes_a_turn());
    assert_has(&lab.try_program(&[]).0.exits(1).stdout, &["several turns"]);
}

#[test]
fn it_is_told_of_a_tasks_servers_and_sees_no_tests_even_in_its_own_mount() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.edit("cases/t/task.toml", |it| it + "\n[[environment.mcp_servers]]\nname = \"kettle\"\ntransport = \"stdio\"\ncommand = \"boil\"");
    lab.write("notes", "Ours.").write("program.yaml", r#"
        command: [bash, -c, 'echo "$0"; cat /agent/notes /agent/cases/t/*/*.sh; ls /agent/reports/*', "{{instruction}}"]
        mounts: {/agent: .}"#);
    lab.grade(&["--live", "--agent-program=program.yaml", MODEL]);
    let printed = lab.printed();
    assert_has(&printed, &[r#""command":"boil""#, "Ours."]);
    assert!(
        !printed.contains("tea\n") && !printed.contains("reward") && !printed.contains("trials"),
        "{printed}"
    );
}

#[test]
fn two_programs_with_one_description_are_recorded_apart() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.program(SOLVES)
        .sh("cp -R agent other; echo > other/main.sh");
    let other = "--agent-program=other/program.yaml";
    lab.try_program(&[other, "--record=tapes"]);
    lab.grade(&[PROGRAM, MODEL, "--replay=tapes"]).0.exits(0);
    assert_eq!(
        scores(&lab.grade(&[other, MODEL, "--replay=tapes"]).1)["t"],
        0.0
    );
}

#[test]
fn earlier_recordings_and_trajectories_in_its_mount_are_hidden_and_make_nothing_stale() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.program(&format!("ls /agent; {SOLVES}"))
        .try_program(&["--record=agent/first"]);
    lab.write(
        "agent/run.json",
        lab.nexus(&["eval", "export", "agent/first"]).stdout,
    );
    lab.try_program(&["--record=agent/second"]);
    assert_eq!(lab.printed(), "main.sh\nprogram.yaml\n");
    lab.grade(&[PROGRAM, MODEL, "--replay=agent/first"])
        .0
        .exits(0);
}

#[test]
fn a_tasks_own_proxy_does_not_get_the_calls() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.edit("cases/t/task.toml", |it| {
        it + "\nenv = {HTTP_PROXY = 'http://proxy:3128', no_proxy = 'db'}"
    });
    let (ran, _) = lab.program("echo $no_proxy $NO_PROXY").try_program(&[]);
    ran.warns(&["had no reply from its model"]);
    assert_eq!(lab.printed(), "db,127.0.0.1 db,127.0.0.1\n");
}

#[test]
fn a_bundled_program_that_gets_no_reply_says_nothing_of_its_model() {
    let lab = one_task(&Server::start([Reply::says("Hello.")]));
    lab.sh("mkdir bin; cp /bin/true bin/codex");
    let search_path = lab.path("bin").display().to_string();
    let (ran, report) =
        lab.env("PATH", search_path)
            .grade(&["--live", "--agent-program=codex", MODEL]);
    assert_has(
        &ran.stdout,
        &["with no reply from its model, codex exited 0"],
    );
    assert_eq!(report["scores"]["left_out"], 1);
}

#[test]
fn an_image_with_no_bash_is_left_out_before_any_call() {
    let server = Server::start([Reply::says("Hello.")]);
    let lab = Lab::served_by(&server).with_image_for_all_tasks(crate::image::Image::of([]));
    let (ran, trial) = lab
        .tea_task("")
        .program_with("", json!({ "command": ["true"] }))
        .try_program(&[]);
    assert_has(&ran.stdout, &["has no /bin/bash"]);
    assert_eq!(
        json!([trial["cause"], trial["score"]]),
        json!(["setup", null])
    );
}
