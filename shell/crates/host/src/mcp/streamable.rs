//! Streamable HTTP. `rmcp` keeps the session and its headers, and this makes the requests.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use nexus_contract::json;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{HEADER_LAST_EVENT_ID, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
    StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;

use super::mending;
use super::web::{EVENT_STREAM, HttpServer, JSON, Reply, unexpected};

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<io::Error>>;

pub fn transport(server: &HttpServer) -> StreamableHttpClientTransport<HttpServer> {
    let config = StreamableHttpClientTransportConfig::with_uri(server.settings.url.as_str());
    StreamableHttpClientTransport::with_client(server.clone(), config)
}

fn headers(own: Headers, session: Option<&str>, last_event: Option<&str>) -> io::Result<HeaderMap> {
    let accepted = format!("{JSON}, {EVENT_STREAM}");
    let mut all = HeaderMap::from_iter(own);
    for (name, value) in [
        (ACCEPT.as_str(), Some(&*accepted)),
        (HEADER_SESSION_ID, session),
        (HEADER_LAST_EVENT_ID, last_event),
    ] {
        if let Some(value) = value {
            all.insert(
                HeaderName::try_from(name).map_err(io::Error::other)?,
                value.try_into().map_err(io::Error::other)?,
            );
        }
    }
    Ok(all)
}

fn mended_events(reply: Reply) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
    let mend = |mut event: Sse| {
        if let Some(Ok(message)) = event.data.as_deref().map(mending::message) {
            event.data = Some(message.to_string());
        }
        event
    };
    reply.events().map_ok(mend).boxed()
}

impl StreamableHttpClient for HttpServer {
    type Error = io::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        own: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        if self.health.withholds(&message) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let headers = headers(own, session.as_deref(), None)?;
        let reply = self
            .send(Method::POST, &url, headers, Some(json::to_text(&message)))
            .await?;
        let status = reply.incoming.head.status;
        let [new_session, location] = [HEADER_SESSION_ID, "location"]
            .map(|name| reply.incoming.header(name).map(String::from));
        if status == StatusCode::NOT_FOUND && session.is_some() {
            return Err(StreamableHttpError::SessionExpired);
        }
        if reply.is_event_stream() {
            return Ok(StreamableHttpPostResponse::Sse(
                mended_events(reply),
                new_session,
            ));
        }
        let body = reply.text().await?;
        let answer = match (message, mending::parse(&body)) {
            // A refusal of the whole POST may have no id, or one of its own.
            (JsonRpcMessage::Request(asked), Ok(JsonRpcMessage::Error(refusal))) => {
                ServerJsonRpcMessage::error(refusal.error, Some(asked.id))
            }
            (JsonRpcMessage::Request(_), Ok(answer)) if status.is_success() => answer,
            (JsonRpcMessage::Request(_), _) => {
                return Err(unexpected(&self.health, status, location, &body).into());
            }
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(unexpected(&self.health, status, location, &body).into()),
        };
        Ok(StreamableHttpPostResponse::Json(answer, new_session))
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        own: Headers,
    ) -> Outcome<()> {
        let headers = headers(own, Some(&session), None)?;
        self.send(Method::DELETE, &url, headers, None).await?;
        Ok(())
    }

    /// Opens a stream, only to resume a reply: nothing here acts on what a server says unasked.
    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        own: Headers,
    ) -> Outcome<BoxStream<'static, Result<Sse, sse_stream::Error>>> {
        let last_event = last_event.ok_or(StreamableHttpError::ServerDoesNotSupportSse)?;
        let headers = headers(own, session.as_deref(), Some(&last_event))?;
        let reply = self.send(Method::GET, &url, headers, None).await?;
        if !reply.is_event_stream() {
            return Err(reply.into_error().await.into());
        }
        Ok(mended_events(reply))
    }
}
