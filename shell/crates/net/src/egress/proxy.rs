//! An HTTP proxy inside a container. It is the way out where there is no tun device, and the way to
//! the host's loopback. TLS passes through unread.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE, PROXY_AUTHORIZATION, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use nexus_base::SLICE;
use nexus_record::connections::{Destination, Outcome, Protocol};
use reqwest::Body;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::dialer::{Dialer, Link};
use crate::client;

const MAX_BUFFER_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 253;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
const NOT_FORWARDED: [&str; 3] = ["keep-alive", "proxy-connection", "proxy-authorization"];

/// The server's end of a connection that is no longer HTTP.
enum Tunnel {
    Connected(TcpStream),
    /// As a WebSocket is.
    Upgraded(OnUpgrade),
}

type Refusal = (StatusCode, String);

/// Clients past `max_flows` wait their turn.
pub async fn accept(
    listener: OwnedFd,
    dialer: Arc<Dialer>,
    max_flows: usize,
) -> io::Result<Infallible> {
    rustix::io::ioctl_fionbio(&listener, true)?;
    let (listener, mut clients) = (TcpListener::from_std(listener.into())?, JoinSet::new());
    loop {
        if clients.len() == max_flows {
            clients.join_next().await;
        }
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(SLICE).await;
            continue;
        };
        let dialer = Arc::clone(&dialer);
        clients.spawn(async move { serve(client, &dialer, None).await }.in_current_span());
    }
}

/// With `posing_as`, the client takes us for that server, and its requests go to the operator's proxy.
pub async fn serve(
    client: TcpStream,
    dialer: &Dialer,
    posing_as: Option<&Destination>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (tunnels, mut tunnel) = mpsc::channel(1);
    let (connected, latest) = watch::channel(None);
    let service = service_fn(|mut request| async {
        match connect(&mut request, dialer, posing_as).await {
            Ok(link) => {
                connected.send_replace(Some(link.to.clone()));
                // An error closes the client's connection, as the server did ours.
                relay(request, link, &tunnels).await
            }
            Err(refusal) => Ok(refuse(refusal)),
        }
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_BUFFER_BYTES)
        .max_headers(client::MAX_HEADERS)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false);
    let served = server.serve_connection(TokioIo::new(client), service);
    tokio::select! {
        served = served.with_upgrades() => served.map_err(io::Error::other)?,
        () = revoked(latest, dialer) => return Err(io::ErrorKind::ConnectionAborted.into()),
    }
    let Ok((to, client, server)) = tunnel.try_recv() else {
        return Ok(());
    };
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    match server {
        Tunnel::Connected(mut server) => dialer.relay(&to, &mut client, &mut server).await,
        Tunnel::Upgraded(server) => {
            let mut server = TokioIo::new(server.await.map_err(io::Error::other)?);
            dialer.relay(&to, &mut client, &mut server).await
        }
    }
}

/// Each request of a client may go to another server, and only the latest can still be under way.
async fn revoked(mut latest: watch::Receiver<Option<Destination>>, dialer: &Dialer) {
    loop {
        let to = latest.borrow_and_update().clone();
        tokio::select! {
            Some(()) = async { dialer.revoked(&to?).await; Some(()) } => return,
            Ok(()) = latest.changed() => {}
            else => return,
        }
    }
}

async fn connect<B>(
    request: &mut Request<B>,
    dialer: &Dialer,
    posing_as: Option<&Destination>,
) -> Result<Link, Refusal> {
    let is_tunnel = request.method() == Method::CONNECT;
    let bad = |advice: &str| (StatusCode::BAD_REQUEST, advice.to_owned());
    let wanted = posing_as
        .cloned()
        .or_else(|| destination(request.uri(), is_tunnel));
    let wanted =
        wanted.ok_or_else(|| bad("This is a proxy: send CONNECT, or a whole http:// URL."))?;
    if !is_tunnel {
        // The operator's proxy must read it as we did.
        let (server, path) = (wanted.to_string(), request.uri().path_and_query());
        let server = server.strip_suffix(":80").unwrap_or(&server);
        let path = path.map(|it| it.as_str()).filter(|it| it.starts_with('/'));
        let url = format!("http://{server}{}", path.unwrap_or("/"));
        *request.uri_mut() = url.parse().map_err(|_| bad("The URL is malformed."))?;
    }
    // The reply to TRACE would quote the operator's login to that proxy.
    let is_web = !is_tunnel && request.method() != Method::TRACE;
    dialer
        .connect(&wanted, is_web)
        .await
        .map_err(|(to, outcome)| {
            let status = match outcome {
                Outcome::Failed | Outcome::ProxyDown => StatusCode::BAD_GATEWAY,
                _ => StatusCode::FORBIDDEN,
            };
            (status, format!("This command {}.", outcome.explain(&to)))
        })
}

async fn relay(
    mut request: Request<Incoming>,
    Link {
        to,
        stream,
        web_proxy,
    }: Link,
    tunnels: &mpsc::Sender<(Destination, OnUpgrade, Tunnel)>,
) -> io::Result<Response<Body>> {
    let client = upgrade::on(&mut request);
    if request.method() == Method::CONNECT {
        drop(tunnels.try_send((to, client, Tunnel::Connected(stream))));
        let mut response = Response::default();
        let reason = ReasonPhrase::from_static(b"Connection established");
        response.extensions_mut().insert(reason);
        return Ok(response);
    }
    let headers = request.headers_mut();
    for name in NOT_FORWARDED {
        headers.remove(name);
    }
    if !headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if let Some(login) = web_proxy.as_ref().and_then(|proxy| proxy.authorization()) {
        headers.insert(
            PROXY_AUTHORIZATION,
            login.parse().map_err(io::Error::other)?,
        );
    }
    let mut response = client::forward(stream, request, web_proxy.is_some()).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        drop(tunnels.try_send((to, client, Tunnel::Upgraded(upgrade::on(&mut response)))));
    }
    Ok(response.map(Body::wrap))
}

fn destination(target: &Uri, is_tunnel: bool) -> Option<Destination> {
    let usual = (!is_tunnel).then_some(80);
    let (host, port) = (target.host()?, target.port_u16().or(usual)?);
    let address = host
        .trim_matches(['[', ']'])
        .parse()
        .ok()
        .map(|it: IpAddr| it.to_canonical());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let is_known = (is_tunnel || target.scheme_str() == Some("http"))
        && (address.is_some() || host.len() <= MAX_NAME_BYTES && host.bytes().all(is_plain));
    is_known.then(|| Destination {
        name: address
            .is_none()
            .then(|| host.trim_end_matches('.').to_ascii_lowercase()),
        address,
        port: Some(port),
        protocol: Protocol::Tcp,
    })
}

fn refuse((status, reason): Refusal) -> Response<Body> {
    let mut response = Response::new((reason + "\n").into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
