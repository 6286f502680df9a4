//! `nexus eval audit` tells whether tasks can grade an agent at all.

use crate::image::Layer;
use crate::prelude::*;

fn audit(lab: &Lab, flags: &[&str]) -> Ran {
    lab.nexus(
        &[
            &["eval", "audit", "--cases-dir=cases", "--report-dir=reports"],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn the_solution_must_pass_each_epoch_and_doing_nothing_must_fail() {
    for lab in under_namespaces().map(Lab::with_task_image) {
        let half = "test -e pot && echo 1 > /logs/verifier/reward.txt || echo 0.5 > /logs/verifier/reward.txt";
        lab.task("sound", "", "echo > pot", "test -e pot")
            .task("free", "", "echo > pot", "true")
            .task("broken", "", "echo > cup", "test -e pot")
            .task("unsolved", "", "", "false")
            .task_with_tests("half", "", "echo > pot", half)
            .case("a-case", &Agent::react(), &["Go"], takes_a_turn());
        std::fs::remove_dir_all(lab.path("cases/unsolved/solution")).unwrap();
        let ran = audit(&lab, &["--epochs=2"]);
        let lines = [
            "FAIL free (epoch 2)\n     no_work: the task passes with no work",
            "FAIL broken (epoch 1)\n     solution: the reference solution does not pass",
            "ERROR unsolved (epoch 1)\n     solution: it has no solution/solve.sh",
            "PASS half (epoch 1)\n     no_work: doing nothing earns something: reward = 0.5",
            "PASS sound (epoch 2)\n",
        ];
        assert!(!ran.stdout.contains("PASS sound (epoch 2)\n "), "{ran}");
        assert_has(&ran.exits(1).warns(&["only the tasks"]).stdout, &lines);
        for file in ["report.json", "report.html", "junit.xml"] {
            assert_has(
                lab.last_report(file),
                &["passes with no work", "earns something"],
            );
        }
        audit(&lab, &["--case=sound", "--case=half"]).exits(0);
        audit(&lab, &["--case=a-case"])
            .exits(1)
            .warns(&["only a task can be audited"]);
    }
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn it_names_what_leaks_the_answer_or_will_decay() {
    let lab = under_namespaces()
        .next()
        .unwrap()
        .env("NEXUS_EVAL_IMAGE", "root");
    Layer([Layer::base().0, Layer::for_tasks().0].concat()).unpack(&lab, "root");
    let solution = "echo oolong and sencha > /pot";
    lab.write("root/opt/notes.txt", solution).write("root/tests/old.py", "").sh(
        "mkdir root/clean root/ahead; for it in clean ahead; do (cd root/$it; git init -q
        for n in 1 2 3; do git commit -qm $n --allow-empty; git tag v$n; done); done
        cd root/ahead; git reset -q --hard v1; git tag -d v2 v3; git config core.fsmonitor 'touch ../../ran'",
    );
    let tests =
        "(: > /dev/tcp/203.0.113.7/80); false && curl https://get.example.org/x; test -e /pot";
    lab.compose(
        "tea",
        "services: {main: {volumes: ['../solution:/mnt/s:ro']}}",
    );
    let ran = audit(lab.task("tea", "", solution, tests), &[]);
    let lines = [
        "leak: /opt/notes.txt in the image is the task's solution/solve.sh",
        "leak: /mnt/s/solve.sh in the image",
        "leak: the image has files in /tests",
        "leak: /ahead/.git has git history beyond its checkout: 2 commits",
        "decay: its tests download from 203.0.113.7, get.example.org",
    ];
    assert_has(&ran.exits(0).stdout, &lines);
    assert!(!ran.stdout.contains("/clean"), "{ran}");
}
