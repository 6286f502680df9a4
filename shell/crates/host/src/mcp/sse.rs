//! HTTP with SSE, the transport of the first specification, which Harbor's tasks have by default.
//! One event stream carries all that the server says, and first names the address for POSTs.

use std::convert::Infallible;
use std::io;

use futures_util::TryStreamExt;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method, Uri};
use nexus_base::text;

use super::channel::{Inbox, Outbox};
use super::web::{EVENT_STREAM, HttpServer};

pub async fn relay(server: HttpServer, inbox: Inbox, mut outbox: Outbox) -> io::Result<String> {
    let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
    let reply = server
        .send(Method::GET, &server.settings.url, accept, None)
        .await?;
    if !reply.is_event_stream() {
        return Err(reply.into_error().await);
    }
    let mut events = reply.events().map_err(io::Error::other);
    let endpoint = loop {
        match events.try_next().await? {
            Some(event) if event.event.as_deref() == Some("endpoint") => {
                break event.data.unwrap_or_default();
            }
            Some(_) => {}
            None => return Ok("its event stream ended, and had named no endpoint".to_owned()),
        }
    };
    let endpoint = beside(&server.settings.url, endpoint.trim()).ok_or_else(|| {
        io::Error::other(format!(
            "it names the endpoint {:?}, which is on another server",
            text::clip(&endpoint)
        ))
    })?;
    let hear = async {
        while let Some(event) = events.try_next().await? {
            let data = event.data.unwrap_or_default();
            let delivered = inbox.deliver(data.as_bytes()).await;
            delivered.map_err(io::Error::other)?;
        }
        Ok("its event stream ended".to_owned())
    };
    let speak = async {
        while let Some(message) = outbox.recv().await {
            let reply = server
                .send(Method::POST, &endpoint, HeaderMap::new(), Some(message))
                .await?;
            if !reply.incoming.head.status.is_success() {
                return Err(reply.into_error().await);
            }
            reply.text().await?;
        }
        Err::<Infallible, _>(io::Error::other("the run is over"))
    };
    tokio::select! {
        ending = hear => ending,
        Err(error) = speak => Err(error),
    }
}

/// The endpoint as a whole URL, if it is on the server that was granted.
fn beside(base: &str, endpoint: &str) -> Option<String> {
    let base: Uri = base.parse().ok()?;
    let origin = format!("{}://{}", base.scheme()?, base.authority()?);
    let path = match endpoint.strip_prefix(&origin) {
        Some(path) if path.starts_with('/') => path.to_owned(),
        _ if endpoint.starts_with("//") || endpoint.split('?').next()?.contains("://") => {
            return None;
        }
        _ if endpoint.starts_with('/') => endpoint.to_owned(),
        _ if endpoint.starts_with('?') => format!("{}{endpoint}", base.path()),
        _ => format!("{}/{endpoint}", base.path().rsplit_once('/')?.0),
    };
    Some(origin + &path)
}

#[cfg(test)]
mod tests {
    use super::beside;

    #[test]
    fn an_endpoint_stays_on_its_server() {
        let found = |endpoint| beside("http://h:1/a/sse", endpoint);
        for endpoint in ["/a/m?s=1", "m?s=1", "http://h:1/a/m?s=1"] {
            assert_eq!(found(endpoint).as_deref(), Some("http://h:1/a/m?s=1"));
        }
        for endpoint in [
            "//other/m",
            "http://other/m",
            "http://h:1@other/m",
            "http://h:12/m",
        ] {
            assert_eq!(found(endpoint), None, "{endpoint}");
        }
    }
}
