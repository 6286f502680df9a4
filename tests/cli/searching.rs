//! `search_files`.

use std::os::unix::fs::symlink;

use crate::editing::{edit, editor, results_in_project, search};
use crate::files::write;
use crate::prelude::*;

#[test]
fn a_search_goes_as_ripgrep_does() {
    let lab = Lab::new();
    lab.write("project/.gitignore", "\u{feff}build/\r\n*.log\r\n")
        .write("project/.git/config", "jam")
        .write("project/.github/ci.yml", "jam")
        .write("project/build/out.c", "jam")
        .write("project/src/.gitignore", "!kept.log")
        .write(
            "project/src/a.c",
            "one\r\njam(2)\r\nthree\r\nfour\r\nfive\r\nJAM\r\n",
        )
        .write("project/src/kept.log", "jam")
        .write("project/src/deep/b.h", "jam\njam")
        .write("project/src/deep/lost.log", "jam")
        .write("project/wide.js", format!("{0}pear{0}", "x".repeat(9000)))
        .write("project/z.bin", "jam\0");
    let results = results_in_project(
        &lab,
        [
            json!({ "pattern": "jam", "files_only": true }),
            json!({ "pattern": "^jam$", "ignore_case": true, "glob": "*.{c,h}" }),
            json!({ "pattern": "(?i)jam", "path": "./src/a.c", "context": 1 }),
            json!({ "pattern": "jam(", "literal": true, "path": "src" }),
            json!({ "pattern": "jam", "path": "src/deep", "glob": "!*.h" }),
            json!({ "pattern": "jam", "glob": "build/*", "include_ignored": true }),
            json!({ "pattern": "pear" }),
            json!({ "pattern": "jam(" }),
            json!({ "pattern": "jam", "path": "absent" }),
        ]
        .map(search),
    );
    assert_eq!(
        results[..4],
        [
            ".github/ci.yml\nsrc/a.c\nsrc/deep/b.h\nsrc/kept.log\n",
            "src/a.c:6:JAM\nsrc/deep/b.h:1:jam\nsrc/deep/b.h:2:jam\n",
            "src/a.c-1-one\nsrc/a.c:2:jam(2)\nsrc/a.c-3-three\n--\nsrc/a.c-5-five\nsrc/a.c:6:JAM\n",
            "src/a.c:2:jam(2)\n",
        ]
    );
    assert_has(
        &results[4],
        &["No matches.", "passed over 1 that .gitignore names"],
    );
    assert_eq!(results[5], "build/out.c:1:jam\n");
    assert!(
        results[6].len() < 500 && results[6].contains("xpearx"),
        "{}",
        results[6]
    );
    assert_has(&results[7], &["ERROR: ", "unclosed group", "literal"]);
    assert_has(&results[8], &["ERROR: ", "no such file"]);
}

#[test]
fn a_search_takes_a_glob_from_either_folder_and_says_what_may_hide_a_match() {
    let lab = Lab::new();
    lab.write("project/sub/a.py", "jam")
        .write("project/sub/b.py", b"caf\xe9")
        .write("project/wide", b"\xff\xfej\0");
    let in_sub = |glob: &str| search(json!({ "pattern": "jam|café", "path": "sub", "glob": glob }));
    let results = results_in_project(
        &lab,
        [
            in_sub("sub/*.py"),
            in_sub("/a.py"),
            in_sub("!sub/a.py"),
            edit("wide", "j", "k"),
        ],
    );
    assert_eq!(results[..2], ["sub/a.py:1:jam\n"; 2]);
    assert_has(
        &results[2],
        &["Files searched: 1.", "1 of them may hide a match"],
    );
    assert_has(&results[3], &["ERROR: ", "it is UTF-16"]);
}

#[test]
fn a_search_sees_only_what_a_read_would() {
    for lab in under_each_tier() {
        let lab = lab.env("OPENAI_API_KEY", KEY);
        lab.write("secret/file", "classified")
            .write("project/env", format!("classified {KEY}"))
            .write("project/kept/old", "classified");
        symlink(lab.path("secret"), lab.path("project/link")).unwrap();
        let places = [
            ".".to_owned(),
            "link".to_owned(),
            lab.path("secret").display().to_string(),
        ];
        let searches = places.map(|path| search(json!({ "pattern": "classified", "path": path })));
        let agent = editor()
            .shell()
            .calling([sh("mkfifo pipe")].into_iter().chain(searches));
        let results = lab
            .run(
                &["--workspace=project", "--keep-sessions=project/kept"],
                &agent,
            )
            .results();
        assert_eq!(results[1], "env:1:classified [redacted]\n");
        assert!(
            results[2..]
                .iter()
                .all(|result| result.starts_with("ERROR: ")),
            "{results:?}"
        );
    }
}

#[test]
fn a_search_over_a_base_dir_obeys_the_rules_that_a_read_shows() {
    let lab = Lab::new();
    lab.write("base/.gitignore", "*.old")
        .write("base/src/a.old", "plum")
        .write("base/src/a.new", "plum");
    let find = |path| search(json!({ "pattern": "plum", "path": path, "files_only": true }));
    let agent = editor()
        .with("tool.file", json!({ "base_dir": "base" }))
        .calling([
            write("src/b.old", "plum"),
            find("."),
            write(".gitignore", "*.new"),
            find("."),
            find("src"),
        ]);
    let results = lab.replayed(&["--allow-read=base"], &agent).results();
    assert_eq!(results[1], "src/a.new\n");
    assert_eq!(results[3..], ["src/a.old\nsrc/b.old\n"; 2]);
}

#[test]
fn a_search_that_fills_its_result_says_so() {
    let lab = Lab::new();
    lab.write("project/a", "jam\n".repeat(100_000));
    let (_, journal) = lab.journaled(
        &["--workspace=project"],
        &editor().calling([search(json!({ "pattern": "jam" }))]),
    );
    let output = payloads(&journal, "tool.result")[0]["Output"]
        .as_str()
        .unwrap();
    assert!((30_000..=32_768).contains(&output.len()) && !output.contains("omitted"));
    assert_has(output, &["a:1:jam\n", "there may be more"]);
}

/// The shell passes over files by the strings that a pattern needs, and must never lose a match so.
#[test]
fn a_search_finds_each_file_that_its_pattern_matches() {
    let lines = [
        "fn plum_jam()",
        "FN Plum_JAM",
        "jam",
        "tea 42",
        "teapot",
        "ſencha \u{212A}elvin",
        "a.b",
        "ab",
        "abab",
        "Élan",
        "pear|plum",
    ];
    let patterns = [
        r"fn \w+_jam",
        r"(fn )?jam",
        r"^(tea)*pot|\d+",
        r"jam|",
        r"(?:ab){2}",
        r"a.?b",
        r"a.b",
        r"pear|plum",
        r"sencha",
        r"kelvin",
        r"élan",
        r"(?x) tea \s \d",
        r"(?-i:FN) (?i:plum)",
        r"[a-z]{3}\b[^a-z]",
        r"x{0}t[ae]{1,2}(pot|\s)",
    ];
    let lab = Lab::new();
    // Enough for several rounds, and several threads.
    for copy in 0..60 {
        for (number, line) in lines.iter().enumerate() {
            lab.write(&format!("project/{copy:02}/{number:02}"), line);
        }
    }
    let switches = [(false, false), (false, true), (true, false)];
    let queries = Vec::from_iter(patterns.iter().flat_map(|it| switches.map(|on| (it, on))));
    let calls = queries.iter().map(|(pattern, (literal, ignore_case))| {
        search(json!({ "pattern": pattern, "literal": literal, "ignore_case": ignore_case, "files_only": true }))
    });
    let (_, journal) = lab.journaled(&["--workspace=project"], &editor().calling(calls));
    let results = payloads(&journal, "tool.result");
    assert_eq!(results.len(), queries.len());
    for ((pattern, (is_literal, ignores_case)), result) in queries.into_iter().zip(results) {
        let escaped = is_literal.then(|| regex::escape(pattern));
        let regex = regex::RegexBuilder::new(escaped.as_deref().unwrap_or(pattern))
            .case_insensitive(ignores_case)
            .build()
            .unwrap();
        let matching = || (0..lines.len()).filter(|number| regex.is_match(lines[*number]));
        let paths =
            (0..60).flat_map(|copy| matching().map(move |it| format!("{copy:02}/{it:02}\n")));
        let expected = match String::from_iter(paths) {
            none if none.is_empty() => "No matches. Files searched: 660.\n".to_owned(),
            paths => paths,
        };
        assert_eq!(result["Output"], expected, "{regex:?}, {ignores_case}");
    }
}

#[test]
fn a_search_reads_utf_16_and_any_depth_with_few_descriptors() {
    let lab = Lab::new().limit(rustix::process::Resource::Nofile, 128);
    let deep = "d/".repeat(200) + "jar";
    lab.write(&format!("project/{deep}"), "jam")
        .write("project/wide", b"\xff\xfej\0a\0m\0");
    let agent = editor().calling([search(json!({ "pattern": "jam" }))]);
    let results = lab.run(&["--workspace=project"], &agent).results();
    assert_eq!(results, [format!("{deep}:1:jam\nwide:1:jam\n")]);
}

#[test]
fn a_search_passes_over_what_is_hidden_deep_in_a_grant() {
    for lab in under_each_tier() {
        lab.write("shelf/a/b/kept/old", "jam")
            .write("shelf/a/b/jar", "jam");
        let call = search(json!({ "pattern": "jam", "path": lab.path("shelf") }));
        let flags = ["--allow-read=shelf", "--keep-sessions=shelf/a/b/kept"];
        let found = format!("{}:1:jam\n", lab.path("shelf/a/b/jar").display());
        assert_eq!(
            lab.run(&flags, &editor().calling([call])).results(),
            [found]
        );
    }
}

/// The shell is root here, and could open them all.
#[cfg(target_os = "linux")]
#[test]
#[cfg_attr(lacks = "root", ignore)]
fn a_search_opens_only_what_the_agents_user_may() {
    use tar::EntryType::{Directory, Regular};

    use crate::image::{Image, Layer};

    let entries = [
        (Regular, "a-open", 0, 0, 0o644),
        (Regular, "b-roots", 0, 0, 0o600),
        (Regular, "c-own", 1000, 0, 0o600),
        (Regular, "d-own-but-shut", 1000, 0, 0o044),
        (Regular, "e-groups", 0, 100, 0o640),
        (Regular, "f-not-groups", 0, 100, 0o604),
        (Directory, "g-shut", 0, 0, 0o700),
        (Regular, "g-shut/open", 0, 0, 0o644),
        (Directory, "h-listed", 0, 0, 0o744),
        (Regular, "h-listed/open", 0, 0, 0o644),
    ];
    let add = |layer: Layer, (kind, name, uid, gid, mode)| {
        let label = |header: &mut tar::Header| {
            header.set_uid(uid);
            header.set_gid(gid);
            header.set_mode(mode);
        };
        let content = if kind == Regular { "jam" } else { "" };
        layer.entry(kind, &format!("app/{name}"), "", label, content.as_bytes())
    };
    let lab = Lab::new();
    Image::of([entries.into_iter().fold(Layer::default(), add)])
        .with(json!({ "User": "cook", "WorkingDir": "/app" }))
        .write(&lab, "image");
    let agent = editor().calling([search(json!({ "pattern": "jam", "files_only": true }))]);
    assert_eq!(
        lab.run(&["--image=image"], &agent).results(),
        ["a-open\nc-own\ne-groups\n[passed over 5 that are unreadable, or over 32 MiB]\n"]
    );
}
