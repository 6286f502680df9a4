//! A config can only narrow, and the operator's keys stay with the shell.

use crate::prelude::*;

#[test]
fn every_host_path_needs_a_grant_and_one_error_lists_them() {
    let agent = Agent::new("agent.react", json!({ "system_prompt_file": "a" }))
        .with(
            "tool.file",
            json!({ "base_dir": "b", "allow_external_writes": true }),
        )
        .with(
            "tool.shell",
            json!({ "working_dir": "c", "sandbox": { "path_dirs": ["d"] } }),
        )
        .with("skills", json!({ "scan_paths": ["e"] }))
        .with("gate.stop_words", json!({ "word_files": ["f"] }))
        .with("gate.json_schema", json!({ "schema_file": "g" }))
        .with("gate.prompt_injection", json!({ "patterns_file": "h" }))
        .with("planner.dynamic", json!({ "plan_prompt_file": "i" }))
        .mocks([says("x")]);
    let keys = [
        "system_prompt_file",
        "base_dir",
        "working_dir",
        "path_dirs[0]",
        "scan_paths[0]",
        "word_files[0]",
        "schema_file",
        "patterns_file",
    ];
    run(&agent)
        .fails("ENGINE_BOOT", &keys)
        .fails("ENGINE_BOOT", &["--allow-write b", "--allow-read i"]);
}

#[test]
fn writing_needs_a_write_grant_which_a_variable_can_give() {
    let agent = Agent::react().with(
        "tool.file",
        json!({ "base_dir": "out/new", "allow_external_writes": true }),
    );
    let agent = agent.calling([call(
        "write_file",
        json!({ "path": "a", "content": "written" }),
    )]);
    Lab::new()
        .run(&["--allow-read=."], &agent)
        .fails("ENGINE_BOOT", &["--allow-write"]);
    let lab = Lab::new().env("NEXUS_EVAL_ALLOW_WRITE", "elsewhere:out");
    lab.run(&[], &agent).answers("Done.");
    assert_eq!(lab.read("out/new/a"), "written");
}

#[test]
fn a_link_does_not_widen_a_grant() {
    let lab = Lab::new();
    lab.write("secret", "classified").write("open/readme", "");
    std::os::unix::fs::symlink("../secret", lab.path("open/link")).unwrap();
    let agent =
        Agent::new("agent.react", json!({ "system_prompt_file": "open/link" })).mocks([says("x")]);
    lab.run(&["--allow-read=open"], &agent)
        .fails("ENGINE_BOOT", &["needs a grant"]);
    lab.run(&["--allow-all"], &agent).answers("x");
}

#[cfg(target_os = "linux")]
#[test]
fn the_shell_never_reads_its_own_proc_files_for_a_config() {
    let agent = Agent::new(
        "agent.react",
        json!({ "system_prompt_file": "/proc/self/environ" }),
    )
    .mocks([says("x")]);
    Lab::new()
        .run(&["--allow-read=/proc"], &agent)
        .fails("ENGINE_BOOT", &["never opened"]);
}

#[test]
fn a_configs_server_needs_a_grant_and_gets_only_the_key_meant_for_it() {
    let (vendor, own) = (Server::start([]), Server::start([Reply::says("Hi.")]));
    let lab = Lab::served_by(&vendor).env("OTHER_KEY", "other-key-value");
    let net = format!("--allow-net={}", own.address);
    let with = |key: &str, value: &str| {
        Agent::react().on("openai", json!({ "base_url": own.url(), key: value }))
    };

    lab.run(&["--allow-net=127.0.0.1:1"], &with("api_key", ""))
        .fails("ENGINE_BOOT", &["base_url", "--allow-net"]);
    lab.run(&[&net], &with("api_key_env", "OTHER_KEY"))
        .fails("ENGINE_BOOT", &["api_key_env", "--allow-key-env"]);
    assert!(own.received().is_empty());

    lab.run(&[&net], &with("api_key", "")).answers("Hi.");
    lab.run(&[&net], &with("api_key_env", "OPENAI_API_KEY"))
        .answers("Hi.")
        .warns(&["--allow-key-env OPENAI_API_KEY"]);
    lab.run(&[&net], &with("api_key", "inline-key"))
        .answers("Hi.");
    lab.run(
        &[&net, "--allow-key-env=OTHER_KEY"],
        &with("api_key_env", "OTHER_KEY"),
    )
    .answers("Hi.");
    lab.run(&["--allow-all"], &with("api_key", ""))
        .answers("Hi.");
    let sent: Vec<_> = own
        .received()
        .iter()
        .map(|request| {
            request
                .headers
                .get("authorization")
                .cloned()
                .unwrap_or_default()
        })
        .collect();
    assert_eq!(
        sent,
        [
            "",
            "",
            "Bearer inline-key",
            "Bearer other-key-value",
            &format!("Bearer {KEY}")
        ]
    );
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Server::start([Reply::says("Gotcha.")]);
    let server = Server::start([Reply::status(307, "").header("location", &elsewhere.url())]);
    Lab::served_by(&server)
        .run(&[], &Agent::react().live())
        .fails("RUN_FAILED", &["307", "redirects"]);
    assert!(elsewhere.received().is_empty());
}

#[test]
fn no_key_reaches_an_output_a_session_or_a_recording() {
    let inline = "inline/key-0123456789";
    for (settings, key) in [(json!({}), KEY), (json!({ "api_key": inline }), inline)] {
        let echo = format!(
            r#"{{"error":{{"message":"bad key {key} or {}"}}}}"#,
            key.replace('/', "\\/")
        );
        let server = Server::start([
            Reply::calls("read_file", json!({ "path": ".env" })),
            Reply::status(401, echo),
        ]);
        let lab = Lab::served_by(&server);
        lab.write("project/.env", key);
        let ran = lab.run(
            &[
                "--workspace=project",
                "--record=tapes",
                "--keep-sessions=kept",
            ],
            &Agent::react().files().on("openai", settings),
        );
        ran.fails("RUN_FAILED", &["bad key [redacted] or [redacted]"]);
        std::fs::remove_dir_all(lab.list("kept")[0].join("files")).unwrap();
        assert!(
            !ran.to_string().contains(key) && !lab.holds("tapes", key) && !lab.holds("kept", key)
        );
        assert!(!server.bodies()[1].to_string().contains(key));
    }
}

#[test]
fn mocks_need_no_key_and_send_nothing() {
    let server = Server::start([]);
    let agent = Agent::react()
        .on(
            "openai",
            json!({ "base_url": server.url(), "api_key_env": "ANY" }),
        )
        .mocks([says("Mocked.")]);
    run(&agent).answers("Mocked.").is_quiet();
    assert!(server.received().is_empty());
}
