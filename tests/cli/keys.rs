//! A key is never echoed, wherever it stands in a config.

use crate::prelude::*;

/// Only its place says that it is a key.
const INLINE: &str = "gsk_51c2e7d0aB93f04c6d2e8811";

#[test]
fn no_output_session_or_recording_holds_an_inline_key() {
    let agent = "nexus.io.test: {mock_responses: [{content: Done.}]}, active: [nexus.agent.react";
    let in_provider =
        |block: &str| format!("plugins: {{{agent}, nexus.llm.openai], nexus.llm.openai: {block}}}");
    let beside = |rest: &str| format!("plugins: {{{agent}]}}\n{rest}");
    for config in [
        in_provider("{api_key: KEY}"),
        in_provider("{api_key: [KEY]}"),
        in_provider("{api_key: {value: KEY}}"),
        in_provider("{apiKey: KEY}"),
        in_provider("{key: KEY}"),
        in_provider("{api_key KEY}"),
        in_provider("{api_key:KEY}"),
        in_provider("{api_key_env: KEY}"),
        in_provider("{api_kye: KEY}"),
        in_provider("api_key=KEY"),
        in_provider("{retry: {backoff: sk-KEY}}"),
        in_provider(r#"{service_account_json: '{"private_key": "KEY"}'}"#),
        in_provider("{api_key: KEY}, nexus.io.test: {}").replacen("nexus.io.test", "x", 1)
            + "\ncore: {models: {balanced: {model: KEY}}}",
        in_provider("{base_url: 'http://me:KEY@127.0.0.1:9'}"),
        in_provider("{base_url: 'http://127.0.0.1:9/v1?api-key=KEY'}"),
        in_provider("{api_key: KEY, api_key: KEY}"),
        in_provider("{api_key: !!int KEY}"),
        in_provider("{api_key: 'KEY"),
        in_provider("sk-KEY"),
        beside("core: {models: {main: [{model: m, api_key: KEY}]}}"),
        beside("api_key: KEY"),
        beside("# api_key: KEY"),
        beside("---\napi_key: KEY"),
    ] {
        let (lab, config) = (Lab::new(), config.replace("KEY", INLINE));
        lab.write("agent.yaml", &config);
        let request = json!({ "schema": 1, "config_inline": config, "user_input": "Hi" });
        let runs = [
            lab.inspect(
                &["--record=out/tapes", "--keep-sessions=out/kept"],
                &request,
            ),
            lab.inspect(&["--replay=out/tapes"], &request),
            lab.nexus(&["eval", "check", "agent.yaml"]),
        ];
        assert!(!lab.holds("out", INLINE), "{config}");
        assert_eq!(runs[0].stdout, runs[1].stdout, "{config}");
        for ran in runs {
            assert!(!ran.to_string().contains(INLINE), "{config}\n{ran}");
        }
    }
}

#[test]
fn a_check_does_not_list_a_key_as_a_models_name() {
    let agent = Agent::react()
        .with("llm.openai", json!({ "api_key": INLINE }))
        .models(json!({ "balanced": { "model": INLINE } }));
    let lab = Lab::served_by(&Server::start([]));
    lab.write("agent.yaml", agent.0.to_string());
    let ran = lab.nexus(&["eval", "check", "agent.yaml"]);
    assert_has(&ran.exits(0).stdout, &["[redacted] (nexus.llm.openai)"]);
}

#[test]
fn a_key_in_a_files_name_or_its_error_is_scrubbed_like_any_result() {
    let server = Server::start([Reply::calls("list_files", json!({})), Reply::says("Done.")]);
    let lab = Lab::served_by(&server);
    lab.write(&format!("project/{KEY}.txt"), "");
    let ran = lab.run(
        &["--workspace=project", "--record=tapes"],
        &Agent::react().files().live(),
    );
    assert_has(&ran.results()[0], &["[redacted].txt"]);
    assert!(!lab.holds("tapes", KEY) && !server.bodies()[1].to_string().contains(KEY));
}
