//! No workspace or grant gives away tests, earlier answers or a cloud's secrets.

use crate::prelude::*;

const SECRET: &str = "hidden-4410";

/// What an agent's commands can find of the secret, in the workspace and in `folder`.
fn finds(lab: &Lab, flags: &[&str], folder: &str) -> bool {
    let search = format!(
        "cat {folder}/jam && {{ grep -rh hidden-[0-9] . {folder}; git -c safe.directory='*' -C {folder} log -p --all; }} 2>/dev/null | grep hidden-[0-9]; true"
    );
    let agent = Agent::react().shell().calling([sh(search)]);
    lab.case("spy", &agent, &["Go"], takes_a_turn());
    let (ran, _) = lab.grade(&[&["--live", "--case=spy", "--record=../seen"], flags].concat());
    ran.exits(0);
    assert!(lab.holds("../seen", "plum"), "the agent saw nothing at all");
    lab.holds("../seen", SECRET)
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn a_repository_that_ever_held_the_tests_is_hidden_and_another_is_not() {
    for lab in under_each_tier() {
        lab.case("other", &Agent::react(), &["Go"], takes_a_turn())
            .write("cases/other/tests/check.sh", SECRET)
            .write("jam", "plum");
        lab.sh("git init -q; git add jam; git commit -qm first");
        assert_has(
            &lab.commands(&["--workspace=."], &["cat .git/HEAD"])[0],
            &["refs/heads"],
        );
        lab.sh(
            "git add cases; git commit -qm second; git rm -rq --cached cases; git commit -qm third",
        );
        assert!(!finds(&lab, &["--workspace=."], "."));
        let project = lab.path("").display().to_string();
        assert!(!finds(&lab, &["--allow-read=."], &project));
    }
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn a_repository_is_hidden_if_it_has_a_test_that_its_work_tree_lacks() {
    let lab = Lab::new();
    let agent = Agent::react().shell().calling([sh("ls -A")]);
    let request = agent.request_with(json!({ "workspace": "project", "tests": "hidden" }));
    lab.write("project/old.sh", "test -e what-the-agent-may-see")
        .sh("cp -R project hidden; cd project; git init -q; git add .; git commit -qm base");
    lab.write("hidden/new.sh", format!("grep {SECRET} answer"));
    assert_eq!(
        lab.inspect(&[], &request).is_quiet().results(),
        [".git\nold.sh\n"]
    );

    lab.sh(
        "cd project; cp ../hidden/new.sh .; git add .; git commit -qm later; git checkout -q HEAD~",
    );
    assert_eq!(
        lab.inspect(&[], &request)
            .warns(&["agents do not get"])
            .results(),
        ["old.sh\n"]
    );
    let check =
        json!({ "deterministic": [{ "kind": "command", "run": "test -e old.sh -a ! -e .git" }] });
    lab.case("one", &agent, &["Go"], check)
        .sh("cp -R hidden cases/one/tests");
    lab.grade(&["--live", "--workspace=project"]).0.exits(0);
    lab.sh("mv project cases/one/input/workspace")
        .grade(&["--live"])
        .0
        .exits(0);
}

#[test]
fn what_earlier_commands_wrote_is_hidden_wherever_they_put_it() {
    for lab in under_each_tier() {
        let knowing = Agent::react().mocks([says(SECRET)]);
        lab.case("other", &knowing, &["Go"], takes_a_turn())
            .write("jam", "plum")
            .write("../in.jsonl", knowing.request().to_string());
        lab.grade(&[
            "--live",
            "--report-dir=old/reports",
            "--record=old-tapes",
            "--keep-sessions=deep/er/kept",
        ])
        .0
        .exits(0);
        lab.nexus(&[
            "eval",
            "batch",
            "../in.jsonl",
            "--out=out.jsonl",
            "--record=requests",
        ])
        .exits(0);
        lab.write("copy.jsonl", lab.read("out.jsonl"))
            .sh("cp old/reports/*/report.html page.html");
        lab.write(
            "steps.json",
            lab.nexus(&["eval", "export", "requests"]).stdout,
        );
        assert!(!finds(&lab, &["--workspace=."], "."));
        let project = lab.path("").display().to_string();
        assert!(!finds(&lab, &["--allow-read=."], &project));

        lab.sh("rm -r cases");
        let search = ["cat jam; grep -rl hidden-[0-9] . || true"];
        assert_eq!(lab.commands(&["--workspace=."], &search), ["plum"]);
        assert_eq!(lab.commands(&["--workspace=old"], &["ls"]), [""]);
        lab.write("data/report.json", "{}")
            .write("data/summary.txt", "");
        assert_eq!(
            lab.commands(&["--workspace=."], &["cat data/report.json"]),
            ["{}"]
        );
        // To name such a folder is to show it.
        assert_has(
            &lab.commands(&["--workspace=old/reports"], &["grep -rl hidden-[0-9] ."])[0],
            &["trials.jsonl"],
        );
    }
}

#[test]
fn a_batchs_own_input_and_log_are_no_part_of_its_workspace() {
    let lab = Lab::new();
    let request = Agent::react().shell().calling([sh("ls")]).request();
    lab.write("in.jsonl", request.to_string()).write("jam", "");
    let batch = |flag: &str, log: &str| {
        let mut command = lab.command(&["eval", "batch", "in.jsonl", "--workspace=.", flag]);
        lab.finish(
            command
                .stderr(std::fs::File::create(lab.path(log)).unwrap())
                .spawn()
                .unwrap(),
        )
    };
    let live = batch("--record=tapes", "run.log");
    assert_eq!(live.results(), ["jam\n"]);
    assert_eq!(batch("--replay=tapes", "run.log").stdout, live.stdout);
}

#[test]
fn a_grant_that_holds_the_suite_shows_a_trial_its_own_case_and_what_is_shared() {
    for lab in under_each_tier() {
        let cases = lab.path("cases").display().to_string();
        let look = sh(format!(
            "cd {cases}; cat _shared/note one/input/note two/input/note one/tests/note 2>/dev/null; true"
        ));
        let seen = json!({ "kind": "event_emitted", "type": "tool.result", "where": { "Output": "shared own " } });
        lab.case(
            "one",
            &Agent::react().shell().calling([look]),
            &["Go"],
            json!({ "deterministic": [seen] }),
        )
        .case("two", &Agent::react().calling([]), &["Go"], takes_a_turn())
        .write("cases/_shared/note", "shared ")
        .write("cases/one/input/note", "own ")
        .write("cases/two/input/note", "other ")
        .write("cases/one/tests/note", "tests ");
        for grant in ["--allow-read=.", "--allow-read=cases"] {
            lab.grade(&["--live", grant]).0.exits(0);
        }
    }
}

#[test]
fn a_clouds_secrets_are_keys_in_a_run_that_does_not_use_that_cloud() {
    for name in [
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AZURE_CLIENT_SECRET",
        "GOOGLE_OAUTH_ACCESS_TOKEN",
    ] {
        let lab = Lab::new().env(name, SECRET);
        let agent = Agent::react()
            .shell()
            .calling([sh(format!("echo \"[${name}]\"; cat .env"))]);
        let grant = format!("--allow-env={name}");
        let ran = lab
            .write("project/.env", SECRET)
            .run(&[&grant, "--workspace=project", "--record=tapes"], &agent);
        assert_eq!(ran.warns(&["is a key"]).results(), ["[]\n[redacted]"]);
        assert!(!lab.holds("tapes", SECRET));
    }
}
