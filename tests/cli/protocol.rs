//! The wire format, the flags and the exit statuses.

use crate::prelude::*;

fn kettle() -> Agent {
    Agent::react().mocks([says("On.")])
}

fn send(stdin: impl Into<Vec<u8>>) -> Ran {
    let lab = Lab::new();
    lab.finish(lab.spawn(&["eval", "--inspect-mode"], stdin))
}

/// Changing this snapshot means a new schema number: see the protocol page.
#[test]
fn schema_1_is_pinned() {
    let server = Server::start([
        Reply::calls("write_file", json!({ "path": "a", "content": "b" })),
        Reply::says("Written."),
    ]);
    let lab = Lab::served_by(&server);
    lab.write("agent.yaml", Agent::react().files().live().0.to_string());
    let requests = [
        r#"{"schema":1,"config_path":"agent.yaml","config_inline":"","user_input":"Write.","max_turns":8,"metadata":{"case_id":"case-7"}}"#,
        r#"{"schema":1,"config_inline":"[]","user_input":"Write."}"#,
        r#"{"schema":3}"#,
    ];
    let varying = regex::Regex::new(r#"("session_id":)"[0-9a-f]{32}"|(_ms":)\d+"#).unwrap();
    let exchanges = requests.map(|request| {
        let ran = lab.finish(lab.spawn(&["eval", "--inspect-mode"], request));
        format!(
            "{request}\n{}exit {}\n",
            varying.replace_all(&ran.stdout, "$1$2#"),
            ran.status
        )
    });
    insta::assert_snapshot!(exchanges.join("\n"));
}

#[test]
fn what_cannot_be_parsed_exits_2_and_names_the_cause() {
    for (stdin, cause) in [
        ("", "empty"),
        ("{", "EOF"),
        ("[1]", "array"),
        ("7", "a JSON object"),
        ("{} {}", "trailing"),
        (r#"{"Schema":1}"#, "unknown field `Schema`"),
        (r#"{"schema":null,"schema":1}"#, "duplicate field `schema`"),
        (r#"{"max_turns":1.5}"#, "max_turns"),
        (r#"{"user_input":7}"#, "user_input"),
        (r#"{"metadata":[]}"#, "metadata"),
        (
            &format!(
                r#"{{"metadata":{{"a":{}{}}}}}"#,
                "[".repeat(200),
                "]".repeat(200)
            ),
            "128",
        ),
    ] {
        send(stdin).exits(2).fails("INVALID_REQUEST", &[cause]);
    }
    send(b"{\"user_input\":\"\xff\"}")
        .exits(2)
        .fails("INVALID_REQUEST", &["UTF-8"]);
    send(vec![b' '; 65 << 20])
        .exits(2)
        .fails("INVALID_REQUEST", &["64 MiB"]);
}

#[test]
fn a_broken_rule_exits_1_and_keeps_the_metadata() {
    for (field, value) in [
        ("schema", json!(3)),
        ("schema", json!(null)),
        ("config_path", json!("too.yaml")),
        ("config_inline", json!("")),
        ("user_input", json!("")),
        ("max_turns", json!(-1)),
    ] {
        let mut request = kettle().request();
        (request["metadata"], request[field]) = (json!({ "id": 7 }), value);
        assert_eq!(
            send(request.to_string())
                .exits(1)
                .fails("INVALID_REQUEST", &[field])
                .response()["metadata"]["id"],
            7
        );
    }
    send("null").exits(1).fails("INVALID_REQUEST", &["schema"]);
}

#[test]
fn metadata_keeps_its_order_and_spelling() {
    let request = kettle().request().to_string().replacen(
        '{',
        r#"{"metadata": {"z": 1.50, "a": [123456789012345678901234, "\u00e9"]},"#,
        1,
    );
    assert_has(
        &send(request).answers("On.").stdout,
        &[r#""metadata":{"z":1.50,"a":[123456789012345678901234,"\u00e9"]},"error""#],
    );
}

#[test]
fn a_request_saved_on_windows_is_read() {
    let text = format!("\u{feff}{:#}\r\n", kettle().request()).replace('\n', "\r\n");
    send(text.clone()).answers("On.");
    send(
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    )
    .answers("On.");
}

#[test]
fn bad_flags_and_variables_get_a_response() {
    for (flags, cause) in [
        (&["--timeout=0"][..], "positive"),
        (&["--timeout", "-1s"], "positive"),
        (&["--timeout=5"], "duration"),
        (&["--timeuot=5s"], "--timeout"),
        (&["run"], "run"),
        (&["--max-memory=64"], "512MiB"),
        (&["--allow-net=http://a"], "HOST:PORT"),
        (&["--workspace=absent"], "absent"),
        (&["--record=a", "--replay=b"], "--replay"),
    ] {
        Lab::new()
            .run(flags, &kettle())
            .exits(2)
            .fails("INVALID_REQUEST", &[cause]);
    }
    let lab = Lab::new().env("NEXUS_EVAL_INSPECT_TIMEOUT", "soon");
    lab.run(&[], &kettle())
        .exits(2)
        .fails("INVALID_REQUEST", &["NEXUS_EVAL_INSPECT_TIMEOUT"]);
    lab.run(&["--timeout=1m30s"], &kettle()).answers("On.");
}

#[test]
fn flags_may_be_spelt_as_go_spells_them() {
    let lab = Lab::new();
    let arguments = [
        "eval",
        "-inspect-mode=true",
        "-timeout",
        "1ns",
        "-timeout=30s",
        "--allow-all=false",
    ];
    lab.finish(lab.spawn(&arguments, kettle().request().to_string()))
        .answers("On.");
    lab.nexus(&["eval", "--inspect-mode=false"])
        .exits(2)
        .fails("INVALID_REQUEST", &[]);
}

#[test]
fn the_binary_describes_itself() {
    let lab = Lab::new();
    assert_eq!(
        lab.nexus(&["--version"]).exits(0).stdout,
        format!("nexus {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_has(
        &lab.nexus(&["eval"]).exits(0).stdout,
        &["Examples:", "batch", "--allow-read"],
    );
    assert_has(
        &lab.nexus(&["completions", "bash"]).exits(0).stdout,
        &["--inspect-mode"],
    );
    lab.nexus(&["eval", "frobnicate"]).exits(2);
}

#[test]
fn the_help_of_a_command_with_many_flags_groups_them_all() {
    for command in ["batch", "session", "check", "prepare", "run"] {
        let help = Lab::new().nexus(&["eval", command, "--help"]).stdout;
        let ungrouped = help.split("\n\n").find(|part| part.starts_with("Options:"));
        assert_eq!(
            ungrouped,
            Some("Options:\n  -h, --help  Print help"),
            "{command}"
        );
    }
}

#[test]
fn a_session_kept_in_place_is_private_and_named() {
    use std::os::unix::fs::PermissionsExt;

    let lab = Lab::new().env("NEXUS_EVAL_INSPECT_KEEP_SESSIONS", "1");
    let ran = Ran::of(lab.start(&[], &kettle().request()));
    let root = lab.list("../tmp")[0].canonicalize().unwrap();
    ran.answers("On.")
        .warns(&["nexus-inspect-", root.to_str().unwrap()]);
    assert_eq!(root.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(
        root.join(ran.session_id())
            .join("journal/header.json")
            .exists()
    );
}
