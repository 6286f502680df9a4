//! The one way out of a container's own network: an HTTP proxy to the granted hosts. It listens
//! inside and connects from the host. TLS passes through unread.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tracing::Instrument;

use http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use nexus_base::SLICE;
use nexus_grants::{Grants, Hosts};
use reqwest::Body;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::client;
use crate::runtime::Pending;

/// Further ones wait their turn.
const MAX_CONNECTIONS: usize = 64;
const MAX_BUFFER_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
const NOT_FORWARDED: [&str; 3] = ["keep-alive", "proxy-connection", "proxy-authorization"];

/// A running proxy. Dropping it ends the listening, and every connection.
pub struct Proxy {
    hosts: watch::Sender<Hosts>,
    _serving: Pending<io::Result<Infallible>>,
}

#[derive(Clone)]
struct Rules {
    grants: Arc<Grants>,
    hosts: watch::Receiver<Hosts>,
}

/// The server's end of a connection that is no longer HTTP.
enum Tunnel {
    Connected(TcpStream),
    /// As a WebSocket is.
    Upgraded(OnUpgrade),
}

type Refusal = (StatusCode, String);

impl Proxy {
    pub fn start(listener: OwnedFd, grants: Arc<Grants>, hosts: Hosts) -> io::Result<Self> {
        let (sender, hosts) = watch::channel(hosts);
        let serving = Pending::spawn(accept(listener.into(), Rules { grants, hosts }))?;
        Ok(Self {
            hosts: sender,
            _serving: serving,
        })
    }

    /// Sets how the task narrows the grants, for the connections that follow.
    pub fn narrow_to(&self, hosts: Hosts) {
        self.hosts.send_replace(hosts);
    }
}

async fn accept(listener: std::net::TcpListener, rules: Rules) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let (listener, mut clients) = (TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        if clients.len() == MAX_CONNECTIONS {
            clients.join_next().await;
        }
        match listener.accept().await {
            Ok((client, _)) => drop(clients.spawn(serve(client, rules.clone()).in_current_span())),
            Err(_) => tokio::time::sleep(SLICE).await,
        }
    }
}

async fn serve(client: TcpStream, rules: Rules) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (tunnels, mut tunnel) = mpsc::channel(1);
    let service = service_fn(|request| async {
        match connect(&request, &rules).await {
            // An error closes the client's connection, as the server did ours.
            Ok(server) => relay(request, server, &tunnels).await,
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
    served.with_upgrades().await.map_err(io::Error::other)?;
    let Ok((client, server)) = tunnel.try_recv() else {
        return Ok(());
    };
    let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
    match server {
        Tunnel::Connected(mut server) => copy_bidirectional(&mut client, &mut server).await?,
        Tunnel::Upgraded(server) => {
            let mut server = TokioIo::new(server.await.map_err(io::Error::other)?);
            copy_bidirectional(&mut client, &mut server).await?
        }
    };
    Ok(())
}

async fn connect<B>(request: &Request<B>, rules: &Rules) -> Result<TcpStream, Refusal> {
    let is_tunnel = request.method() == Method::CONNECT;
    let Some((host, port)) = destination(request.uri(), is_tunnel) else {
        let advice = "This is a proxy: send CONNECT, or a whole http:// URL.";
        return Err((StatusCode::BAD_REQUEST, advice.to_owned()));
    };
    let admitted = rules.admit(&host, port);
    admitted.map_err(|reason| (StatusCode::FORBIDDEN, reason))?;
    let unreachable = |error: io::Error| {
        let message = format!("Cannot reach {host}:{port}: {error}");
        (StatusCode::BAD_GATEWAY, message)
    };
    let server = TcpStream::connect((host.trim_matches(['[', ']']), port)).await;
    let server = server.map_err(unreachable)?;
    server.set_nodelay(true).map_err(unreachable)?;
    tracing::debug!(host, port, is_tunnel, "connected a command");
    Ok(server)
}

async fn relay(
    mut request: Request<Incoming>,
    server: TcpStream,
    tunnels: &mpsc::Sender<(OnUpgrade, Tunnel)>,
) -> io::Result<Response<Body>> {
    let client = upgrade::on(&mut request);
    if request.method() == Method::CONNECT {
        drop(tunnels.try_send((client, Tunnel::Connected(server))));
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
    let mut response = client::forward(server, request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        drop(tunnels.try_send((client, Tunnel::Upgraded(upgrade::on(&mut response)))));
    }
    Ok(response.map(Body::wrap))
}

fn destination(target: &Uri, is_tunnel: bool) -> Option<(String, u16)> {
    let usual = (!is_tunnel).then_some(80);
    let is_known = is_tunnel || target.scheme_str() == Some("http");
    is_known.then_some((target.host()?.to_owned(), target.port_u16().or(usual)?))
}

impl Rules {
    fn admit(&self, host: &str, port: u16) -> Result<(), String> {
        if !self.hosts.borrow().admits(host) {
            return Err(format!(
                "The task's network_mode does not admit {host} now."
            ));
        }
        if !self.grants.admits_commands_to(host, port) {
            return Err(format!(
                "{host}:{port} is not granted; that takes --allow-command-host {host}:{port}"
            ));
        }
        Ok(())
    }
}

fn refuse((status, reason): Refusal) -> Response<Body> {
    tracing::debug!("refused a command's connection: {reason}");
    let mut response = Response::new((reason + "\n").into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}
