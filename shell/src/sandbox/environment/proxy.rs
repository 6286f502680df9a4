//! The one way out of an environment's own network: an HTTP proxy to the granted hosts. It listens
//! inside and connects from the host. TLS passes through unread.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use ipnet::IpNet;
use ureq::http::Uri;

use crate::deadline::SLICE;
use crate::sandbox::{NetGrant, Policy};

/// Further ones wait their turn.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 128;
/// For a request's head, and for the rest of a reply once the client has finished.
const PATIENCE: Duration = Duration::from_secs(60);
/// `Host` is replaced, since one server may answer for names that are not granted.
const NOT_FORWARDED: [&str; 5] = [
    "host",
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
];

/// How a task narrows the hosts that the operator has granted.
#[derive(Clone, Default, PartialEq)]
pub enum Hosts {
    #[default]
    AllGranted,
    /// Each is a name, `*.` and a domain, an address, or a range of addresses.
    Only(Vec<String>),
}

impl Hosts {
    pub(super) fn admits(&self, host: &str) -> bool {
        let Self::Only(patterns) = self else {
            return true;
        };
        let host = host.trim_matches(['[', ']', '.']).to_ascii_lowercase();
        let address = host.parse::<IpAddr>().ok();
        patterns
            .iter()
            .any(|pattern| match (address, pattern.strip_prefix('*')) {
                (Some(address), _) => {
                    pattern.parse() == Ok(address)
                        || pattern
                            .parse()
                            .is_ok_and(|range: IpNet| range.contains(&address))
                }
                (None, Some(domain)) => domain.starts_with('.') && host.ends_with(domain),
                (None, None) => *pattern == host,
            })
    }
}

#[derive(Clone, Default)]
pub struct CurrentHosts(Arc<Mutex<Hosts>>);

impl CurrentHosts {
    pub fn set(&self, hosts: Hosts) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = hosts;
    }

    fn admits(&self, host: &str) -> bool {
        self.0.lock().is_ok_and(|hosts| hosts.admits(host))
    }
}

/// Dropping it stops the listening. Connections end with the processes that made them.
pub struct Proxy(Arc<TcpListener>);

impl Proxy {
    pub fn start(
        listener: TcpListener,
        policy: Arc<Policy>,
        hosts: CurrentHosts,
    ) -> io::Result<Self> {
        let proxy = Self(Arc::new(listener));
        let listener = Arc::clone(&proxy.0);
        thread::Builder::new()
            .spawn(move || accept(&listener, &policy, &hosts))
            .map(|_| proxy)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&*self.0, rustix::net::Shutdown::Both);
    }
}

fn accept(listener: &Arc<TcpListener>, policy: &Arc<Policy>, hosts: &CurrentHosts) {
    let mut serving = Vec::<thread::JoinHandle<_>>::new();
    while Arc::strong_count(listener) > 1 {
        serving.retain(|thread| !thread.is_finished());
        match (serving.len() < MAX_CONNECTIONS).then(|| listener.accept()) {
            Some(Ok((client, _))) => {
                let (policy, hosts) = (Arc::clone(policy), hosts.clone());
                serving
                    .extend(thread::Builder::new().spawn(move || serve(&client, &policy, &hosts)));
            }
            _ => thread::sleep(SLICE),
        }
    }
}

struct Wanted {
    host: String,
    port: u16,
    /// What the server is sent first. A tunnel has none.
    head: Option<Vec<u8>>,
    /// Whether what follows from the client is for this server, and not a next request.
    has_body: bool,
}

fn serve(mut client: &TcpStream, policy: &Policy, hosts: &CurrentHosts) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let mut from_client = BufReader::new(client);
    let Some(Wanted {
        host,
        port,
        head,
        has_body,
    }) = parse(&read_head(&mut from_client)?)
    else {
        return refuse(
            client,
            "400 Bad Request",
            "This is a proxy: send CONNECT, or a whole http:// URL.",
        );
    };
    if !hosts.admits(&host) {
        let reason = format!("The task's network_mode does not admit {host} now.");
        return refuse(client, "403 Forbidden", &reason);
    }
    let is_granted = |grant: &NetGrant| grant.covers(&host, port);
    if !policy.grants_whole_network() && !policy.command_hosts.iter().any(is_granted) {
        return refuse(
            client,
            "403 Forbidden",
            &format!("{host}:{port} is not granted; that takes --allow-command-host {host}:{port}"),
        );
    }
    let server = match TcpStream::connect((host.trim_matches(['[', ']']), port)) {
        Ok(server) => server,
        Err(error) => {
            return refuse(
                client,
                "502 Bad Gateway",
                &format!("Cannot reach {host}:{port}: {error}"),
            );
        }
    };
    client.set_read_timeout(None)?;
    [client, &server]
        .iter()
        .try_for_each(|side| side.set_nodelay(true))?;
    match head {
        Some(head) => (&server).write_all(&head)?,
        None => client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?,
    }
    let (done, reply) = mpsc::channel();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            drop(io::copy(&mut &server, &mut &*client));
            drop(client.shutdown(Shutdown::Write));
            done.send(())
        })?;
        drop(if has_body {
            io::copy(&mut from_client, &mut &server)
        } else {
            io::copy(&mut from_client, &mut io::sink())
        });
        drop(server.shutdown(Shutdown::Write));
        let _ = reply.recv_timeout(PATIENCE);
        server.shutdown(Shutdown::Both)
    })
}

fn read_head(client: impl BufRead) -> io::Result<Vec<u8>> {
    let (mut client, mut head) = (client.take(MAX_HEAD_BYTES), Vec::new());
    while client.read_until(b'\n', &mut head)? > "\r\n".len() {}
    Ok(head)
}

fn parse(head: &[u8]) -> Option<Wanted> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request
        .parse(head)
        .ok()
        .filter(httparse::Status::is_complete)?;
    let (method, target) = (request.method?, request.path?.parse::<Uri>().ok()?);
    let (host, port) = (target.host()?.to_owned(), target.port_u16());
    if method == "CONNECT" {
        return Some(Wanted {
            host,
            port: port?,
            head: None,
            has_body: true,
        });
    }
    if target.scheme_str() != Some("http") {
        return None;
    }
    let (path, authority) = (
        target.path_and_query()?,
        target.authority()?.as_str().rsplit('@').next()?,
    );
    let mut head = format!(
        "{method} {path} HTTP/1.{}\r\nHost: {authority}\r\nConnection: close\r\n",
        request.version?
    )
    .into_bytes();
    let is_among = |header: &httparse::Header, names: &[&str]| {
        names
            .iter()
            .any(|name| header.name.eq_ignore_ascii_case(name))
    };
    for header in request
        .headers
        .iter()
        .filter(|header| !is_among(header, &NOT_FORWARDED))
    {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    let has_body = request
        .headers
        .iter()
        .any(|header| is_among(header, &["content-length", "transfer-encoding"]));
    Some(Wanted {
        host,
        port: port.unwrap_or(80),
        head: Some(head),
        has_body,
    })
}

fn refuse(mut client: &TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let headers = format!(
        "Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
        reason.len() + 1
    );
    client.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{reason}\n").as_bytes())?;
    client.shutdown(Shutdown::Write)?;
    // To close with a body unread would reset the connection, and lose the answer.
    io::copy(&mut client, &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tasks_hosts_are_names_domains_addresses_or_ranges() {
        let patterns = ["one.test", "*.two.test", "192.0.2.0/24", "2001:db8::1"];
        let hosts = Hosts::Only(patterns.map(String::from).into());
        for host in ["ONE.test", "a.b.two.test", "192.0.2.9", "[2001:db8:0::1]"] {
            assert!(hosts.admits(host), "{host}");
        }
        for host in ["a.one.test", "two.test", "atwo.test", "192.0.3.9", "[::1]"] {
            assert!(!hosts.admits(host), "{host}");
        }
    }
}
