//! Azure, Bedrock and Vertex: the address and the authentication of each.

use std::collections::BTreeMap;
use std::process::Command;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::cloud::*;
use crate::prelude::*;

/// Lists the files, and then repeats the credentials, which must not reach the recording.
fn echoing(wire: Wire) -> Server {
    Server::start([
        wire.stream(&Said::listing()),
        wire.stream(&Said::text(&format!("{SECRET} {TOKEN}"))),
    ])
}

fn issuer() -> Server {
    Server::start([Reply::ok(
        json!({ "access_token": TOKEN, "expires_in": 3600 }),
    )])
}

fn form(request: &Received) -> BTreeMap<String, String> {
    form_urlencoded::parse(request.body.as_str().unwrap().as_bytes())
        .into_owned()
        .collect()
}

#[test]
fn azure_takes_a_key_on_its_new_and_its_dated_paths() {
    let dated = json!({ "deployment": "prod", "api_version": "2025-04-01-preview" });
    for (wire, azure, target, model) in [
        (
            Wire::Chat,
            json!({}),
            "/openai/v1/chat/completions",
            "model-a",
        ),
        (
            Wire::Responses,
            json!({ "deployment": "prod" }),
            "/openai/v1/responses",
            "prod",
        ),
        (
            Wire::Chat,
            dated.clone(),
            "/openai/deployments/prod/chat/completions?api-version=2025-04-01-preview",
            "prod",
        ),
        (
            Wire::Responses,
            dated,
            "/openai/responses?api-version=2025-04-01-preview",
            "prod",
        ),
    ] {
        let server = echoing(wire);
        let lab = clouds_at(&server)
            .env("AZURE_OPENAI_API_KEY", SECRET)
            .env("OPENAI_API_KEY", KEY);
        let ran = lab.replayed(
            &[],
            &wire.agent(json!({ "auth_mode": "azure_key", "azure": azure })),
        );
        assert_concealed(&lab, &ran, &[SECRET]);
        let sent = server.received().remove(1);
        assert_eq!([&sent.target, &sent.headers["api-key"]], [target, SECRET]);
        assert!(sent.body["model"] == model && !sent.headers.contains_key("authorization"));
    }
}

#[test]
fn entra_takes_a_token_or_trades_a_secret_for_one() {
    let agent = Wire::Chat.agent(json!({ "auth_mode": "azure_aad" }));
    let server = echoing(Wire::Chat);
    let lab = clouds_at(&server).env("AZURE_OPENAI_AD_TOKEN", TOKEN);
    assert_concealed(&lab, &lab.replayed(&[], &agent), &[TOKEN]);
    assert_eq!(
        server.received()[0].headers["authorization"],
        format!("Bearer {TOKEN}")
    );

    let (server, entra) = (echoing(Wire::Chat), issuer());
    let lab = clouds_at(&server).env("AZURE_AUTHORITY_HOST", entra.url());
    let lab = lab
        .env("AZURE_TENANT_ID", "t1")
        .env("AZURE_CLIENT_ID", "c1")
        .env("AZURE_CLIENT_SECRET", SECRET);
    assert_concealed(&lab, &lab.replayed(&[], &agent), &[SECRET, TOKEN]);
    assert_eq!(
        server.received()[1].headers["authorization"],
        format!("Bearer {TOKEN}")
    );
    let [exchange] = &entra.received()[..] else {
        panic!("one token serves both calls")
    };
    assert_eq!(exchange.target, "/t1/oauth2/v2.0/token");
    assert_eq!(
        [
            &form(exchange)["client_id"],
            &form(exchange)["client_secret"]
        ],
        ["c1", SECRET]
    );

    let refusal =
        json!({ "error": "invalid_client", "error_description": format!("Bad {SECRET}.") });
    let entra = Server::start([Reply::status(401, refusal)]);
    let ran = lab
        .env("AZURE_AUTHORITY_HOST", entra.url())
        .replayed(&[], &agent);
    ran.fails(
        "RUN_FAILED",
        &["no access token", "invalid_client Bad [redacted]."],
    );
}

fn aws_frame(headers: &[(&str, &str)], payload: Value) -> Vec<u8> {
    let checked = |bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        [bytes, crc.sum().to_be_bytes().into()].concat()
    };
    let encode = |(name, value): &(&str, &str)| {
        [
            &[name.len() as u8],
            name.as_bytes(),
            &[7, 0, value.len() as u8],
            value.as_bytes(),
        ]
        .concat()
    };
    let (headers, payload): (Vec<_>, _) = (
        headers.iter().flat_map(encode).collect(),
        payload.to_string(),
    );
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = checked(lengths.map(|length| (length as u32).to_be_bytes()).concat());
    checked([prelude, headers, payload.into()].concat())
}

fn aws_stream(said: &Said) -> Vec<Vec<u8>> {
    let headers = [(":message-type", "event"), (":event-type", "chunk")];
    let frame = |event: Value| {
        aws_frame(
            &headers,
            json!({ "bytes": BASE64_STANDARD.encode(event.to_string()) }),
        )
    };
    Wire::Messages.events(said).into_iter().map(frame).collect()
}

fn aws_reply(frames: &[Vec<u8>]) -> Reply {
    Reply::bytes(frames.concat()).header("content-type", "application/vnd.amazon.eventstream")
}

#[test]
fn bedrock_takes_a_bearer_token_or_a_signature() {
    let agent = Wire::Messages
        .agent(json!({ "auth_mode": "bedrock" }))
        .model("arn:aws:bedrock:r:1:profile/x");
    let server = echoing(Wire::Messages);
    let lab = clouds_at(&server).env("AWS_BEARER_TOKEN_BEDROCK", TOKEN);
    assert_concealed(&lab, &lab.replayed(&[], &agent), &[TOKEN]);
    let sent = server.received().remove(0);
    assert_eq!(sent.target, "/model/arn:aws:bedrock:r:1:profile%2Fx/invoke");
    assert_eq!(sent.headers["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!(sent.headers["accept"], "application/json");
    assert!(sent.body["anthropic_version"] == "bedrock-2023-05-31" && sent.body["model"].is_null());

    let server = echoing(Wire::Messages);
    let lab = clouds_at(&server).env("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE");
    let lab = lab
        .env("AWS_SECRET_ACCESS_KEY", SECRET)
        .env("AWS_SESSION_TOKEN", TOKEN);
    assert_concealed(&lab, &lab.replayed(&[], &agent), &[SECRET, TOKEN]);
    let [first, second] = [0, 1].map(|index| server.received().remove(index).headers);
    assert_has(
        &first["authorization"],
        &["Credential=AKIDEXAMPLE/", "/eu-west-1/bedrock/aws4_request"],
    );
    assert!(
        first["x-amz-security-token"] == TOKEN && first["authorization"] != second["authorization"]
    );
}

#[test]
fn bedrocks_frames_are_a_stream_like_any_other() {
    let frames = aws_stream(&Said::text("Done."));
    let throttled = [
        (":message-type", "exception"),
        (":exception-type", "throttlingException"),
    ];
    let mut damaged = frames.clone();
    damaged[2][40] ^= 1;
    let server = Server::start([
        aws_reply(&[
            frames[0].clone(),
            aws_frame(&throttled, json!({ "message": "Slow down." })),
        ]),
        aws_reply(&frames[..3]),
        aws_reply(&damaged),
        aws_reply(&frames),
    ]);
    let lab = clouds_at(&server).env("AWS_BEARER_TOKEN_BEDROCK", TOKEN);
    let agent = Wire::Messages.agent(json!({ "auth_mode": "bedrock", "stream": true }));
    lab.replayed(&[], &agent).answers("Done.");
    for cause in ["Slow down.", "stopped before its ending", "is malformed"] {
        assert!(lab.holds("tapes", cause), "{cause}");
    }
    let sent = server.received().remove(3);
    assert_eq!(sent.target, "/model/model-a/invoke-with-response-stream");
    assert!(sent.body["stream"].is_null());
}

#[test]
fn vertex_serves_claude_and_gemini_with_an_access_token() {
    let claude = "/v1/projects/p1/locations/us-east5/publishers/anthropic/models/model-a";
    let gemini = "/v1beta1/projects/p2/locations/global/publishers/google/models/model-a";
    let on_claude = json!({ "auth_mode": "vertex" });
    let on_gemini =
        json!({ "auth": "vertex", "project_id": "p2", "vertex": { "region": "global" } });
    for (wire, mut settings, streams, target) in [
        (
            Wire::Messages,
            on_claude.clone(),
            false,
            format!("{claude}:rawPredict"),
        ),
        (
            Wire::Messages,
            on_claude,
            true,
            format!("{claude}:streamRawPredict"),
        ),
        (
            Wire::Gemini,
            on_gemini.clone(),
            false,
            format!("{gemini}:generateContent"),
        ),
        (
            Wire::Gemini,
            on_gemini,
            true,
            format!("{gemini}:streamGenerateContent?alt=sse"),
        ),
    ] {
        settings["stream"] = streams.into();
        let server = echoing(wire);
        let lab = clouds_at(&server).env("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN);
        assert_concealed(&lab, &lab.replayed(&[], &wire.agent(settings)), &[TOKEN]);
        let sent = server.received().remove(1);
        assert_eq!(
            [&sent.target, &sent.headers["authorization"]],
            [&target, &format!("Bearer {TOKEN}")]
        );
        assert!(sent.body["model"].is_null());
    }
}

#[test]
#[cfg_attr(lacks = "openssl", ignore)]
fn a_service_account_signs_for_its_token() {
    let pem = Command::new("openssl")
        .args(["genrsa", "2048"])
        .output()
        .unwrap()
        .stdout;
    let (server, google) = (echoing(Wire::Gemini), issuer());
    let pem = String::from_utf8(pem).unwrap();
    let file = json!({ "type": "service_account", "client_email": "a@p1.test", "private_key": pem, "token_uri": google.url() });
    let lab = clouds_at(&server).env("GOOGLE_APPLICATION_CREDENTIALS", "key.json");
    lab.write("key.json", format!("\u{feff}{file:#}"));
    let key_line = pem.lines().nth(3).unwrap();
    let ran = lab.replayed(&[], &Wire::Gemini.agent(json!({ "auth": "vertex" })));
    assert_concealed(&lab, &ran, &[TOKEN, key_line]);
    assert_eq!(
        server.received()[1].headers["authorization"],
        format!("Bearer {TOKEN}")
    );

    let assertion = &form(&google.received()[0])["assertion"];
    let (signed, signature) = assertion.rsplit_once('.').unwrap();
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap() {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        key => RsaKeyPair::from_pkcs8(key.secret_der()),
    };
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.unwrap().public().clone());
    public
        .verify(
            signed.as_bytes(),
            &BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap(),
        )
        .unwrap();

    // A file that the config names is the config's own: it, and its token's server, need grants.
    let naming =
        Wire::Gemini.agent(json!({ "auth": "vertex", "service_account_json": "key.json" }));
    lab.run(&[], &naming)
        .fails("ENGINE_BOOT", &["--allow-read"]);
    lab.run(&["--allow-read=key.json"], &naming)
        .fails("ENGINE_BOOT", &["--allow-net"]);
    let ran = lab.replayed(&["--allow-read=key.json", "--allow-net=127.0.0.1"], &naming);
    assert_concealed(&lab, &ran, &[TOKEN, key_line]);
}

#[test]
fn a_users_login_is_refreshed_and_names_its_quota_project() {
    let (server, google) = (echoing(Wire::Messages), issuer());
    let file = json!({
        "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": SECRET,
        "quota_project_id": "billed", "token_uri": google.url(),
    });
    let lab = clouds_at(&server).env("GOOGLE_APPLICATION_CREDENTIALS", "login.json");
    lab.write("login.json", file.to_string());
    let ran = lab.replayed(&[], &Wire::Messages.agent(json!({ "auth_mode": "vertex" })));
    assert_concealed(&lab, &ran, &[SECRET, TOKEN]);
    assert_eq!(form(&google.received()[0])["refresh_token"], SECRET);
    assert_eq!(
        server.received()[0].headers["x-goog-user-project"],
        "billed"
    );
}

#[test]
fn missing_credentials_and_a_block_without_its_mode_are_named() {
    let server = Server::start([Wire::Chat.done()]);
    for (wire, settings, advice) in [
        (
            Wire::Chat,
            json!({ "auth_mode": "azure_key" }),
            "AZURE_OPENAI_API_KEY",
        ),
        (
            Wire::Messages,
            json!({ "auth_mode": "bedrock" }),
            "AWS_ACCESS_KEY_ID",
        ),
        (
            Wire::Gemini,
            json!({ "auth": "vertex" }),
            "GOOGLE_APPLICATION_CREDENTIALS",
        ),
    ] {
        clouds_at(&server)
            .run(&[], &wire.agent(settings))
            .fails("ENGINE_BOOT", &[advice]);
    }
    let forgetful = Wire::Chat.agent(json!({ "azure": { "deployment": "prod" } }));
    let ran = Lab::served_by(&server).run(&[], &forgetful);
    ran.answers("Done.")
        .warns(&["azure: has no effect without `auth_mode: azure_key`"]);
    assert_eq!(server.bodies()[0]["model"], "model-a");
    for (wire, settings, warning) in [
        (Wire::Messages, json!({ "auth": "vertex" }), "`auth_mode`"),
        (Wire::Gemini, json!({ "location": "eu" }), "`auth: vertex`"),
    ] {
        let server = Server::start([wire.done()]);
        let ran = Lab::served_by(&server).run(&[], &wire.agent(settings));
        ran.answers("Done.").warns(&[warning]);
    }
}

#[test]
fn azures_target_uri_is_not_taken_for_its_endpoint() {
    let server = Server::start([]);
    let uri = server.url() + "/openai/deployments/d/chat/completions?api-version=2024-10-21";
    let lab = clouds_at(&server).env("AZURE_OPENAI_ENDPOINT", uri);
    lab.env("AZURE_OPENAI_API_KEY", SECRET)
        .run(&[], &Wire::Chat.agent(json!({ "auth_mode": "azure_key" })))
        .fails("ENGINE_BOOT", &["target URI", "azure.deployment"]);
}
