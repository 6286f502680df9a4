//! Harbor tasks: rewards, steps, agents, and their recordings.

use crate::prelude::*;
use crate::task::{assert_errors, rewarding, scores};

fn labs() -> impl Iterator<Item = Lab> {
    under_namespaces().map(Lab::with_task_image)
}

fn lab() -> Lab {
    labs().next().unwrap()
}

/// Runs an agent that is in `agent.yaml`.
fn attempt(lab: &Lab, agent: &Agent, flags: &[&str]) -> (Ran, Value) {
    lab.write("agent.yaml", agent.0.to_string())
        .grade(&[&["--live", "--agent=agent.yaml"], flags].concat())
}

#[test]
fn the_oracle_scores_1_an_idler_0_and_both_replay_with_no_image() {
    for lab in labs() {
        lab.task(
            "tea",
            "",
            "echo oolong > pot; rm jam; cat /solution/solve.sh",
            "cat /app/pot /tests/of-image",
        );
        assert_eq!(lab.solve(&["--record=tapes"]).1, json!({ "tea": 1.0 }));
        let page = lab.last_report("report.html");
        assert_has(
            &page,
            &[
                "<b>pot</b>",
                "+oolong",
                "-plum",
                "test.sh exited 0",
                "echo oolong",
            ],
        );
        let peek = sh("cat /tests/test.sh /solution/solve.sh");
        let (ran, report) = attempt(
            &lab,
            &Agent::react().shell().calling([peek]),
            &["--record=tapes"],
        );
        assert_has(
            &ran.exits(1).stdout,
            &["FAIL tea", "reward = 0", "mean score 0.000"],
        );
        assert_eq!(report["cases"][0]["rewards"], json!({ "reward": 0.0 }));
        // Only the snapshots have the tests, and a replay does without those.
        lab.sh("rm -r tapes/*/_nexus-snapshots");
        assert!(!lab.holds("tapes", "canary") && !lab.holds("tapes", "reward.txt"));

        for folder in ["image", ".cache"] {
            std::fs::remove_dir_all(lab.path(folder)).unwrap();
        }
        let replay = |flags: &[&str]| lab.grade(&[&["--replay=tapes"], flags].concat());
        assert_eq!(replay(&["--agent=agent.yaml"]).0.stdout, ran.stdout);
        assert_eq!(scores(&replay(&["--oracle"]).1), json!({ "tea": 1.0 }));
        assert_has(lab.last_report("report.html"), &["+oolong"]);
        assert_has(&replay(&[]).0.exits(1).stdout, &["ERROR tea", "and oracle"]);
        assert_has(
            &lab.nexus(&["eval", "view", "tapes"]).exits(0).stdout,
            &["PASS", "FAIL", "+oolong", "Make tea."],
        );

        lab.edit("cases/tea/solution/solve.sh", |text| text + "\n");
        assert_eq!(replay(&["--agent=agent.yaml"]).0.stdout, ran.stdout);
        assert_has(
            &replay(&["--oracle"]).0.exits(1).stdout,
            &[
                "FAIL tea",
                "solution/solve.sh has changed",
                "--only-stale --record tapes",
            ],
        );
        lab.write("cases/tea/tests/more.py", "");
        assert_has(
            &replay(&["--agent=agent.yaml"]).0.stdout,
            &["tests/more.py is new"],
        );
    }
}

#[test]
fn the_reward_comes_from_its_file_and_the_lack_of_one_is_an_error() {
    let lab = lab();
    let plant = "echo 1 > /logs/verifier/reward.txt";
    for (id, tests) in [
        ("half", "echo ' 0.5' > reward.txt; exit 3"),
        (
            "json",
            r#"echo 0 > reward.txt; echo '{"reward": 1, "style": 0}' > reward.json"#,
        ),
        ("several", r#"echo '{"a": true, "b": 0}' > reward.json"#),
        ("counts", r#"echo '{"run": 8, "failed": 3}' > reward.json"#),
        ("none", "echo Oops."),
        ("empty", ": > reward.txt"),
        ("word", "echo pass > reward.txt"),
        ("nan", "echo nan > reward.txt"),
        ("text", r#"echo '{"reward": "1"}' > reward.json"#),
        ("link", "echo 1 > /app/r; ln -s /app/r reward.txt"),
    ] {
        lab.task_with_tests(id, "", plant, &format!("cd /logs/verifier; {tests}"));
    }
    lab.task_with_tests(
        "slow",
        "verifier.timeout_sec = 0.3",
        "",
        &format!("{plant}; sleep 60"),
    );
    let (ran, live) = lab.solve(&["--record=tapes"]);
    assert_has(
        &ran.exits(1).stdout,
        &[
            "1 passed, 3 failed, 7 errors",
            "mean score 0.682",
            "outside 0 to 1 in 1 of the trials",
        ],
    );
    assert_eq!(
        [&live["half"], &live["json"], &live["several"]],
        [0.5, 1.0, 0.5]
    );
    assert_errors(
        &live,
        &[
            ("none", "neither"),
            ("none", "Oops."),
            ("empty", "not a number"),
            ("word", "\"pass"),
            ("nan", "finite"),
            ("text", "names with numbers"),
            ("link", "behind a link"),
            ("slow", "within 300ms"),
        ],
    );
    assert_has(
        lab.last_report("junit.xml"),
        &["failures=\"3\" errors=\"7\""],
    );
    assert_eq!(scores(&lab.grade(&["--replay=tapes"]).1), live);
}

#[test]
fn an_agent_that_runs_out_of_time_is_graded_and_the_operators_limit_caps_the_tasks() {
    let lab = lab();
    let slow = "echo > pot; sleep 60";
    let agent = Agent::react().shell().calling([sh(slow)]);
    for (own, flags) in [("2", &[][..]), ("1e30", &["--timeout=2s"])] {
        lab.task(
            "tea",
            &format!("agent.timeout_sec = {own}"),
            slow,
            "cat pot",
        );
        lab.solve(flags).0.exits(0);
        attempt(&lab, &agent, &[flags, &["--record=tapes"]].concat())
            .0
            .exits(0);
        let (ran, report) = lab.grade(&["--replay=tapes", "--agent=agent.yaml"]);
        assert_has(report["agent"].as_str().unwrap(), &["agent-"]);
        ran.exits(0);
        assert_eq!(lab.grade(&["--replay=tapes"]).1["agent"], "as recorded");
    }
    lab.task("tea", "", "", "false");
    let (ran, _) = attempt(
        &lab,
        &Agent::react().shell().calling([sh("true")]),
        &["--max-steps=1"],
    );
    assert_has(
        &ran.stdout,
        &["FAIL tea", "the agent was stopped: the step limit"],
    );
}

#[test]
fn a_providers_fault_is_an_error_and_an_outgrown_window_is_graded() {
    let overflow = Reply::refusal("This model's maximum context length is 8 tokens.");
    let barred = Reply::status(400, json!({ "error": { "code": "content_filter" } }));
    for (replies, verdict) in [
        (vec![Reply::status(503, "Busy.")], "ERROR tea"),
        (vec![overflow.clone()], "ERROR tea"),
        (vec![Reply::calls("none", json!({})), overflow], "PASS tea"),
        (vec![barred], "PASS tea"),
    ] {
        let lab = Lab::served_by(&Server::start(replies)).with_task_image();
        lab.task("tea", "", "", "true");
        let (ran, _) = attempt(&lab, &Agent::react().live(), &["--record=tapes"]);
        assert_has(&ran.stdout, &[verdict]);
        assert_eq!(lab.grade(&["--replay=tapes"]).0.stdout, ran.stdout);
    }
}

#[test]
fn the_default_agent_takes_any_vendors_model() {
    let server = Server::start([
        Reply::calls(
            "shell",
            json!({ "command": "[[ -n $BASH ]] && echo > pot" }),
        ),
        Reply::says("Made."),
    ]);
    let lab = Lab::served_by(&server).with_task_image();
    lab.task("tea", "", "", "cat pot");
    lab.grade(&["--live"])
        .0
        .exits(1)
        .warns(&["--agent FILE, --agent-program, --oracle, or --model"]);
    lab.grade(&[]).0.exits(1).warns(&["--live, or --replay"]);
    lab.grade(&["--live", "--model=openai/org/model-b", "--record=tapes"])
        .0
        .exits(0);
    let asked = &server.bodies()[0];
    assert_eq!(
        [&asked["model"], &asked["messages"][1]["content"]],
        ["org/model-b", "Make tea.\n"]
    );
    for (model, wire) in [
        ("--model=anthropic/model-c", Wire::Messages),
        ("--model=google/model-d", Wire::Gemini),
    ] {
        let server = Server::start([wire.done()]);
        let lab = Lab::served_by(&server).with_task_image();
        let (ran, _) = lab
            .task("tea", "environment.allow_internet = false", "", "true")
            .grade(&["--live", model]);
        assert_eq!(ran.exits(0).stderr.lines().count(), 1, "{ran}");
    }
    lab.without_variables()
        .grade(&["--replay=tapes", "--model=openai/org/model-b"])
        .0
        .exits(0);
}

#[test]
fn steps_share_a_machine_and_their_rewards_add_up() {
    for lab in labs() {
        let step = |id: &str, name: &str, solution: &str, tests: &str| {
            lab.write(
                &format!("cases/{id}/steps/{name}/instruction.md"),
                format!("Now {name}."),
            )
            .write(
                &format!("cases/{id}/steps/{name}/solution/solve.sh"),
                solution,
            )
            .write(&format!("cases/{id}/steps/{name}/tests/test.sh"), tests);
        };
        for (id, top, gate) in [
            ("mean", "", ""),
            (
                "final",
                "multi_step_reward_strategy = 'final'",
                "min_reward = 0.5",
            ),
            ("gated", "", "min_reward = { reward = 0.6 }"),
        ] {
            let manifest = format!(
                "{top}\n[[steps]]\nname = 'boil'\n{gate}\n[[steps]]\nname = 'pour'\nhealthcheck.command = 'cat cup'\nverifier.env.TEA = 'assam'"
            );
            lab.task(id, &manifest, "", "false")
                .write(&format!("cases/{id}/tests/shared"), "");
            step(
                id,
                "boil",
                "sleep 60 & echo $! > kettle",
                "echo 0.5 > /logs/verifier/reward.txt; echo > /logs/artifacts/old",
            );
            let unseen = "! cat /logs/artifacts/old && ! cat /tests/test.sh && ! cat /logs/verifier/reward.txt";
            let poured =
                rewarding("cat poured /tests/shared && kill $(cat kettle) && test $TEA = assam");
            step(
                id,
                "pour",
                &format!("{unseen} && ls /proc/$(cat kettle)/cwd/ > poured || rm poured"),
                &poured,
            );
            lab.write(
                &format!("cases/{id}/steps/pour/workdir/setup.sh"),
                "echo > cup",
            );
        }
        let (ran, live) = lab.solve(&["--record=tapes"]);
        assert_eq!(
            live,
            json!({ "final": 1.0, "gated": 0.5, "mean": 0.75 }),
            "{ran}"
        );
        assert_has(&ran.stdout, &["PASS final", "after step 1 of 2"]);

        let (ran, report) = attempt(
            &lab,
            &Agent::react().calling([]),
            &["--case=mean", "--record=tapes"],
        );
        assert_eq!(report["cases"][0]["counts"]["io.input"], 2);
        assert_eq!(
            lab.grade(&["--case=mean", "--agent=agent.yaml", "--replay=tapes"])
                .0
                .stdout,
            ran.stdout
        );
        assert_has(
            lab.last_report("report.html"),
            &["Now boil.", "Transcript of step pour"],
        );
        let (ran, _) = attempt(
            &lab,
            &Agent::react().calling([]),
            &["--case=mean", "--max-steps=1"],
        );
        assert_has(&ran.stdout, &["pour: the agent was stopped"]);

        // A step that cannot begin is the agent's doing only if it fell short before.
        lab.write(
            "cases/mean/steps/pour/workdir/setup.sh",
            "echo No cup.; exit 4",
        );
        assert_eq!(lab.solve(&["--case=mean"]).1["mean"], 0.5);
        lab.write("cases/mean/steps/boil/tests/test.sh", rewarding("true"));
        assert_errors(
            &lab.solve(&["--case=mean"]).1,
            &[("mean", "step pour: setup.sh exited 4")],
        );
    }
}

#[test]
fn an_agent_gets_no_second_try_by_spoiling_its_tests() {
    let lab = lab();
    lab.task(
        "hog",
        "environment.memory_mb = 32",
        "echo 'printf -v big %99000000s; sleep 20' > brew",
        "bash brew",
    )
    .task(
        "output",
        "",
        "",
        "echo Ready && test $(< /logs/verifier/test-stdout.txt) = Ready",
    )
    .task("wrecker", "", "rm /bin/bash", "true");
    let flags = ["--live", "--oracle", "--record=tapes", "--resume"];
    let (ran, report) = lab.grade(&flags);
    assert_has(
        &ran.stdout,
        &["FAIL hog", "PASS output", "ERROR wrecker", "no /bin/bash"],
    );
    assert_eq!(lab.grade(&flags).1["cases"], report["cases"]);
    assert_eq!(
        lab.grade(&["--replay=tapes"]).0.sorted_lines(),
        ran.sorted_lines()
    );
}

#[test]
fn what_cannot_be_given_is_an_error_for_that_task_alone() {
    let lab = lab();
    let table = [
        ("gpu", "environment.gpus = 1", "a GPU"),
        ("windows", "environment.os = 'Windows'", "another system"),
        (
            "mcp",
            "[[environment.mcp_servers]]\nname = 'a'",
            "needs a `name` and a `url`",
        ),
        (
            "typo",
            "\n[agent]\ntimeout_sec = 'long'",
            "task.toml, line 3",
        ),
        ("negative", "agent.timeout_sec = -1", "0 or more"),
        ("size", "environment.memory = 'much'", "\"2G\""),
        (
            "hosts",
            "environment.allowed_hosts = ['a.test']",
            "allowlist",
        ),
        ("user", "agent.user = 'ghost'", "lacks \"ghost\""),
        ("step", "steps = [{ name = '../fine' }]", "a step's name"),
        ("blank", "", "holds no instruction"),
        ("compose", "", "docker-compose.yaml"),
        ("history", "", "trajectory.json"),
        ("untested", "", "no tests/test.sh"),
        ("unsolved", "", "no solution/solve.sh"),
    ];
    for (id, manifest, _) in table {
        lab.task(id, manifest, "", "true");
    }
    lab.task("fine", "\u{feff}version = '1.0'\r\nlater = 1\r\n[environment]\r\ngpus = 0\r\nmemory_mb = '512'\r\n", "", "true")
        .write("cases/compose/environment/docker-compose.yaml", "include: []")
        .write("cases/blank/instruction.md", "# A canary\n")
.write("cases/fine/instruction.md", "# A canary\rMake tea.\r")
.write("cases/history/trajectory.json", "{}")
        .write("cases/old/task.yaml", "");
    for file in [
        "cases/untested/tests/test.sh",
        "cases/unsolved/solution/solve.sh",
    ] {
        std::fs::remove_file(lab.path(file)).unwrap();
    }
    let (ran, scores) = lab.solve(&[]);
    assert_has(
        &ran.exits(1).warns(&["unknown key `later`"]).stdout,
        &["1 passed, 0 failed, 15 errors"],
    );
    assert_errors(&scores, &table.map(|(id, _, cause)| (id, cause)));
    assert_errors(&scores, &[("old", "harbor task migrate")]);
}
