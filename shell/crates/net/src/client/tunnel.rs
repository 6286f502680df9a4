//! Carries a command's connection through the operator's own proxy.

use std::io;
use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::proxy;

const MAX_HEAD_BYTES: usize = 16 << 10;

pub struct OperatorsProxy(Url);

impl OperatorsProxy {
    /// The one that the variables name for `server`, which is `HOST:PORT`. Port 80 goes by
    /// `http_proxy`, and any other by `https_proxy`.
    pub fn for_server(server: &str) -> io::Result<Option<Self>> {
        let scheme = if server.ends_with(":80") {
            "http"
        } else {
            "https"
        };
        let uri = format!("{scheme}://{server}")
            .parse()
            .map_err(io::Error::other)?;
        Ok(proxy::choose(&uri).map_err(io::Error::other)?.map(Self))
    }

    /// Whether it takes a request that names a whole URL. Most refuse a tunnel to port 80.
    pub fn speaks_http(&self) -> bool {
        self.0.scheme() == "http"
    }

    /// The value of its `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        let (user, password) = self.credentials()?;
        Some(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{password}"))
        ))
    }

    fn credentials(&self) -> Option<(String, String)> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        (!user.is_empty()).then(|| (decode(user), decode(password)))
    }

    fn authority(&self) -> String {
        let port = self.0.port_or_known_default().unwrap_or(proxy::SOCKS_PORT);
        format!("{}:{port}", self.0.host_str().unwrap_or_default())
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.authority()).await
    }

    /// `None` if it refuses this server. An error means that it cannot be used at all.
    pub async fn tunnel_to(&self, server: &str) -> io::Result<Option<TcpStream>> {
        match self.0.scheme() {
            "http" => self.by_connect(server).await,
            "socks5" | "socks5h" => self.by_socks(server).await,
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Reads byte by byte, since a server that speaks first, as SSH does, may follow at once.
    async fn by_connect(&self, server: &str) -> io::Result<Option<TcpStream>> {
        let login = self
            .authorization()
            .map(|it| format!("Proxy-Authorization: {it}\r\n"));
        let login = login.unwrap_or_default();
        let request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n{login}\r\n");
        let (mut stream, mut head) = (self.connect().await?, Vec::new());
        stream.write_all(request.as_bytes()).await?;
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
            head.push(stream.read_u8().await?);
        }
        match head.split(|byte| *byte == b' ').nth(1) {
            Some([b'2', ..]) => Ok(Some(stream)),
            Some(b"407") => Err(io::ErrorKind::PermissionDenied.into()),
            _ => Ok(None),
        }
    }

    /// RFC 1928 and 1929. The HTTP stack's own client does not tell a refused login from a refused server.
    async fn by_socks(&self, server: &str) -> io::Result<Option<TcpStream>> {
        let counted = |text: &str| {
            let length = u8::try_from(text.len()).map_err(io::Error::other)?;
            io::Result::Ok([&[length], text.as_bytes()].concat())
        };
        let (mut stream, login) = (self.connect().await?, self.credentials());
        let greeting: &[u8] = if login.is_some() {
            &[5, 2, 0, 2]
        } else {
            &[5, 1, 0]
        };
        let is_admitted = match (exchange(&mut stream, greeting).await?, login) {
            ([5, 0], _) => true,
            ([5, 2], Some((user, password))) => {
                let message = [vec![1], counted(&user)?, counted(&password)?].concat();
                matches!(exchange(&mut stream, &message).await?, [_, 0])
            }
            _ => false,
        };
        if !is_admitted {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (host, port) = server.rsplit_once(':').unwrap_or_default();
        let address = match host.trim_matches(['[', ']']).parse() {
            Ok(IpAddr::V4(address)) => [&[1][..], &address.octets()].concat(),
            Ok(IpAddr::V6(address)) => [&[4][..], &address.octets()].concat(),
            Err(_) => [vec![3], counted(host)?].concat(),
        };
        let port = port.parse::<u16>().map_err(io::Error::other)?.to_be_bytes();
        let request = [&[5, 1, 0][..], &address, &port].concat();
        let own_address_bytes = match exchange(&mut stream, &request).await {
            Ok([5, 0, _, 1]) => 4,
            Ok([5, 0, _, 4]) => 16,
            Ok([5, 0, _, 3]) => stream.read_u8().await?.into(),
            _ => return Ok(None),
        };
        stream
            .read_exact(&mut vec![0; own_address_bytes + port.len()])
            .await?;
        Ok(Some(stream))
    }
}

async fn exchange<const N: usize>(stream: &mut TcpStream, message: &[u8]) -> io::Result<[u8; N]> {
    let mut answer = [0; N];
    stream.write_all(message).await?;
    stream.read_exact(&mut answer).await.map(|_| answer)
}
