//! `nexus init`, and the way from there to a user's own rows and model.

use crate::prelude::*;
use crate::suites::atlas;

const GRADE: [&str; 3] = ["eval", "run", "--cases-dir=evals"];

#[test]
fn the_suite_passes_at_once_in_a_clone_that_changes_line_ends() {
    let lab = Lab::new().with_ordinary_user();
    lab.sh("git init -q; printf target > .gitignore");
    lab.nexus(&["init", "evals"]).exits(0).is_quiet();
    assert_has(&lab.nexus(&GRADE).exits(0).stdout, &["3 passed"]);
    lab.sh("git add .; git commit -qm one; test -z \"$(git ls-files tests)\"; git check-ignore -q target")
        .sh("git check-attr diff evals/recordings/default/hours.jsonl | grep -q nexus")
        .sh("git rm -rq evals; git -c core.autocrlf=true checkout -q HEAD -- evals");
    lab.nexus(&GRADE).exits(0);
}

#[test]
fn nothing_that_is_there_is_replaced() {
    let lab = Lab::new();
    lab.write(".github/workflows/evals.yml", "mine")
        .write("taken/agent.yaml", "mine");
    lab.nexus(&["init", "taken"])
        .exits(1)
        .warns(&["taken/agent.yaml is there already"]);
    assert_eq!(lab.list("taken").len(), 1);
    assert_has(
        &lab.nexus(&["init", "evals"]).exits(0).stdout,
        &["left .github/workflows/evals.yml"],
    );
    lab.nexus(&["init", "more"]).exits(0);
    assert_eq!(lab.read(".github/workflows/evals.yml"), "mine");
    assert_eq!(lab.read(".gitignore").lines().count(), 1);
}

#[test]
fn without_its_mock_the_agent_asks_the_model() {
    let server = Server::answering(|_| Reply::says("9 AM, 2 days, 30 days"));
    let lab = Lab::served_by(&server);
    lab.nexus(&["init", "evals"]).exits(0);
    assert_eq!(server.received().len(), 0);
    lab.edit("evals/agent.yaml", |it| {
        it.split_once("  # A scripted").unwrap().0.to_owned()
    });
    assert_has(&lab.nexus(&GRADE).exits(1).stdout, &["stale"]);
    lab.nexus(&[&GRADE[..], &["--only-stale"]].concat())
        .exits(0);
    assert_eq!(server.received().len(), 3);
    lab.without_variables().nexus(&GRADE).exits(0);
}

#[test]
fn a_model_that_a_mock_would_answer_for_draws_a_warning() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    lab.nexus(&["init", "evals"]).exits(0);
    let ran = lab.nexus(&[&GRADE[..], &["--live", "--model=openai/other"]].concat());
    ran.warns(&["mock_responses", "openai/other"]);
}
