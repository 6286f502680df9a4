//! `--record` loses nothing that was paid for, and `--replay` takes the recording that was meant.

use crate::prelude::*;

fn wanting(answer: &str) -> Value {
    json!({ "deterministic": [{ "kind": "final_answer", "equals": answer }] })
}

#[test]
fn an_error_that_is_left_out_never_replaces_a_graded_trial() {
    let lab = Lab::served_by(&Server::start([
        Reply::says("Yes."),
        Reply::says("Yes."),
        Reply::says("Yes."),
        Reply::status(401, "Expired."),
    ]));
    let agent = Agent::react().live();
    lab.case("one", &agent, &["Go"], wanting("Yes."));
    let record_all = |lab: &Lab| {
        [
            lab.grade(&["--live", "--record=tapes"]).0,
            lab.grade(&["--live", "--update"]).0,
            lab.run(&["--record=requests"], &agent),
        ]
    };
    assert!(record_all(&lab).iter().all(|ran| ran.status == 0));
    assert!(record_all(&lab).iter().all(|ran| ran.status == 1));
    let lab = lab.without_variables();
    record_all(&lab)[0]
        .exits(1)
        .warns(&["not recorded", "stands"]);

    lab.grade(&["--replay=tapes"]).0.exits(0);
    lab.grade(&[]).0.exits(0);
    lab.run(&["--replay=requests"], &agent).answers("Yes.");
}

#[test]
fn a_repeats_error_does_not_stand_in_front_of_a_graded_run() {
    let lab = Lab::served_by(&Server::start([
        Reply::says("Yes."),
        Reply::status(401, "Expired."),
    ]));
    let agent = Agent::react().live();
    lab.run(&["--record=tapes"], &agent).answers("Yes.");
    lab.write("in.jsonl", format!("{}\n", agent.request()).repeat(2));
    lab.nexus(&["eval", "batch", "in.jsonl", "--record=tapes"])
        .exits(1);
    lab.run(&["--replay=tapes"], &agent).answers("Yes.");
}

#[test]
fn a_trial_that_no_judge_graded_spares_a_graded_one_and_is_kept_beside_the_report() {
    let verdict = Reply::says(json!({ "pass": false, "reason": "Rude." }));
    let lab = Lab::served_by(&Server::start([
        Reply::says("No."),
        verdict,
        Reply::says("Other."),
    ]));
    lab.case(
        "one",
        &Agent::react().live(),
        &["Go"],
        json!({ "semantic": ["Polite"] }),
    )
    .write("eval.yaml", "eval: {judge: {model: judge}}");
    let storing = ["--live", "--update", "--record=tapes", "--config=eval.yaml"];
    lab.grade(&[&storing[..], &["--full"]].concat());
    lab.grade(&storing).0.warns(&["unrecorded"]);
    assert!(lab.holds("reports", "effect.send"));
    for flags in [&["--replay=tapes"][..], &[]] {
        assert_has(&lab.grade(flags).0.stdout, &["FAIL one", "Rude."]);
    }
}

#[test]
fn a_replay_never_mixes_the_epochs_of_two_runs() {
    let replies = ["Yes.", "Yes.", "Yes."].map(Reply::says).into_iter();
    let lab = Lab::served_by(&Server::start(
        replies.chain([Reply::status(401, "Expired.")]),
    ));
    let record = ["--live", "--epochs=2", "--parallel=1", "--record=tapes"];
    lab.case("one", &Agent::react().live(), &["Go"], wanting("Yes."))
        .grade(&record)
        .0
        .exits(0);
    lab.grade(&[&record[..], &["--max-steps=1"]].concat())
        .0
        .exits(1);
    assert_has(
        &lab.grade(&["--replay=tapes"]).0.exits(1).stdout,
        &["lacks epoch 2 under the config, files and flags of epoch 1"],
    );
}

#[test]
fn one_agents_trial_never_replaces_anothers() {
    let lab = Lab::new();
    let answering = |answer: &str| {
        lab.case(
            "one",
            &Agent::react().mocks([says(answer)]),
            &["Go"],
            wanting("Yes."),
        )
    };
    answering("Yes.")
        .grade(&["--live", "--record=tapes"])
        .0
        .exits(0);
    answering("No.")
        .grade(&["--live", "--record=tapes"])
        .0
        .exits(1);
    answering("Yes.").grade(&["--replay=tapes"]).0.exits(0);
    assert_has(
        &answering("No.").grade(&["--replay=tapes"]).0.stdout,
        &["it is \"No.\""],
    );
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_before_any_call() {
    let server = Server::start([Reply::says("Yes.")]);
    let lab = Lab::served_by(&server).with_ordinary_user();
    lab.case("one", &Agent::react().live(), &["Go"], wanting("Yes."))
        .sh("mkdir -p shut half/one; chmod 555 shut half/one cases/one");
    for flag in ["--record=shut", "--record=half", "--update"] {
        assert_has(
            lab.grade(&["--live", flag]).0.exits(1).to_string(),
            &["cannot write to"],
        );
    }
    lab.run(&["--record=shut"], &Agent::react().live())
        .fails("INVALID_REQUEST", &["cannot write to shut"]);
    assert!(server.received().is_empty());
    lab.sh("chmod 755 cases/one");
}

#[test]
fn a_trial_that_cannot_be_stored_keeps_its_grade_and_goes_beside_the_report() {
    let lab = Lab::new();
    let place = lab.path("tapes/one");
    let server = Server::answering(move |_| {
        std::fs::write(&place, "in the way").unwrap();
        Reply::says("Yes.")
    });
    let lab = lab
        .env("OPENAI_BASE_URL", server.url())
        .env("OPENAI_API_KEY", KEY);
    let (ran, report) = lab
        .case("one", &Agent::react().live(), &["Go"], wanting("Yes."))
        .grade(&["--live", "--record=tapes"]);
    ran.exits(1).warns(&["could not be stored", "unrecorded"]);
    assert_eq!(report["scores"]["mean"], 1.0);
    let spare = lab.list("reports").remove(0).join("unrecorded");
    lab.grade(&[&format!("--replay={}", spare.display())])
        .0
        .exits(0);
}

#[test]
fn commands_may_share_a_folder() {
    let lab = Lab::new();
    lab.case(
        "one",
        &Agent::react().mocks([says("Yes.")]),
        &["Go"],
        wanting("Yes."),
    );
    let flags = [
        "eval",
        "run",
        "--cases-dir=cases",
        "--report-dir=reports",
        "--live",
        "--epochs=8",
        "--record=tapes",
    ];
    for child in [(); 4].map(|()| lab.spawn(&flags, "")) {
        Ran::of(child).exits(0);
    }
    assert_has(
        &lab.grade(&["--replay=tapes"]).0.exits(0).stdout,
        &["8 passed"],
    );
}

#[test]
fn a_replay_takes_the_recording_of_its_workspace_and_fails_if_that_has_changed() {
    let lab = Lab::new();
    let agent = Agent::react()
        .files()
        .calling([call("read_file", json!({ "path": "jam" }))]);
    let seen = |flags: &[&str]| lab.run(flags, &agent).results().remove(0);
    lab.write("a/jam", "plum").write("b/jam", "lime");
    seen(&["--workspace=a", "--record=tapes"]);
    seen(&["--workspace=b", "--record=tapes"]);
    assert_has(seen(&["--workspace=a", "--replay=tapes"]), &["plum"]);
    assert_has(seen(&["--replay=tapes"]), &["lime"]);
    lab.write("a/jam", "pear")
        .run(&["--workspace=a", "--replay=tapes"], &agent)
        .fails("RUN_FAILED", &["replay miss", "a/jam has changed"]);
    lab.sh("rm -r a b");
    assert_has(seen(&["--workspace=a", "--replay=tapes"]), &["plum"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_replay_fails_if_the_requests_tests_are_at_hand_and_have_changed() {
    let lab = Lab::new();
    let check = json!({ "kind": "command", "run": "sh \"$NEXUS_TESTS/check.sh\"" });
    let request = Agent::react()
        .calling([])
        .request_with(json!({ "tests": "hidden", "checks": [check] }));
    let live = lab
        .write("hidden/check.sh", "true")
        .inspect(&["--record=tapes"], &request);
    let replay = || lab.inspect(&["--replay=tapes"], &request);
    assert_eq!(replay().stdout, live.stdout);
    lab.write("hidden/check.sh", "false");
    replay().fails("RUN_FAILED", &["hidden/check.sh has changed"]);
    lab.sh("rm -r hidden");
    assert_eq!(replay().stdout, live.stdout);
}

#[test]
fn the_nth_repeat_of_a_request_gets_the_nth_recording() {
    let lab = Lab::served_by(&Server::start(["1", "2", "3", "4"].map(Reply::says)));
    let batch = |repeats: usize, flags: &[&str]| {
        lab.write(
            "in.jsonl",
            format!("{}\n", Agent::react().live().request()).repeat(repeats),
        );
        lab.nexus(&[&["eval", "batch", "in.jsonl", "--jobs=4"], flags].concat())
    };
    let live = batch(4, &["--record=tapes"]);
    assert_eq!(
        batch(4, &["--replay=tapes"]).stdout,
        live.exits(0).is_quiet().stdout
    );
    let shard = batch(4, &["--replay=tapes", "--shard=1/2"]).stdout;
    assert!(shard.lines().eq(live.stdout.lines().skip(1).step_by(2)));
    assert_has(
        &batch(5, &["--replay=tapes"]).stdout,
        &["no recording of run 5"],
    );
}

#[test]
fn a_miss_names_the_nearest_recording_wherever_the_difference_lies() {
    let (lab, agent) = (Lab::new(), Agent::react().calling([]));
    let inputs = [
        "Weigh all of the plum jam.",
        "Please count the jars on the top shelf.",
        "Count nothing.",
    ];
    for input in inputs {
        lab.inspect(&["--record=tapes"], &agent.asked(input))
            .exits(0);
    }
    lab.inspect(
        &["--replay=tapes"],
        &agent.asked("Count the jars on the top shelf."),
    )
    .fails("RUN_FAILED", &["Please count"]);
}

#[test]
fn a_limit_that_a_replay_names_picks_the_trial_and_a_mixture_draws_a_warning() {
    let (lab, agent) = (
        Lab::new(),
        Agent::react().calling([call("none", json!({}))]),
    );
    lab.case("a", &agent, &["Go"], wanting("Done."))
        .case("b", &agent, &["Go"], wanting("Done."));
    lab.grade(&["--live", "--record=tapes", "--max-steps=1"])
        .0
        .exits(1);
    lab.grade(&["--live", "--record=tapes", "--case=a"])
        .0
        .exits(0);
    let (ran, _) = lab.grade(&["--replay=tapes"]);
    assert_has(
        &ran.warns(&["from a to b, --max-steps was unset and is 1"])
            .stdout,
        &["PASS a"],
    );
    assert_has(
        &lab.grade(&["--replay=tapes", "--max-steps=1"]).0.stdout,
        &["0 passed"],
    );
}
