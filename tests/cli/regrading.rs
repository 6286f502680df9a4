//! `--replay --regrade` runs today's tests on what a recorded agent left.

use crate::compose::with_services;
use crate::prelude::*;
use crate::task::rewarding;

const WORK: &str = "echo 42 > answer";

fn regrade(lab: &Lab, flags: &[&str]) -> (Ran, Value) {
    lab.grade(&[&["--replay=tapes", "--regrade"], flags].concat())
}

fn expecting(answer: u8) -> String {
    rewarding(&format!(
        "test $(cat answer) = {answer} -a -s /logs/agent/trajectory.json"
    ))
}

#[test]
fn a_changed_grade_is_shown_beside_the_old_one_and_stored_only_on_request() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        lab.task_with_tests("tea", "", "", &expecting(41))
            .attempt(WORK, &["--record=tapes", "--epochs=2"])
            .0
            .exits(1);
        lab.write("cases/tea/tests/test.sh", expecting(42));
        let (ran, report) = regrade(&lab, &[]);
        let lines = [
            "PASS tea (epoch 2)",
            "was FAIL with score 0, is PASS with score 1",
            "grades that changed: 2 of 2",
        ];
        assert_has(&ran.exits(0).stdout, &lines);
        assert_eq!(
            report["cases"][0]["recorded"],
            json!({ "status": "failed", "score": 0.0 })
        );
        assert_has(
            &lab.grade(&["--replay=tapes"]).0.stdout,
            &["stale", "or pass --regrade"],
        );

        regrade(&lab, &["--update", "--epochs=2"]).0.exits(0);
        lab.grade(&["--replay=tapes"]).0.exits(0);
        assert_has(
            &regrade(&lab, &[]).0.stdout,
            &["grades that changed: 0 of 2"],
        );
        // The fall is real, since the tests that were stored last still pass.
        lab.write("cases/tea/tests/test.sh", expecting(43));
        assert_has(
            &regrade(&lab, &[]).0.stdout,
            &["was PASS with score 1, is FAIL with score 0"],
        );
    }
    for flags in [
        &["--regrade"][..],
        &["--replay=tapes", "--update", "--full"],
    ] {
        Lab::new().grade(flags).0.exits(2).warns(&["--replay"]);
    }
}

#[test]
fn only_a_change_to_the_grading_is_not_stale() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    let write = |manifest: &str| lab.task("tea", manifest, "", "test $(cat answer) = $WANTED");
    write("verifier.env.WANTED = '42'")
        .attempt(WORK, &["--record=tapes"])
        .0
        .exits(0);
    write("# Mended\nmetadata.tags = ['a']\nverifier.env.WANTED = '43'");
    assert_has(&regrade(&lab, &[]).0.stdout, &["is FAIL with score 0"]);
    assert_has(
        &regrade(&lab, &["--workdir=/other"]).0.stdout,
        &["stale: --workdir"],
    );
    write("agent.timeout_sec = 5");
    assert_has(
        &regrade(&lab, &[]).0.stdout,
        &["stale: task.toml has changed in more than its grading"],
    );
    write("").write("cases/tea/instruction.md", "Make coffee.");
    assert_has(
        &regrade(&lab, &[]).0.stdout,
        &["stale: instruction.md has changed"],
    );
    write("");
    let lab = lab.with_task_image_of(json!({ "WorkingDir": "/app", "Env": ["A=b"] }));
    assert_has(
        &regrade(&lab, &["--update"]).0.stdout,
        &["stale: the image has changed"],
    );
}

#[test]
fn a_pass_that_needed_a_process_is_an_error_and_its_recording_stays() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    lab.task(
        "tea",
        "",
        "",
        "test -e /proc/$(cat pid)/cwd/pid -a \"$(cat /proc/$(cat pid)/comm)\" = sleep",
    );
    lab.attempt("sleep 60 >&- 2>&- & echo $! > pid", &["--record=tapes"])
        .0
        .exits(0);
    let (ran, report) = regrade(&lab, &["--update"]);
    assert_has(
        &ran.exits(1).stdout,
        &[
            "ERROR tea",
            "even its recorded tests",
            "a process that was left running",
        ],
    );
    assert_eq!(
        json!([report["cases"][0]["cause"], report["cases"][0]["score"]]),
        json!(["not_regradable", null])
    );
    lab.grade(&["--replay=tapes"]).0.exits(0);
}

#[test]
fn each_step_is_graded_on_its_own_snapshot() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    let tests = |first: &str| {
        lab.task(
            "tea",
            "[[steps]]\nname = 'one'\nmin_reward = 1\n[[steps]]\nname = 'two'",
            "echo -n x >> marks",
            "test $(cat marks) = xx",
        )
        .write(
            "cases/tea/steps/one/tests/test.sh",
            rewarding(&format!("test $(cat marks) = {first}")),
        )
        .write("cases/tea/steps/one/instruction.md", "One.")
        .write("cases/tea/steps/two/instruction.md", "Two.")
    };
    tests("x").solve(&["--record=tapes"]).0.exits(0);
    regrade(&lab, &[]).0.exits(0);
    assert!(
        lab.list("reports")
            .pop()
            .unwrap()
            .join("trials/tea/1/step-2/logs/verifier/reward.txt")
            .exists()
    );
    tests("y");
    assert_has(
        &regrade(&lab, &["--update"]).0.stdout,
        &["FAIL tea", "ended after step 1 of 2"],
    );
    assert_has(
        &lab.grade(&["--replay=tapes"]).0.stdout,
        &["ended after step 1 of 2"],
    );
    tests("x");
    regrade(&lab, &[]).0.exits(0);
    tests("y");
    lab.solve(&["--record=tapes"]).0.exits(1);
    tests("x");
    assert_has(
        &regrade(&lab, &[]).0.stdout,
        &["ERROR tea", "step 2 would now begin"],
    );
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn sidecars_and_volumes_start_on_what_they_held() {
    for lab in under_namespaces().map(with_services) {
        let hook =
            "verifier.collect = [{ service = 'shop', command = 'cat /count > /shelf/count' }]";
        let tests =
            "test $(cat /shelf/count /shelf/note)$(ask shop) = xxxnewplum, -a ! -e /shelf/jam";
        let shelf = "volumes: ['shelf:/shelf']";
        lab.task("tea", hook, "ask shop; ask shop; ask shop; echo new > /shelf/note; rm /shelf/jam", tests)
            .compose("tea", &format!("services: {{main: {{{shelf}}}, shop: {{<<: *tea, environment: [JAM=plum], {shelf}}}}}\nvolumes: {{shelf: }}"));
        lab.solve(&["--record=tapes"]).0.exits(0);
        regrade(&lab, &[]).0.exits(0);
    }
}

#[test]
fn a_cases_commands_run_again_on_its_workspace_in_any_tier() {
    let agent = Agent::react()
        .shell()
        .calling([sh("mkdir shut; echo 42 > real; ln -s $PWD/real answer; rm old; chmod 700 kept; : > shut/in; chmod 0 shut/in shut")]);
    for lab in under_each_tier() {
        let write = |expected: &str, more: &str| {
            let run = format!(
                "cmp answer $NEXUS_TESTS/expected && test ! -e old -a -x kept -a $(stat -c %a shut) = 0 {more} && chmod 700 shut && test -e shut/in"
            );
            lab.case(
                "one",
                &agent,
                &["Go"],
                json!({ "deterministic": [{ "kind": "command", "run": run }] }),
            )
            .write("cases/one/tests/expected", expected)
        };
        lab.write("cases/one/input/workspace/old", "")
            .write("cases/one/input/workspace/kept", "");
        write("41\n", "")
            .grade(&["--live", "--record=tapes"])
            .0
            .exits(1);
        write("42\n", "-a -s answer");
        assert_has(
            &regrade(&lab, &["--update"]).0.exits(0).stdout,
            &["was FAIL with score 0, is PASS"],
        );
        lab.grade(&["--replay=tapes"]).0.exits(0);
        assert!(!lab.path("cases/one/checks.json").exists());
        write("43\n", "");
        assert_has(
            &regrade(&lab, &["--isolation=auto"]).0.stdout,
            &["was PASS with score 1, is FAIL"],
        );
        lab.write("cases/one/input/workspace/kept", "new");
        assert_has(&regrade(&lab, &[]).0.stdout, &["stale"]);
    }
}
