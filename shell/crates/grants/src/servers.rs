//! The servers that a config may name.

use std::str::FromStr;

use http::uri::Authority;

/// A granted server: `HOST` or `HOST:PORT`.
#[derive(Clone)]
pub struct NetGrant {
    pub host: String,
    pub(crate) port: Option<u16>,
}

impl NetGrant {
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.host.eq_ignore_ascii_case(host) && self.port.is_none_or(|granted| granted == port)
    }
}

impl std::fmt::Display for NetGrant {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.host)?;
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

impl FromStr for NetGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let grant = Authority::from_str(text).ok().map(|parsed| Self {
            host: parsed.host().to_owned(),
            port: parsed.port_u16(),
        });
        let is_plain = |it: &Self| it.to_string() == text && !it.host.is_empty();
        let advice =
            "write HOST or HOST:PORT, such as localhost:8080, with no scheme, path or wildcard";
        let grant = grant.filter(|grant| is_plain(grant) && !text.contains('*'));
        grant.ok_or_else(|| advice.to_owned())
    }
}
