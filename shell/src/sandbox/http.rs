//! One POST to a model server. Connections are pooled for the whole process.

use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ureq::http::{HeaderMap, Request};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::endpoint::Endpoint;
use super::variable;
use crate::deadline::Deadline;
use crate::wasm::wit::providers::{Reply, TransportFault};
use crate::wire::Failure;

const MAX_REPLY_BYTES: u64 = 64 << 20;
const MAX_ATTEMPT: Duration = Duration::from_secs(600);
const MAX_CONNECT: Duration = Duration::from_secs(30);
const MAX_IDLE_CONNECTIONS: usize = 1024;

static HTTP: LazyLock<Result<Agent, String>> = LazyLock::new(|| agent("http"));
static HTTPS: LazyLock<Result<Agent, String>> = LazyLock::new(|| agent("https"));

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange; its successor adds a long C build"
)]
fn agent(scheme: &str) -> Result<Agent, String> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy(scheme)?)
        .http_status_as_error(false)
        // A redirect would carry the key and the conversation to a host that nobody granted.
        .max_redirects(0)
        .timeout_connect(Some(MAX_CONNECT))
        .max_idle_connections(MAX_IDLE_CONNECTIONS)
        .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
        .user_agent(concat!("nexus/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

/// ureq's own lookup would send plain HTTP through `HTTPS_PROXY`, and the reverse.
fn proxy(scheme: &str) -> Result<Option<Proxy>, String> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let Some(url) = either_case(&format!("{scheme}_proxy")).or_else(|| either_case("all_proxy"))
    else {
        return Ok(None);
    };
    let build = |plain: Proxy| {
        let mut proxy = Proxy::builder(plain.protocol())
            .host(plain.host())
            .port(plain.port());
        if let Some(username) = plain.username() {
            proxy = proxy
                .username(username)
                .password(plain.password().unwrap_or_default());
        }
        either_case("no_proxy")
            .unwrap_or_default()
            .split(',')
            .fold(proxy, |proxy, host| proxy.no_proxy(host.trim()))
            .build()
    };
    Proxy::new(&url)
        .and_then(build)
        .map(Some)
        .map_err(|_| format!("the {scheme}_proxy or all_proxy variable is not a proxy URL"))
}

pub fn post(
    endpoint: &Endpoint,
    model: &str,
    body: String,
    deadline: &Deadline,
) -> Result<Result<Reply, TransportFault>, Failure> {
    let prepared = endpoint.url(model).and_then(|url| {
        let agent = if url.starts_with("https:") {
            &HTTPS
        } else {
            &HTTP
        }
        .as_ref()?;
        let request = endpoint
            .headers()
            .fold(Request::post(url), |request, (name, value)| {
                request.header(name, value)
            });
        let request = request
            .body(body)
            .map_err(|_| "the API key holds a character that a header cannot carry")?;
        // Only tidies up after an abandoned attempt: the race below ends the wait first.
        let limit = (deadline.time_left() + Duration::from_secs(1)).min(MAX_ATTEMPT);
        Ok((
            agent,
            agent
                .configure_request(request)
                .timeout_global(Some(limit))
                .build(),
        ))
    });
    let (agent, request) = match prepared {
        Ok(prepared) => prepared,
        Err(message) => {
            return Ok(Err(TransportFault {
                message,
                retryable: false,
            }));
        }
    };
    let exchanged = deadline.race(move || {
        let (head, body) = agent.run(request)?.into_parts();
        if body
            .content_length()
            .is_some_and(|length| length > MAX_REPLY_BYTES)
        {
            return Err(ureq::Error::BodyExceedsLimit(MAX_REPLY_BYTES));
        }
        let mut bytes = Vec::new();
        body.into_with_config()
            .limit(MAX_REPLY_BYTES)
            .reader()
            .read_to_end(&mut bytes)?;
        Ok(Reply {
            status: head.status.as_u16(),
            retry_after_ms: retry_after(&head.headers),
            should_retry: header(&head.headers, "x-should-retry")
                .and_then(|advice| advice.parse().ok()),
            body: String::from_utf8_lossy(&bytes).into_owned(),
        })
    })?;
    Ok(exchanged.map_err(|error| fault(&endpoint.server(), &error)))
}

fn fault(server: &str, error: &ureq::Error) -> TransportFault {
    let is_tls = match error {
        ureq::Error::Io(io) => io
            .get_ref()
            .is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, ureq::Error::Tls(_) | ureq::Error::Rustls(_)),
    };
    let (message, retryable) = match error {
        ureq::Error::BodyExceedsLimit(_) => (
            format!("the reply from {server} is over the limit of 64 MiB"),
            false,
        ),
        _ if is_tls => (
            format!("TLS with {server} failed: {error}; for a private CA, set SSL_CERT_FILE"),
            false,
        ),
        _ => (format!("the connection to {server} failed: {error}"), true),
    };
    TransportFault { message, retryable }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn retry_after(headers: &HeaderMap) -> Option<u64> {
    let number = |name| {
        header(headers, name)?
            .parse::<f64>()
            .ok()
            .filter(|number| *number >= 0.0)
    };
    let date = || {
        let at = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(header(headers, "retry-after")?)
            .ok()?;
        Some(crate::journal::millis_between(jiff::Timestamp::now(), at))
    };
    number("retry-after-ms")
        .or(number("retry-after").map(|seconds| seconds * 1000.0))
        .map(|ms| ms.ceil() as u64)
        .or_else(date)
}
