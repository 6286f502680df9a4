//! The file tools and the workspace.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::editing::{editor, search};
use crate::prelude::*;

fn on_path(tool: &str, path: &str) -> Value {
    call(tool, json!({ "path": path }))
}

pub fn write(path: &str, content: &str) -> Value {
    call("write_file", json!({ "path": path, "content": content }))
}

#[test]
fn the_tools_answer_in_go_nexus_formats() {
    let matching = |pattern: &str| call("list_files", json!({ "path": ".", "pattern": pattern }));
    let calls = [
        write("/a/b/tea.txt", "sen\u{1}cha"),
        write("a/.hidden", ""),
        on_path("read_file", "a/../a/b/tea.txt"),
        on_path("check_file_size", "a/b/tea.txt"),
        on_path("list_files", "a/b"),
        matching("**/*.txt"),
        matching("*/[^b]*"),
        matching("*.txt"),
    ];
    let expected = [
        r#"{"content":"sen\u0001cha","bytes_read":7,"offset":0,"total_size":7}"#,
        "7",
        "tea.txt\t7 bytes",
        "a/b/tea.txt",
        "a/.hidden",
        "",
    ];
    assert_eq!(
        run(&Agent::react().files().calling(calls)).results()[2..],
        expected
    );
}

#[test]
fn a_window_never_splits_a_character() {
    let window = |offset: u64, length: u64| {
        call(
            "read_file",
            json!({ "path": "t", "offset": offset, "length": length }),
        )
    };
    let results = run(&Agent::react().files().calling([
        write("t", "a茶b"),
        window(0, 3),
        window(1, 1),
        window(4, 1 << 40),
        window(9, 1),
    ]))
    .results();
    let contents: Vec<_> = results[1..]
        .iter()
        .map(|result| serde_json::from_str::<Value>(result).unwrap()["content"].take())
        .collect();
    assert_eq!(contents, ["a", "茶", "b", ""]);
}

#[test]
fn mistakes_are_errors_and_lose_nothing() {
    let calls = [
        write("kept", "text"),
        on_path("write_file", "kept"),
        on_path("read_file", "../kept"),
        on_path("read_file", "."),
        on_path("list_files", "absent"),
        call("read_file", json!({ "path": "kept", "offset": -1 })),
        call("list_files", json!({ "pattern": "../*" })),
        on_path("check_file_size", "kept"),
        write("folder/", "text"),
        on_path("read_file", "kept"),
    ];
    let results = run(&Agent::react()
        .with(
            "tool.file",
            json!({ "tools": { "check_file_size": false } }),
        )
        .calling(calls))
    .results();
    for (result, cause) in results[1..9].iter().zip([
        "content",
        "outside",
        "directory",
        "no such",
        "negative",
        "outside",
        "unknown tool",
        "names a folder",
    ]) {
        assert_has(result, &["ERROR: ", cause]);
    }
    assert_has(&results[9], &["\"text\""]);
}

#[test]
fn writes_lie_over_a_read_only_base_dir() {
    let lab = Lab::new();
    lab.write("base/old", "host").write("base/other", "host");
    let calls = [
        write("old", "session"),
        write("new", "x"),
        on_path("read_file", "old"),
        on_path("list_files", "."),
    ];
    let results = lab
        .run(
            &["--allow-read=base"],
            &Agent::react()
                .with("tool.file", json!({ "base_dir": "base" }))
                .calling(calls),
        )
        .results();
    assert_has(&results[2], &["session"]);
    assert_eq!(results[3], "new\t1 bytes\nold\t7 bytes\nother\t4 bytes");
    assert_eq!(
        (lab.read("base/old").as_str(), lab.list("base").len()),
        ("host", 2)
    );
}

#[test]
fn a_workspace_reads_the_same_before_and_after_it_is_copied() {
    let lab = Lab::new();
    lab.write("project/deep/file", "old")
        .write("secret", "classified");
    lab.make_pipe("project/deep/pipe");
    symlink("deep/file", lab.path("project/inner")).unwrap();
    symlink("../secret", lab.path("project/outer")).unwrap();
    symlink(lab.path("secret"), lab.path("project/absolute")).unwrap();
    let results = |calls: &[Value]| {
        let agent = Agent::react().files().calling(calls.to_vec());
        lab.run(&["--workspace=project"], &agent).results()
    };
    for path in [
        "deep/file",
        "inner",
        "outer",
        "absolute",
        "../secret",
        "deep",
        "deep/pipe",
        "absent",
    ] {
        let read = on_path("read_file", path);
        let read = results(&[read.clone(), write("other", ""), read]);
        assert_eq!(read[0], read[2]);
        assert_eq!(
            !read[0].starts_with("ERROR"),
            ["deep/file", "inner"].contains(&path),
            "{}",
            read[0]
        );
        assert!(!read[0].contains("classified"));
    }

    let list = on_path("list_files", "deep");
    let listed = results(&[list.clone(), write("other", ""), list]);
    assert_eq!([&listed[0], &listed[2]], ["file\t3 bytes"; 2]);

    let read = on_path("read_file", "inner");
    assert_has(
        &results(&[read.clone(), write("deep/file", "new"), read])[2],
        &["new"],
    );
    assert_eq!(lab.read("project/deep/file"), "old");
}

#[test]
fn a_read_shows_what_a_command_or_a_write_has_changed_since_the_last() {
    for lab in under_each_tier() {
        lab.write("project/note", "old");
        for change in [sh("printf new > note"), write("note", "new")] {
            let read = || on_path("read_file", "note");
            let agent = Agent::react().files().shell();
            let agent = agent.calling([read(), change, read()]);
            let results = lab.run(&["--workspace=project"], &agent).results();
            assert_has(&results[0], &["old"]);
            assert_has(&results[2], &["new"]);
        }
    }
}

#[test]
#[cfg_attr(lacks = "root", ignore)]
fn a_file_that_commands_may_not_read_is_not_read_in_place() {
    let lab = Lab::new();
    lab.write("project/locked", "classified")
        .write("project/shut/file", "classified");
    for path in ["project/locked", "project/shut"] {
        std::fs::set_permissions(lab.path(path), PermissionsExt::from_mode(0o000)).unwrap();
    }
    for look in [
        on_path("read_file", "locked"),
        on_path("read_file", "shut/file"),
        search(json!({ "pattern": "classified" })),
    ] {
        let agent = editor()
            .files()
            .shell()
            .calling([look.clone(), sh("true"), look]);
        let results = lab.run(&["--workspace=project"], &agent).results();
        assert_eq!(results[0], results[2]);
        assert!(!results[0].contains("classified"), "{results:?}");
    }
}

#[test]
fn a_link_to_the_workspaces_own_path_leads_into_the_copy() {
    let lab = Lab::new();
    lab.write("project/note", "old");
    symlink(lab.path("project/note"), lab.path("project/link")).unwrap();
    let calls = [write("note", "new"), on_path("read_file", "link")];
    let agent = Agent::react().files().calling(calls);
    let results = lab.run(&["--workspace=project"], &agent).results();
    assert_has(&results[1], &["new"]);
    assert_eq!(lab.read("project/note"), "old");
}

#[test]
fn a_workspace_is_a_faithful_private_copy() {
    let lab = Lab::new();
    lab.write("project/run.sh", "true")
        .write("project/deep/file", "old")
        .write("secret", "classified");
    std::fs::set_permissions(lab.path("project/run.sh"), PermissionsExt::from_mode(0o751)).unwrap();
    symlink("../secret", lab.path("project/link")).unwrap();
    lab.make_pipe("project/pipe");

    // The kept sessions lie inside the workspace, which must not be copied into itself.
    let agent = Agent::react()
        .files()
        .calling([write("deep/file", "new"), on_path("read_file", "link")]);
    let ran = lab.run(
        &["--workspace=project", "--keep-sessions=project/kept"],
        &agent,
    );
    assert_has(&ran.warns(&["skipped", "pipe"]).results()[1], &["ERROR: "]);
    let copy = lab.path(format!("project/kept/{}/files", ran.session_id()));
    assert_eq!(
        [
            lab.read(copy.join("deep/file")),
            lab.read("project/deep/file")
        ],
        ["new", "old"]
    );
    let [original, copied] =
        [lab.path("project/run.sh"), copy.join("run.sh")].map(|path| path.metadata().unwrap());
    assert_eq!(
        (copied.permissions(), copied.modified().unwrap()),
        (original.permissions(), original.modified().unwrap())
    );
    assert!(copy.join("link").is_symlink() && !copy.join("kept").exists());
}
