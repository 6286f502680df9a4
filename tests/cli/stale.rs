//! A replayed case fails once what it was recorded from has changed.

use crate::prelude::*;

const GRANTS: [&str; 2] = ["--allow-read=prompt.md", "--allow-read=skills"];
const SKILL: &str = "---\nname: brew\ndescription: Brews.\n---\nBoil it.";

fn recorded() -> Lab {
    let lab = Lab::new();
    let agent = Agent::new("agent.react", json!({ "system_prompt_file": "prompt.md" }))
        .with("skills", json!({ "scan_paths": ["skills"] }))
        .calling([]);
    lab.case("one", &agent, &["Go"], json!({}))
        .write("prompt.md", "Be brief.\n")
        .write("skills/brew/SKILL.md", SKILL)
        .write("skills/brew/scripts/boil.sh", "1")
        .write("cases/one/input/workspace/jam", "plum")
        .write("cases/one/tests/check.sh", "true");
    lab.grade(&[&GRANTS[..], &["--live", "--update"]].concat())
        .0
        .exits(0);
    lab
}

#[test]
fn each_change_is_named_with_its_cure() {
    for (file, content, said) in [
        ("prompt.md", Some("Be rude.\n"), "prompt.md has changed"),
        ("prompt.md", None, "prompt.md is gone"),
        (
            "skills/brew/SKILL.md",
            Some("Other."),
            "stale: skills/brew/SKILL.md has changed;",
        ),
        (
            "skills/brew/scripts/boil.sh",
            Some("2"),
            "skills/brew/scripts/boil.sh has changed",
        ),
        (
            "skills/more/pour/SKILL.md",
            Some(SKILL),
            "skills/more/pour/SKILL.md is new",
        ),
        (
            "cases/one/input/workspace/jam",
            Some("lime"),
            "input/workspace/jam has changed",
        ),
        ("cases/one/tests/check.sh", None, "tests/check.sh is gone"),
    ] {
        let lab = recorded();
        match content {
            Some(content) => drop(lab.write(file, content)),
            None => std::fs::remove_file(lab.path(file)).unwrap(),
        }
        assert_has(
            &lab.grade(&GRANTS).0.exits(1).stdout,
            &["FAIL one", said, "--case one --live --update"],
        );
    }
}

#[test]
fn a_linked_skill_counts_and_notes_that_the_run_may_write_do_not() {
    let lab = Lab::new();
    let note = call("memory_write", json!({ "key": "jam", "content": "Pear" }));
    let agent = Agent::react()
        .with("skills", json!({ "scan_paths": ["skills"] }))
        .with("memory.longterm", json!({ "path": "notes" }))
        .calling([note]);
    lab.case("one", &agent, &["Go"], json!({}))
        .write("notes/jam.md", "Plum")
        .write("skills/README.md", "")
        .write("store/brew/SKILL.md", SKILL);
    std::os::unix::fs::symlink("../store/brew", lab.path("skills/brew")).unwrap();
    let grants = [
        "--allow-read=skills",
        "--allow-read=store",
        "--allow-write=notes",
    ];
    lab.grade(&[&grants[..], &["--live", "--update"]].concat())
        .0
        .exits(0);
    lab.grade(&grants).0.exits(0);
    lab.write("store/brew/scripts/boil.sh", "1");
    assert_has(
        &lab.grade(&grants).0.exits(1).stdout,
        &["skills/brew/scripts/boil.sh is new"],
    );
}

#[test]
fn what_has_no_bearing_leaves_it_fresh() {
    let lab = recorded();
    lab.write("prompt.md", "\u{feff}Be brief.\r\n")
        .write("skills/README.md", "")
        .write("cases/one/tests/__pycache__/a.pyc", "")
        .write("cases/one/NOTES.md", "");
    let (ran, _) = lab.grade(&GRANTS);
    assert_eq!(
        ran.exits(0).stdout,
        "PASS one\n1 passed, 0 failed, 1 in all\n"
    );
}

#[test]
fn a_path_in_a_recording_is_read_only_with_a_grant_or_inside_the_suite() {
    let lab = recorded();
    assert_has(
        &lab.write("prompt.md", "Be rude.")
            .grade(&[])
            .0
            .exits(0)
            .stdout,
        &["cannot tell whether prompt.md", "--allow-read skills"],
    );

    let agent = Agent::new(
        "agent.react",
        json!({ "system_prompt_file": "cases/_shared/prompt.md" }),
    )
    .calling([]);
    lab.case("two", &agent, &["Go"], json!({}))
        .write("cases/_shared/prompt.md", "A");
    lab.grade(&["--case=two", "--live", "--update", "--allow-read=cases"])
        .0
        .exits(0);
    lab.write("cases/_shared/prompt.md", "B")
        .grade(&["--case=two"])
        .0
        .exits(1);
}

#[test]
fn the_operators_workspace_counts_but_not_the_suite_inside_it() {
    let lab = Lab::new();
    lab.case("one", &Agent::react().calling([]), &["Go"], json!({}))
        .write("jam", "plum");
    lab.grade(&["--live", "--update", "--workspace=."])
        .0
        .exits(0);
    lab.write("cases/_draft/note", "")
        .grade(&["--workspace=."])
        .0
        .exits(0);
    assert_has(
        &lab.write("jam", "lime").grade(&[]).0.exits(0).stdout,
        &["pass --workspace"],
    );
    assert_has(
        &lab.grade(&["--workspace=."]).0.exits(1).stdout,
        &["jam has changed"],
    );
}

#[test]
fn neither_resuming_nor_merging_mixes_two_prompts() {
    let lab = recorded();
    let grade = |flags: &[&str]| lab.grade(&[&GRANTS[..], flags].concat());
    let started = |flags: &[&str]| grade(flags).1["cases"][0]["started_at"].clone();
    let first = started(&["--live", "--resume"]);
    assert_eq!(started(&["--live", "--resume"]), first);
    grade(&["--resume"]).0.exits(0);
    lab.import("docs/examples/cases/json-answer", "cases/two")
        .write(
            "cases/two/input/config.yaml",
            lab.read("cases/one/input/config.yaml"),
        );
    grade(&["--live", "--shard=0/2", "--report-dir=shards"]);
    lab.write("prompt.md", "Be rude.");
    grade(&["--live", "--shard=1/2", "--report-dir=shards"]);
    lab.nexus(&["eval", "merge", "shards"])
        .exits(1)
        .warns(&["prompt.md changed"]);
    assert_ne!(started(&["--live", "--resume"]), first);
    assert_has(&grade(&["--resume"]).0.stdout, &["FAIL one", "stale"]);
}
