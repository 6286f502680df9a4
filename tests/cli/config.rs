//! Reading configs, and `nexus eval check`.

use crate::prelude::*;

const KETTLE: &str = "plugins:\n  active: [nexus.agent.react]\n  nexus.io.test:\n    mock_responses:\n      - content: |\n          On\n          now\n";

fn load(config: impl AsRef<[u8]>) -> Ran {
    Lab::new().write("agent.yaml", config).inspect(
        &[],
        &json!({ "schema": 1, "config_path": "~/agent.yaml", "user_input": "Hi" }),
    )
}

#[test]
fn a_file_as_users_save_it_gives_the_same_result() {
    let windows = format!("\u{feff}{}", KETTLE.replace('\n', "\r\n"));
    for bytes in [
        KETTLE.into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        load(bytes).answers("On\nnow\n").is_quiet();
    }
    Lab::new()
        .inspect(
            &[],
            &json!({ "schema": 1, "config_inline": windows, "user_input": "Hi" }),
        )
        .answers("On\nnow\n");
}

#[test]
fn what_is_not_a_mapping_does_not_load() {
    load("a: 1\nb: [\n").fails("CONFIG_LOAD", &["config load: ", "line 3", "column"]);
    load("- a").fails("CONFIG_LOAD", &["mapping"]);
    load(b"a: caf\xe9").fails("CONFIG_LOAD", &["UTF-8"]);
    load("#".repeat(9 << 20)).fails("CONFIG_LOAD", &["8 MiB"]);
    load(format!("a: {}", "[".repeat(100_000))).fails("CONFIG_LOAD", &["128"]);
    let request = json!({ "schema": 1, "config_path": "absent.yaml", "user_input": "Hi" });
    Lab::new()
        .inspect(&[], &request)
        .fails("CONFIG_LOAD", &["absent.yaml"]);
}

#[test]
fn a_wrong_setting_is_located_and_a_fix_is_offered() {
    let mocked = || Agent::react().mocks([says("x")]);
    for (id, settings, parts) in [
        (
            "agent.react",
            json!({ "sytem_prompt": "" }),
            &["plugins.nexus.agent.react.sytem_prompt", "`system_prompt`?"][..],
        ),
        (
            "agent.react",
            json!({ "max_concurrent": 0 }),
            &["max_concurrent: must be 1 or more"],
        ),
        (
            "agent.react",
            json!({ "planning": true }),
            &["needs a planner"],
        ),
        (
            "tool.shell",
            json!({ "timeout": "5" }),
            &["timeout", "not a duration"],
        ),
        (
            "tool.shell",
            json!({ "timeout": 5 }),
            &["tool.shell.timeout", "such as 30s"],
        ),
        (
            "tool.shell",
            json!({ "sandbox": { "allowed_commands": [1] } }),
            &["sandbox.allowed_commands[0]: expected a string"],
        ),
        ("tool.shel", json!({}), &["`nexus.tool.shell`?"]),
        ("tool.web", json!({}), &["nexus.tool.web is not supported"]),
        ("agent.planexec", json!({}), &["both main agents"]),
        (
            "llm.anthropic",
            json!({ "idle_timeout": "0s" }),
            &["idle_timeout: must be more than 0"],
        ),
        (
            "llm.anthropic",
            json!({ "files": { "enabled": true } }),
            &["files.enabled", "not supported"],
        ),
        (
            "llm.openai",
            json!({ "auth_mode": "azure_aad", "azure": { "use_msi": true } }),
            &["azure.use_msi", "AZURE_OPENAI_AD_TOKEN"],
        ),
        (
            "llm.gemini",
            json!({ "code_execution": true }),
            &["code_execution"],
        ),
    ] {
        run(&mocked().with(id, settings))
            .fails("ENGINE_BOOT", &[&["engine boot: "], parts].concat());
    }
}

#[test]
fn a_missing_piece_fails_at_once() {
    load("").fails("ENGINE_BOOT", &["no agent"]);
    run(&Agent::react()).fails("ENGINE_BOOT", &["no provider"]);
    let server = Server::start([]);
    Lab::served_by(&server)
        .env("OPENAI_API_KEY", "")
        .run(&[], &Agent::react().live())
        .fails("ENGINE_BOOT", &["OPENAI_API_KEY"]);
    let absent = json!({ "balanced": { "provider": "nexus.llm.gemini", "model": "m" } });
    Lab::served_by(&server)
        .run(&[], &Agent::react().live().models(absent))
        .fails("ENGINE_BOOT", &["needs nexus.llm.gemini"]);
}

#[test]
fn a_role_must_be_sound_only_if_it_is_used() {
    let lab = Lab::served_by(&Server::start([Reply::says("Hi.")]));
    let with = |models| lab.run(&[], &Agent::react().live().models(models));
    with(json!({ "default": "mian", "main": { "model": "m" } }))
        .fails("ENGINE_BOOT", &["no role `mian`", "`main`?"]);
    with(json!({ "main": { "model": "m" } })).fails("ENGINE_BOOT", &["core.models.default"]);
    with(json!({ "balanced": { "model": 4 } }))
        .fails("ENGINE_BOOT", &["core.models.balanced.model"]);
    with(json!({ "balanced": { "provider": "openai" } }))
        .fails("ENGINE_BOOT", &["such as nexus.llm.openai"]);
    with(json!({ "balanced": [{ "model": "m" }, { "model": "n" }], "spare": { "model": 4 } }))
        .answers("Hi.")
        .warns(&["core.models.spare.model", "nexus.provider.fallback"]);
}

#[test]
fn what_go_nexus_ignores_is_named() {
    let mut agent = Agent::react().with("tool.file", json!(true)).calling([]);
    agent.0["plugins"]["nexus.gate.stop_words"] = json!({ "words": ["done"] });
    agent = agent.with(
        "llm.anthropic",
        json!({ "thinking": { "enabled": true, "budget_tokens": 512 } }),
    );
    run(&agent.with("llm.gemini", json!({ "thinking": { "budget_tokens": -1 } })))
        .answers("Done.")
        .warns(&[
            "tool.file: ignored",
            "stop_words: has no effect",
            "less than 1024",
        ]);
}

#[test]
fn what_cannot_change_the_result_is_only_a_warning() {
    let mut agent = Agent::react()
        .with("observe.otel", json!({}))
        .with("io.tui", json!({}))
        .with("tool.catalog", json!({}));
    agent = agent
        .with("control.cancel", json!({}))
        .with("memory.tool_def_pruner", json!({ "enabled": true }))
        .with("memory.topic_pruner", json!({}))
        .with("discovery.progressive", json!({}))
        .with("router.classifier", json!({ "classifier_role": "quick" }))
        .with("control.hitl_synthesizer", json!({}))
        .mocks([says("x")]);
    (
        agent.0["core"]["log_levl"],
        agent.0["journal"]["exclude_events"],
    ) = (json!("info"), json!(["tool.invoke"]));
    let ran = run(&agent);
    ran.answers("x").warns(&[
        "dropped nexus.observe.otel",
        "core.log_levl",
        "journal.exclude_events",
    ]);
    assert_eq!(
        [
            ran.stderr.lines().count(),
            ran.stderr.matches("dropped").count()
        ],
        [8, 6]
    );
}

#[test]
fn every_go_nexus_key_of_a_supported_plugin_is_accepted() {
    let lab = Lab::new();
    lab.import("tests/fixtures/every-key.yaml", "agent.yaml");
    lab.nexus(&["eval", "check", "agent.yaml"]).exits(0);
    for other in ["planexec", "orchestrator"] {
        lab.import("tests/fixtures/every-key.yaml", "agent.yaml")
            .edit("agent.yaml", |text| {
                text.replace("- nexus.agent.react", &format!("- nexus.agent.{other}"))
                    .replace("- nexus.planner.static", "- nexus.planner.dynamic")
            });
        assert_has(
            &lab.nexus(&["eval", "check", "agent.yaml"]).exits(0).stdout,
            &[other, "planner.dynamic"],
        );
    }
}

#[test]
fn check_lists_tools_and_grants_and_does_nothing() {
    let server = Server::start([]);
    let agent = (Agent::new(
        "agent.react",
        json!({ "system_prompt_file": "my prompt's.md" }),
    )
    .shell())
    .with(
        "tool.file",
        json!({ "base_dir": "out", "allow_external_writes": true }),
    )
    .with("gate.tool_filter", json!({ "exclude": ["list_files"] }))
    .on(
        "openai",
        json!({ "base_url": server.url(), "api_key_env": "MY_KEY" }),
    );
    let lab = Lab::served_by(&server);
    lab.write("agent.yaml", agent.0.to_string());
    let ran = lab.nexus(&["eval", "check", "agent.yaml"]);
    let net = format!("--allow-net {}", server.address);
    assert_has(
        &ran.exits(0).stdout,
        &[
            "  shell\n",
            "model-a",
            r"--allow-read 'my prompt'\''s.md'",
            "--allow-write out",
            &net,
            "--allow-key-env MY_KEY",
        ],
    );
    assert!(!ran.stdout.contains("list_files"));

    lab.write("my prompt's.md", "Be brief.");
    assert_has(
        &lab.nexus(&["eval", "check", "agent.yaml", "--allow-all"])
            .exits(0)
            .stdout,
        &["Grants needed: none"],
    );
    assert!(!lab.path("out").exists() && server.received().is_empty());
    lab.write("agent.yaml", "plugins: {active: [nexus.agent.raect]}")
        .nexus(&["eval", "check", "agent.yaml"])
        .exits(1)
        .warns(&["nexus.agent.react"]);
}

#[test]
fn a_config_cannot_start_a_line_of_its_own_or_command_a_ci_runner() {
    let text = "x\n::error::x\r::error::x ##[error]x";
    for agent in [
        Agent::react().calling([]).with(text, json!({})),
        Agent::new("agent.react", json!({ text: 1 })).calling([]),
        Agent::new("agent.react", json!({ "system_prompt_file": text })).calling([]),
        Agent::react()
            .calling([])
            .with("agent.subagent", json!({ "tool_name": text })),
        Agent::react()
            .calling([])
            .models(json!({ text: { "max_tokens": text } })),
    ] {
        let lab = Lab::new();
        lab.write("agent.yaml", agent.0.to_string());
        let ran = lab.nexus(&["eval", "check", "agent.yaml"]);
        let printed = ran.stdout + &ran.stderr;
        assert!(
            printed.contains("::error::") && !printed.contains("##["),
            "{printed}"
        );
        let mut lines = printed.split(['\n', '\r']);
        assert!(
            !lines.any(|line| line.trim_start().starts_with("::")),
            "{printed}"
        );
    }
}

#[test]
fn an_instance_of_the_test_transport_keeps_its_answers() {
    let script = json!({
        "mock_responses": [call("ask_user", json!({ "prompt": "?" })), says("Done.")],
        "hitl_responses": ["Tea"],
    });
    let agent = Agent::react()
        .with("control.hitl", json!({}))
        .with("io.test/x", script);
    assert_eq!(
        run(&agent).answers("Done.").results(),
        [r#"{"free_text":"Tea"}"#]
    );
}
