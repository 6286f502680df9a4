//! Which cases and tasks a command takes, and how long they get.

use crate::prelude::*;

fn ids(lab: &Lab, flags: &[&str]) -> String {
    let (ran, scores) = lab.solve(flags);
    let ids = scores
        .as_object()
        .unwrap_or_else(|| panic!("{ran}"))
        .keys()
        .cloned();
    Vec::from_iter(ids).join(" ")
}

#[test]
fn tasks_lie_in_nested_folders_and_are_chosen_by_pattern() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    for id in [
        "a[1]",
        "git-a",
        "set/git-b",
        "set/deep/tea",
        "_old/tea",
        "git-a/inner",
    ] {
        lab.task(id, "", "", "true");
    }
    lab.write("cases/set/docs/README.md", "")
        .sh("ln -s .. cases/set/loop");
    for (flags, expected) in [
        (&["--record=tapes"][..], "a[1] git-a set/deep/tea set/git-b"),
        (&["--case=git-*"], "git-a set/git-b"),
        (
            &["--case=set/", "--case=a[1]"],
            "a[1] set/deep/tea set/git-b",
        ),
        (&["--case=tea"], "set/deep/tea"),
        (&["--exclude=set/deep", "--exclude=a*"], "git-a set/git-b"),
        (&["--limit=3", "--shard=0/2"], "a[1] set/deep/tea"),
    ] {
        assert_eq!(ids(&lab, flags), expected);
    }
    lab.grade(&["--replay=tapes"]).0.exits(0);
    assert_has(
        lab.nexus(&["eval", "view", "tapes"]).stdout,
        &["set/deep/tea"],
    );
    lab.nexus(&["eval", "view", "tapes", "--case=set/git-b"])
        .exits(0);

    lab.solve(&["--case=jam*"])
        .0
        .exits(1)
        .warns(&["no case at cases/jam*"]);
    lab.solve(&["--exclude=*"])
        .0
        .exits(1)
        .warns(&["leaves no case"]);
    lab.solve(&["--exclude=jam"])
        .0
        .exits(0)
        .warns(&["matches no case"]);
    lab.solve(&["--case=../cases"]).0.exits(2);
    lab.solve(&["--case=tea", "--case=git-a"]).0.exits(0);
    lab.solve(&["--case=git-a", "--case=tea", "--resume"])
        .0
        .warns(&["resuming"]);
    lab.task("1/2/3/4/5/6/7/8/9", "", "", "true");
    assert_has(
        &lab.solve(&["--case=9"]).0.exits(1).stdout,
        &["over 8 folders deep"],
    );
    lab.solve(&["--limit=1"]);
    assert!(
        !lab.solve(&["--limit=2", "--resume"])
            .0
            .stderr
            .contains("resuming")
    );
}

#[test]
fn a_multiplier_stretches_each_limit_up_to_the_operators_and_is_part_of_the_provenance() {
    let lab = under_namespaces().next().unwrap().with_task_image();
    let manifest = "agent.timeout_sec = 0.2\nverifier.timeout_sec = 0.2";
    lab.task(
        "tea",
        manifest,
        "sleep 0.5; touch done",
        "sleep 0.5; test -e done",
    );
    assert_has(&lab.solve(&[]).0.exits(1).stdout, &["within 200ms"]);
    lab.solve(&["--timeout-multiplier=100", "--record=tapes"])
        .0
        .exits(0);
    assert!(lab.holds("tapes", "\"--timeout-multiplier\": \"100\""));
    lab.task("jam", "", "", "true");
    lab.solve(&["--case=jam", "--record=tapes"]).0.exits(0);
    lab.grade(&["--replay=tapes"])
        .0
        .warns(&["not recorded alike"]);
    let capped = lab
        .solve(&["--timeout-multiplier=100", "--timeout=300ms"])
        .0;
    assert_has(&capped.stdout, &["within 300ms"]);
    lab.solve(&["--timeout-multiplier=0"]).0.exits(2);
}
