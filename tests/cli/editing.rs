//! `edit_file` and `read_lines`.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

pub fn editor() -> Agent {
    Agent::react().with("tool.edit", json!({}))
}

pub fn edit(path: &str, old_text: &str, new_text: &str) -> Value {
    call(
        "edit_file",
        json!({ "path": path, "old_text": old_text, "new_text": new_text }),
    )
}

pub fn search(arguments: Value) -> Value {
    call("search_files", arguments)
}

pub fn results_in_project(lab: &Lab, calls: impl IntoIterator<Item = Value>) -> Vec<String> {
    lab.replayed(&["--workspace=project"], &editor().calling(calls))
        .answers("Done.")
        .results()
}

#[test]
fn an_edit_keeps_endings_other_bytes_keys_and_the_mode() {
    for lab in under_each_tier() {
        let lab = lab.env("OPENAI_API_KEY", KEY);
        let content =
            |middle: &str| [b"\xef\xbb\xbf\xe9\r\n", middle.as_bytes(), KEY.as_bytes()].concat();
        lab.write("host/jam.sh", content("plum\r\nfig\r\nfig\n"));
        std::fs::set_permissions(lab.path("host/jam.sh"), PermissionsExt::from_mode(0o751))
            .unwrap();
        let all =
            json!({ "path": "jam.sh", "old_text": "fig", "new_text": "", "replace_all": "true" });
        let caution = ". The file is not UTF-8, and the new text is; check the result";
        let agent = editor()
            .shell()
            .with(
                "tool.file",
                json!({ "base_dir": "host", "allow_external_writes": true }),
            )
            .calling([
                edit("jam.sh", "plum\nfig", "pear\nlime\nfig"),
                call("edit_file", all),
            ]);
        assert_eq!(
            lab.replayed(&["--allow-write=host"], &agent).results(),
            [
                format!("Edited jam.sh: replaced 1 match (line 2){caution}"),
                format!("Edited jam.sh: replaced 2 matches (lines 4, 5){caution}")
            ]
        );
        assert_eq!(
            std::fs::read(lab.path("host/jam.sh")).unwrap(),
            content("pear\r\nlime\r\n\r\n\n")
        );
        assert_eq!(
            lab.path("host/jam.sh")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o751
        );
    }
}

#[test]
fn a_failed_edit_helps_the_next_try_and_changes_nothing() {
    let lab = Lab::new();
    lab.write(
        "project/a.py",
        "def count():\n\treturn jars\n\nx = 1\nx = 1\n",
    )
    .write("project/old.txt", b"caf\xe9");
    let results = results_in_project(
        &lab,
        [
            edit("a.py", "x = 1", "x = 2"),
            edit("a.py", "def count():\n    return jars", "pass"),
            edit("a.py", "2\t\treturn jars", "pass"),
            edit("a.py", "import marmalade", "pass"),
            edit("old.txt", "café", "tea"),
            edit("a.py", "", "pass"),
            edit("absent.py", "a", "b"),
            edit("../a.py", "a", "b"),
            call(
                "edit_file",
                json!({ "path": "a.py", "old_string": "def", "new_text": "" }),
            ),
            call("read_lines", json!({ "path": "a.py" })),
        ],
    );
    let advice: [&[&str]; 9] = [
        &["2 matches (lines 4, 5)", "replace_all"],
        &[
            "its white space differs: on line 2, the file has tab where old_text has 4 × space",
            "most similar lines are:\n1\tdef count():\n2\t\treturn jars\n",
        ],
        &["Leave out the line numbers"],
        &["No lines are much like it"],
        &["not UTF-8"],
        &["is empty"],
        &["no such file"],
        &["outside"],
        &["old_string", "old_text"],
    ];
    for (result, parts) in results.iter().zip(advice) {
        assert!(result.starts_with("ERROR: "), "{result}");
        assert_has(result, parts);
    }
    assert_eq!(
        results[9],
        "1\tdef count():\n2\t\treturn jars\n3\t\n4\tx = 1\n5\tx = 1\n"
    );
}

#[test]
fn a_miss_names_a_difference_that_cannot_be_seen() {
    let table = [
        (
            "the cafe\u{301} menu",
            "caf\u{e9} menu",
            "(NFD): on line 2, the file has `e` + U+0301 where old_text has U+00E9",
        ),
        (
            "\u{d55c}\u{ae00}",
            "\u{1112}\u{1161}\u{11ab}",
            "(NFD): on line 2, the file has U+D55C where old_text has U+1112 + U+1161 + U+11AB",
        ),
        (
            "a\nplum\u{200b}s",
            "a\nplums",
            "invisible character: on line 3, the file has U+200B where old_text has nothing",
        ),
        (
            "it\u{2019}s",
            "it's",
            "looks alike: on line 2, the file has U+2019 where old_text has `'`",
        ),
        (
            "p\u{435}ar",
            "pear",
            "looks alike: on line 2, the file has U+0435 where old_text has `e`",
        ),
        (
            "1\u{a0}kg",
            "1 kg",
            "white space differs: on line 2, the file has no-break space (U+00A0) where old_text has space",
        ),
        (
            "\tjam",
            "  jam",
            "white space differs: on line 2, the file has tab where old_text has 2 × space",
        ),
    ];
    let lab = Lab::new();
    let calls = table.iter().enumerate().map(|(index, (content, old, _))| {
        lab.write(&format!("project/{index}"), format!("0\n{content}\n"));
        call(
            "edit_file",
            json!({ "path": index.to_string(), "old_text": old, "new_text": "" }),
        )
    });
    let agent = Agent::react().with("tool.edit", json!({})).calling(calls);
    let results = lab.replayed(&["--workspace=project"], &agent).results();
    assert_eq!(results.len(), table.len());
    for (result, (_, _, named)) in results.iter().zip(table) {
        assert_has(result, &[named, "most similar lines are:\n2\t"]);
    }
}

#[test]
fn edits_and_searches_lie_over_a_read_only_base_dir() {
    let lab = Lab::new();
    lab.write("base/a", "plum").write("base/b", "plum");
    let agent = editor()
        .with("tool.file", json!({ "base_dir": "base" }))
        .calling([edit("a", "plum", "pear"), search(json!({ "pattern": "p" }))]);
    assert_eq!(
        lab.run(&["--allow-read=base"], &agent).results()[1],
        "a:1:pear\nb:1:plum\n"
    );
    assert_eq!(lab.read("base/a"), "plum");
}

#[test]
fn lines_come_in_pages_that_say_where_to_go_on() {
    let lab = Lab::new();
    let long: String = (1..=500)
        .map(|number| format!("jar {number}\r\n"))
        .collect();
    lab.write("project/long", long)
        .write("project/wide", "é".repeat(1500))
        .write("project/empty", "");
    lab.write("project/latin", b"caf\xe9\n")
        .write("project/binary", b"\0\x01")
        .write("project/utf16", b"\xff\xfea\0\n\0");
    let read = |path: &str| call("read_lines", json!({ "path": path }));
    let window = |start_line: &str, line_count: u64| {
        call(
            "read_lines",
            json!({ "path": "long", "start_line": start_line, "line_count": line_count }),
        )
    };
    let calls = [
        window("499", 9),
        window("2", 1),
        window("501", 1),
        read("empty"),
        read("latin"),
        read("utf16"),
        read("binary"),
        read("wide"),
    ];
    let results = results_in_project(&lab, calls);
    assert_eq!(results[0], "499\tjar 499\n500\tjar 500\n");
    assert_eq!(
        results[1],
        "2\tjar 2\n[the file has 500 lines; go on with start_line 3]\n"
    );
    assert_has(&results[2], &["ERROR: long has 500 lines"]);
    assert_eq!(results[3], "[the file is empty]");
    assert_has(&results[4], &["1\tcaf\u{fffd}\n", "not UTF-8"]);
    assert_has(&results[5], &["1\ta\n", "not UTF-8"]);
    assert_has(&results[6], &["ERROR: ", "binary"]);
    assert_has(&results[7], &["é[… 1000 more bytes on this line]"]);

    let mut agent = editor().calling([read("long")]);
    agent.0["core"]["max_result_bytes"] = 1024.into();
    let page = &lab.run(&["--workspace=project"], &agent).results()[0];
    let shown = page.lines().count() - 1;
    assert!(
        page.ends_with(&format!(
            "{shown}\tjar {shown}\n[the file has 500 lines; go on with start_line {}]\n",
            shown + 1
        )),
        "{page}"
    );
}

#[test]
fn each_tool_has_a_switch() {
    for (off, left) in [
        ("edit_file", "read_lines, search_files"),
        ("read_lines", "edit_file, search_files"),
        ("search_files", "edit_file, read_lines"),
    ] {
        let agent = Agent::react()
            .with("tool.edit", json!({ "tools": { off: false } }))
            .calling([call(off, json!({}))]);
        assert!(run(&agent).results()[0].ends_with(&format!("the tools are: {left}")));
    }
}
