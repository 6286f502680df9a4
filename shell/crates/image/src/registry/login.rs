//! Answers a registry's challenge, with the login that Docker or Podman has stored for it, if any.

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use docker_credential::DockerCredential;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::reference::DOCKER_HUB;
use super::transport::{Reply, Transport};
use crate::blob::read_document;

/// The name under which `docker login` stores Docker Hub's.
const HUB_LOGIN: &str = "https://index.docker.io/v1/";

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

fn stored_login(registry: &str) -> Option<DockerCredential> {
    let name = if registry == DOCKER_HUB {
        HUB_LOGIN
    } else {
        registry
    };
    let of_docker = docker_credential::get_credential(name);
    of_docker
        .or_else(|_| docker_credential::get_podman_credential(registry))
        .ok()
}

fn secret(value: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(value).context("its token is malformed")?;
    value.set_sensitive(true);
    Ok(value)
}

/// The `Authorization` to try next. `None` if the registry would refuse any that we can give.
pub fn answer(
    refusal: &Reply,
    transport: Transport,
    (registry, repository): (&str, &str),
) -> Result<Option<HeaderValue>> {
    let headers = refusal.incoming.head.headers.get_all(WWW_AUTHENTICATE);
    let texts = headers.iter().filter_map(|value| value.to_str().ok());
    let challenges = Vec::from_iter(texts.flat_map(http_auth::parse_challenges).flatten());
    let login = stored_login(registry);
    let basic = match &login {
        Some(DockerCredential::UsernamePassword(user, password)) => {
            let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
            Some(secret(&format!("Basic {pair}"))?)
        }
        _ => None,
    };
    let Some(bearer) = challenges
        .iter()
        .find(|it| it.scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Ok(basic);
    };
    let parameter = |name: &str| {
        let found = bearer
            .params
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
    let mut realm = realm.context("it asks for a token, and does not say where from")?;
    let mut fields = vec![("scope", format!("repository:{repository}:pull"))];
    fields.extend(parameter("service").map(|service| ("service", service)));

    let (mut headers, mut form) = (HeaderMap::new(), None);
    if let Some(DockerCredential::IdentityToken(token)) = login {
        let grant = [
            ("grant_type", "refresh_token"),
            ("client_id", "nexus"),
            ("refresh_token", &token),
        ];
        let mut body = form_urlencoded::Serializer::new(String::new());
        form = Some(body.extend_pairs(fields).extend_pairs(grant).finish());
        let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
        headers.insert(CONTENT_TYPE, kind);
    } else {
        realm.query_pairs_mut().extend_pairs(fields);
        headers.extend(basic.map(|basic| (AUTHORIZATION, basic)));
    }
    let reply = transport.send(&realm, &headers, form.as_deref())?;
    match reply.status().as_u16() {
        200 => {}
        400..=403 => return Ok(None),
        _ => bail!("its server of tokens answered {}", reply.status()),
    }
    // The parser's error could quote the token.
    let given = serde_json::from_slice(&read_document(reply, "its token")?).ok();
    let token =
        given.and_then(|it: Token| it.token.filter(|it| !it.is_empty()).or(it.access_token));
    secret(&format!("Bearer {}", token.context("it gave no token")?)).map(Some)
}
