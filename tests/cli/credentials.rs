//! Which cloud credentials a config may use, and where it may send them.

use crate::cloud::*;
use crate::prelude::*;

#[test]
fn a_config_cannot_steer_the_operators_credentials() {
    for (wire, mut settings, variable) in [
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_key" }),
            "AZURE_OPENAI_API_KEY",
        ),
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_aad" }),
            "AZURE_OPENAI_AD_TOKEN",
        ),
        (
            Wire::Messages,
            json!({ "auth_mode": "bedrock" }),
            "AWS_BEARER_TOKEN_BEDROCK",
        ),
        (
            Wire::Messages,
            json!({ "auth_mode": "vertex" }),
            "GOOGLE_OAUTH_ACCESS_TOKEN",
        ),
        (
            Wire::Gemini,
            json!({ "auth": "vertex" }),
            "GOOGLE_OAUTH_ACCESS_TOKEN",
        ),
    ] {
        let (operators, configs) = (Server::start([]), Server::start([wire.done()]));
        match wire {
            Wire::Chat => settings["azure"] = json!({ "endpoint": configs.url() }),
            _ => settings["base_url"] = configs.url().into(),
        }
        let (lab, agent) = (
            clouds_at(&operators).env(variable, TOKEN),
            wire.agent(settings),
        );
        lab.run(&[], &agent).fails(
            "ENGINE_BOOT",
            &[&format!("--allow-net {}", configs.address)],
        );
        let (net, key) = (
            "--allow-net=127.0.0.1",
            format!("--allow-key-env={variable}"),
        );
        lab.run(&[net], &agent)
            .answers("Done.")
            .warns(&[&format!("--allow-key-env {variable}")]);
        lab.run(&[net, &key], &agent).answers("Done.");
        let carries_it = |request: Received| request.headers.values().any(|it| it.contains(TOKEN));
        assert_eq!(
            Vec::from_iter(configs.received().into_iter().map(carries_it)),
            [false, true]
        );
    }
}

#[test]
fn no_setting_can_leave_its_place_in_a_url_or_name_any_variable() {
    let bedrock = |block: Value| {
        (
            Wire::Messages,
            json!({ "auth_mode": "bedrock", "bedrock": block }),
        )
    };
    let vertex = |block: Value| (Wire::Gemini, json!({ "auth": "vertex", "vertex": block }));
    let azure = |block: Value| {
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_aad", "azure": block }),
        )
    };
    let server = Server::start([]);
    let lab = [
        "AWS_BEARER_TOKEN_BEDROCK",
        "GOOGLE_OAUTH_ACCESS_TOKEN",
        "AZURE_OPENAI_AD_TOKEN",
        "OTHER",
    ]
    .iter()
    .fold(clouds_at(&server), |lab, name| lab.env(name, TOKEN));
    for ((wire, settings), cause) in [
        (
            bedrock(json!({ "region": "a.test/" })),
            "an AWS region's name",
        ),
        (
            bedrock(json!({ "bearer_token_env": "OTHER" })),
            "--allow-key-env OTHER",
        ),
        (
            vertex(json!({ "location": "a.test#" })),
            "the location must be",
        ),
        (
            vertex(json!({ "project": "p/../x" })),
            "the project's id must",
        ),
        (
            vertex(json!({ "sa_key_file_env": "OTHER" })),
            "--allow-key-env OTHER",
        ),
        (
            azure(json!({ "resource": "a.test/" })),
            "azure.resource may hold only",
        ),
        (
            azure(json!({ "resource": "theirs" })),
            "--allow-net theirs.openai.azure.com:443",
        ),
        (
            azure(json!({ "client_secret": "s", "client_id": "c", "tenant_id_env": "OTHER" })),
            "--allow-key-env OTHER",
        ),
    ] {
        lab.run(&[], &wire.agent(settings))
            .fails("ENGINE_BOOT", &[cause]);
    }
    assert!(server.received().is_empty());
}

#[test]
fn a_configs_own_cloud_keys_are_used_and_not_stored() {
    let keys = json!({ "access_key_id": "AKIDEXAMPLE", "secret_access_key": SECRET, "session_token": TOKEN });
    for (wire, settings, header, expected) in [
        (
            Wire::Messages,
            json!({ "auth_mode": "bedrock", "bedrock": keys }),
            "x-amz-security-token",
            TOKEN.to_owned(),
        ),
        (
            Wire::Messages,
            json!({ "auth_mode": "bedrock", "bedrock": { "bearer_token": TOKEN } }),
            "authorization",
            format!("Bearer {TOKEN}"),
        ),
        (
            Wire::Gemini,
            json!({ "auth": "vertex", "vertex": { "access_token": TOKEN } }),
            "authorization",
            format!("Bearer {TOKEN}"),
        ),
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_key", "azure": { "api_key": TOKEN } }),
            "api-key",
            TOKEN.to_owned(),
        ),
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_aad", "azure": { "access_token": TOKEN } }),
            "authorization",
            format!("Bearer {TOKEN}"),
        ),
    ] {
        let server = Server::start([wire.done()]);
        let lab = clouds_at(&server);
        assert_concealed(
            &lab,
            &lab.replayed(&[], &wire.agent(settings)),
            &[SECRET, TOKEN],
        );
        assert_eq!(server.received()[0].headers[header], expected);
    }
}
