//! What a tool takes, and how much of its result a model sees.

use crate::prelude::*;

/// The text of each result in the last request.
fn seen(server: &Server) -> Vec<String> {
    let body = server.bodies().pop().unwrap();
    let results = body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["role"] == "tool");
    results
        .map(|it| it["content"].as_str().unwrap().to_owned())
        .collect()
}

/// The size of the text before it was cut, by its own account.
fn claimed_size(cut: &str) -> usize {
    let (head, rest) = cut.split_once("[… ").unwrap();
    let (count, tail) = rest.split_once(" bytes omitted …]\n").unwrap();
    head.len() + count.parse::<usize>().unwrap() + tail.len()
}

#[cfg(target_os = "linux")]
#[test]
fn a_noisy_command_shows_both_ends_of_both_streams_and_the_true_count() {
    let noisy = json!({ "command": "seq 200000; seq 200000 >&2; exit 3" });
    let server = Server::start([Reply::calls("shell", noisy), Reply::says("Done.")]);
    let lab = Lab::served_by(&server);
    lab.replayed(&[], &Agent::react().shell().live())
        .answers("Done.");
    let result = &seen(&server)[0];
    assert!(
        (32_000..=32_768).contains(&result.len()),
        "{}",
        result.len()
    );
    let streams = result.strip_suffix("\nError: command exited 3").unwrap();
    for stream in <[_; 2]>::from(streams.split_once("\nSTDERR:\n").unwrap()) {
        assert!(stream.starts_with("1\n2\n") && stream.ends_with("\n200000\n"));
        assert_eq!(claimed_size(stream), 1_288_895);
    }
    let journal = lab.list("tapes")[0].join("journal/events.jsonl");
    assert!(journal.metadata().unwrap().len() < 150_000);
}

#[test]
fn the_setting_bounds_listings_and_a_harnesss_errors() {
    let server = Server::start([
        Reply::calls("list_files", json!({ "path": "." })),
        Reply::calls("weigh", json!({})),
        Reply::says("Done."),
    ]);
    let lab = Lab::served_by(&server);
    for number in 100..400 {
        lab.write(&format!("project/jar-{number}"), "");
    }
    let mut agent = Agent::react().files().live();
    agent.0["core"]["max_result_bytes"] = 1024.into();
    let request = agent.request_with(json!({ "tools": [{ "name": "weigh" }] }));
    lab.session(&["--workspace=project"], &request).play(|line| match line["type"].as_str() {
        Some("tool_call") => json!({ "type": "tool_result", "id": line["id"], "content": "heavy\n".repeat(900), "is_error": true }),
        _ => end(),
    });
    let results = seen(&server);
    assert!(
        results
            .iter()
            .all(|result| (800..=1024).contains(&result.len()))
    );
    assert_has(&results[0], &["jar-100\t", "jar-399\t"]);
    assert_eq!(
        claimed_size(&results[0]),
        300 * "jar-100\t0 bytes\n".len() - 1
    );
    assert_eq!(claimed_size(&results[1]), "Error: ".len() + 5400);

    agent.0["core"]["max_result_bytes"] = 10.into();
    lab.run(&[], &agent)
        .fails("ENGINE_BOOT", &["core.max_result_bytes", "1024"]);
}

#[test]
fn an_argument_of_another_type_is_used_or_refused_and_gates_see_what_is_used() {
    let read = |offset: Value| call("read_file", json!({ "path": "n", "offset": offset }));
    let rule = json!({ "match": { "args.offset": 8 }, "default_choice": "reject" });
    let agent = Agent::react()
        .files()
        .with("gate.approval_policy", json!({ "rules": [rule] }))
        .calling([
            call(
                "write_file",
                json!({ "path": "n", "content": "0123456789" }),
            ),
            read(json!(" 6")),
            read(json!(null)),
            read(json!("six")),
            read(json!([6])),
            read(json!(" 8 ")),
            call("list_files", json!({ "path": 5 })),
        ]);
    let results = run(&agent).results();
    let expected = [
        r#""content":"6789""#,
        r#""offset":0"#,
        "`offset` argument must be a number",
        "must be a number",
        "vetoed",
        "`path` argument must be a string",
    ];
    results[1..]
        .iter()
        .zip(expected)
        .for_each(|(result, part)| assert_has(result, &[part]));
}

#[test]
fn braces_list_alternatives_and_a_file_that_is_not_utf8_says_so() {
    let lab = Lab::new();
    lab.write("project/src/a.rs", "茶")
        .write("project/b.toml", b"caf\xe9")
        .write("project/lib/c.rs", "")
        .write("project/d.md", "");
    let list = |pattern: &str| call("list_files", json!({ "pattern": pattern }));
    let agent = Agent::react().files().calling([
        list("**/*.{rs,toml}"),
        list("{src/*,*.md}"),
        call("read_file", json!({ "path": "b.toml" })),
        call("read_file", json!({ "path": "src/a.rs", "offset": 1 })),
    ]);
    let results = lab.replayed(&["--workspace=project"], &agent).results();
    assert_eq!(
        results[..2],
        ["b.toml\nlib/c.rs\nsrc/a.rs", "d.md\nsrc/a.rs"]
    );
    assert_has(&results[2], &[r#""warning":"the file is not UTF-8"#]);
    assert!(!results[3].contains("warning"));
}

#[test]
fn a_long_read_stays_json_and_counts_the_files_own_bytes() {
    let lab = Lab::new();
    lab.write("project/a", "\"jam\"\t\n".repeat(20_000));
    let agent = Agent::react()
        .files()
        .calling([call("read_file", json!({ "path": "a", "length": 1 << 20 }))]);
    let (_, journal) = lab.journaled(&["--workspace=project"], &agent);
    let output = payloads(&journal, "tool.result")[0]["Output"]
        .as_str()
        .unwrap();
    assert!((31_000..=32_768).contains(&output.len()));
    let window: Value = serde_json::from_str(output).unwrap();
    assert_eq!(claimed_size(window["content"].as_str().unwrap()), 140_000);
}

#[test]
fn an_unknown_argument_is_refused_where_passing_over_it_would_mislead() {
    let write = |content: &str, more: &str| {
        call(
            "write_file",
            json!({ "path": "a", "content": content, more: true }),
        )
    };
    let results = run(&Agent::react().files().calling([
        write("kept", "carefully"),
        write("more", "append"),
        call("read_file", json!({ "path": "a", "start_line": 5 })),
        call("list_files", json!({ "recursive": true })),
        call("read_file", json!({ "path": "a" })),
    ]))
    .results();
    let expected = [
        "Wrote",
        "no `append` argument",
        "no `start_line`",
        "no `recursive`",
        "kept",
    ];
    results
        .iter()
        .zip(expected)
        .for_each(|(result, part)| assert_has(result, &[part]));
}
