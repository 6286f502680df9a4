//! A replayed case fails once what it was recorded from has changed.

use crate::prelude::*;

const GRANTS: [&str; 2] = ["--allow-read=prompt.md", "--allow-read=skills"];
const SKILL: &str = "---\nname: brew\ndescription: Brews.\n---\nBoil it.";

fn recorded() -> Lab {
    let lab = Lab::new();
    let agent = Agent::new("agent.react", json!({ "system_prompt_file": "prompt.md" }))
        .with("skills", json!({ "scan_paths": ["skills"] }))
        .calling([]);
    lab.case("one", &agent, &["Go"], takes_a_turn())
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
            &["FAIL one", said, "--only-stale"],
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
    lab.case("one", &agent, &["Go"], takes_a_turn())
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
        .write("cases/one/input/workspace/.git/index", "")
        .write("cases/one/NOTES.md", "");
    let (ran, _) = lab.grade(&GRANTS);
    assert_has(&ran.exits(0).stdout, &["PASS one\n\n"]);
}

#[test]
fn a_file_under_the_current_folder_needs_no_grant_and_any_other_fails_without_one() {
    let lab = recorded();
    lab.grade(&[]).0.exits(0);
    let (ran, report) = lab
        .write("prompt.md", "Be rude.")
        .write("skills/private/SKILL.md", SKILL)
        .grade(&[]);
    assert_has(
        &ran.exits(1).stdout,
        &["prompt.md has changed", "skills has a new file"],
    );
    assert!(!ran.stdout.contains("private") && report["scores"]["mean"].is_null());

    let agent = Agent::new(
        "agent.react",
        json!({ "system_prompt_file": "../prompt.md" }),
    )
    .calling([]);
    lab.case("two", &agent, &["Go"], takes_a_turn())
        .write("../prompt.md", "A");
    let grade = |flags: &[&str]| lab.grade(&[&["--case=two"], flags].concat()).0;
    grade(&["--live", "--update", "--allow-read=../prompt.md"]).exits(0);
    assert_has(
        &grade(&[]).exits(1).stdout,
        &["cannot tell", "pass --allow-read ../prompt.md"],
    );
    grade(&["--allow-read=../prompt.md"]).exits(0);
}

#[test]
fn the_operators_workspace_counts_with_no_flag_but_not_the_suite_inside_it() {
    let lab = Lab::new();
    lab.case("one", &Agent::react().calling([]), &["Go"], takes_a_turn())
        .write("jam", "plum");
    lab.grade(&["--live", "--update", "--workspace=."])
        .0
        .exits(0);
    lab.write("cases/_draft/note", "").grade(&[]).0.exits(0);
    assert_has(
        &lab.write("jam", "lime").grade(&[]).0.exits(1).stdout,
        &["jam has changed"],
    );
}

#[test]
fn a_setting_that_the_run_had_no_use_for_counts_and_a_comment_does_not() {
    let lab = Lab::new();
    let agent = |max: u32| {
        Agent::react()
            .with("gate.endless_loop", json!({ "max_iterations": max }))
            .calling([])
    };
    lab.case("one", &agent(9), &["Go"], takes_a_turn())
        .grade(&["--live", "--update"])
        .0
        .exits(0);
    lab.edit("cases/one/input/config.yaml", |text| {
        format!("# Counts jars.\n{text}")
    });
    lab.grade(&[]).0.exits(0);
    let (ran, _) = lab
        .case("one", &agent(8), &["Go"], takes_a_turn())
        .grade(&[]);
    assert_has(&ran.exits(1).stdout, &["input/config.yaml has changed"]);
}

#[test]
fn a_price_may_be_added() {
    let lab = Lab::served_by(&Server::start([Reply::says("Done.")]));
    let agent = |settings: Value| Agent::react().on("openai", settings);
    lab.case("one", &agent(json!({})), &["Go"], takes_a_turn())
        .grade(&["--live", "--update"])
        .0
        .exits(0);
    let priced = agent(json!({ "pricing": { "model-a": { "input_per_million": 1 } } }));
    lab.case("one", &priced, &["Go"], takes_a_turn())
        .grade(&[])
        .0
        .exits(0);
}

#[test]
#[cfg_attr(lacks = "git", ignore)]
fn a_clean_clone_passes_with_no_flags_and_one_that_git_altered_says_how() {
    let lab = recorded();
    lab.write(".gitignore", "reports\n*.log\n")
        .write("project/build.log", "")
        .write("project/run.sh", "a\nb\n");
    lab.case("two", &Agent::react().calling([]), &["Go"], takes_a_turn())
        .sh("chmod +x project/run.sh");
    lab.write("project/kept.log", "")
        .sh("git init -q; git add -f project/kept.log; echo > project/a.swp; echo a.swp >> .git/info/exclude");
    lab.grade(&["--case=two", "--live", "--update", "--workspace=project"])
        .0
        .exits(0);
    lab.sh("git add .; git commit -qm first");
    let graded = |clone: &str| {
        lab.sh(&format!("rm -rf ../clone; {clone}"));
        let mut command = lab.command(&["eval", "run", "--cases-dir=cases"]);
        Ran::of(command.current_dir(lab.path("../clone")).spawn().unwrap())
    };
    graded("git clone -q . ../clone; echo > ../clone/project/thé.log").exits(0);
    assert_has(
        &graded("git clone -q . ../clone; git -C ../clone rm -q project/kept.log")
            .exits(1)
            .stdout,
        &["project/kept.log is gone"],
    );
    let altered = graded("git clone -q . ../clone; chmod -x ../clone/project/run.sh");
    assert_has(
        &altered.exits(1).stdout,
        &[
            "PASS one",
            "project/run.sh differs only in its executable bit",
        ],
    );
    let altered = graded("git clone -qc core.autocrlf=true . ../clone");
    assert_has(
        &altered.exits(1).stdout,
        &[
            "project/run.sh differs only in its line ends",
            ".gitattributes",
        ],
    );
}

#[cfg(target_os = "linux")]
#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_granted_mcp_server_counts_with_what_it_may_import() {
    for (grant, as_module) in [
        ("--allow-read=server", false),
        ("--allow-read=.", false),
        ("--allow-all", false),
        ("--allow-read=server", true),
    ] {
        let lab = Lab::new();
        let server = if as_module {
            json!({ "name": "jars", "command": "python3", "args": ["-m", "main"], "env": { "PYTHONPATH": lab.path("server") } })
        } else {
            json!({ "name": "jars", "command": "python3", "args": ["-u", lab.path("server/main.py")] })
        };
        let agent = Agent::react()
            .with("mcp.client", json!({ "servers": [server] }))
            .calling([]);
        lab.case("one", &agent, &["Go"], takes_a_turn())
            .write("server/main.py", include_str!("../support/mcp_server.py"))
            .write("server/lib/helper.py", "");
        lab.grade(&["--live", "--update", grant]).0.exits(0);
        lab.grade(&[]).0.exits(0);
        for edited in ["server/lib/helper.py", "server/main.py"] {
            assert_has(
                &lab.write(edited, "broken").grade(&[]).0.exits(1).stdout,
                &[&format!("{edited} has changed")],
            );
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_results_of_one_run_do_not_grade_another() {
    let lab = Lab::new();
    let check = json!({ "deterministic": [{ "kind": "command", "run": "true" }] });
    lab.case("one", &Agent::react().calling([]), &["Go"], check.clone())
        .grade(&["--live", "--update"])
        .0
        .exits(0);
    let earlier = lab.read("cases/one/checks.json");
    lab.case("one", &Agent::react().calling([]), &["Go on"], check);
    lab.grade(&["--live", "--update"]).0.exits(0);
    assert_has(
        &lab.write("cases/one/checks.json", earlier)
            .grade(&[])
            .0
            .exits(1)
            .stdout,
        &["checks.json is of another run"],
    );
}

#[test]
fn neither_resuming_nor_merging_mixes_two_workspaces_or_two_limits() {
    for (other, said) in [
        (
            "--workspace=b",
            "the workspace, then a and now b, has changed",
        ),
        ("--max-steps=3", "--max-steps was unset and is 3"),
    ] {
        let lab = Lab::new().env("NEXUS_EVAL_WORKSPACE", "a");
        for id in ["one", "two"] {
            lab.case(id, &Agent::react().calling([]), &["Go"], takes_a_turn());
        }
        lab.write("a/jam", "plum")
            .write("b/jam", "lime")
            .grade(&["--live", "--shard=0/2"]);
        lab.grade(&["--live", "--shard=1/2", other]);
        let runs = lab.list("reports");
        lab.nexus(&[
            "eval",
            "merge",
            runs[0].to_str().unwrap(),
            runs[1].to_str().unwrap(),
        ])
        .exits(1)
        .warns(&["not of one run", said]);
        lab.grade(&["--live", "--shard=0/2", "--resume", other])
            .0
            .warns(&[said, "starts afresh"]);
    }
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
