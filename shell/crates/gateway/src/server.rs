//! Takes a client's connections, and decides what becomes of each request.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nexus_base::{SLICE, over};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::admission;
use crate::denial::{Denial, DenialKind};
use crate::forwarding::ClientRequest;
use crate::models::Models;
use crate::relay::{Answer, error_answer, json_answer};
use crate::route::{Route, parameter};
use crate::state::{Shared, closed};

const MAX_BODY_BYTES: usize = 64 << 20;
/// A connection that is idle for so long makes way for others.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const TOKEN_HEADERS: [&str; 4] = ["api-key", "authorization", "x-api-key", "x-goog-api-key"];

/// Clients past `max_connections` wait their turn.
pub async fn accept(
    listener: std::net::TcpListener,
    shared: Arc<Shared>,
    max_connections: usize,
) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let (listener, mut clients) = (TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        if clients.len() == max_connections {
            clients.join_next().await;
        }
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(SLICE).await;
            continue;
        };
        drop(client.set_nodelay(true));
        let shared = Arc::clone(&shared);
        let serve = async move {
            let service =
                service_fn(|request| async { Ok::<_, Infallible>(answer(&shared, request).await) });
            let mut server = http1::Builder::new();
            server
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT);
            server.serve_connection(TokioIo::new(client), service).await
        };
        clients.spawn(serve.in_current_span());
    }
}

async fn answer(shared: &Arc<Shared>, request: Request<Incoming>) -> Answer {
    let (head, body) = request.into_parts();
    let answered = match has_token(&head, &shared.token) {
        true => serve(shared, &head, body).await,
        false => Err(DenialKind::Token
            .saying("a request without its token; send the value of the key's variable")),
    };
    answered.unwrap_or_else(|denial| {
        tracing::debug!("{}", denial.message);
        if denial.kind != DenialKind::Token
            && let Some(mut books) = shared.open_books()
        {
            books.note(&denial);
        }
        error_answer(denial.kind.status(), &denial.message)
    })
}

fn has_token(head: &Parts, token: &str) -> bool {
    let in_headers = TOKEN_HEADERS
        .iter()
        .filter_map(|name| head.headers.get(*name)?.to_str().ok());
    let in_query = parameter(&head.uri, "key");
    // The time that it takes must not tell how much of a guess is right.
    let is_token = |given: &str| {
        given.len() == token.len()
            && given
                .bytes()
                .zip(token.bytes())
                .fold(0, |sum, (a, b)| sum | (a ^ b))
                == 0
    };
    in_headers
        .filter_map(|value| value.rsplit(' ').next())
        .chain(in_query.as_deref())
        .any(is_token)
}

async fn serve(shared: &Arc<Shared>, head: &Parts, body: Incoming) -> Result<Answer, Denial> {
    let (bytes, room) = read_body(shared, body).await?;
    if let Some(coding) = head
        .headers
        .get("content-encoding")
        .filter(|it| *it != "identity")
    {
        return Err(Denial::of(
            "content-encoding",
            coding.to_str().unwrap_or_default(),
        ));
    }
    let (target, counts) = match Route::of(&head.method, &head.uri)? {
        Route::Models(name) => return list_models(&shared.models, name.as_deref()),
        Route::Call(target) => (target, false),
        Route::Count(target) => (target, true),
    };
    let body = admission::parse(&bytes)?;
    drop(bytes);
    let request = ClientRequest {
        target,
        headers: &head.headers,
        body,
        room,
    };
    let answered = match counts {
        true => request.count(shared).await?,
        false => request.call(shared).await?,
    };
    answered.await.map_err(|_| closed())
}

async fn read_body(
    shared: &Shared,
    body: Incoming,
) -> Result<(Bytes, OwnedSemaphorePermit), Denial> {
    let too_large = || {
        DenialKind::Size.saying(format!(
            "a body that is {}, or cut short",
            over(MAX_BODY_BYTES)
        ))
    };
    let expected = body.size_hint().upper().unwrap_or(MAX_BODY_BYTES as u64);
    if expected > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let mut room = Arc::clone(&shared.room)
        .acquire_many_owned(expected as u32)
        .await
        .map_err(|_| closed())?;
    let bytes = Limited::new(body, MAX_BODY_BYTES)
        .collect()
        .await
        .map_err(|_| too_large())?
        .to_bytes();
    drop(room.split(room.num_permits().saturating_sub(bytes.len())));
    Ok((bytes, room))
}

/// The provider's own list would tell of the operator's other models. This one has the fields of every API's.
fn list_models(models: &Models, name: Option<&str>) -> Result<Answer, Denial> {
    let describe = |id: &str| json!({ "id": id, "object": "model", "type": "model", "created": 0, "owned_by": "nexus", "display_name": id, "name": format!("models/{id}") });
    let mut names = models
        .all
        .iter()
        .map(|it| it.name.model.trim_start_matches("models/"));
    let body = match name {
        Some(name) => describe(
            names
                .find(|it| *it == name)
                .ok_or_else(|| DenialKind::Route.saying("that model"))?,
        ),
        None => {
            let all = Value::from_iter(names.map(describe));
            json!({ "object": "list", "data": all, "models": all, "has_more": false })
        }
    };
    Ok(json_answer(StatusCode::OK, body.to_string()))
}
