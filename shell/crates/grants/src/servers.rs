//! The servers that the operator grants, and how a task narrows them.

use std::net::IpAddr;
use std::str::FromStr;

use http::uri::Authority;
use ipnet::IpNet;

/// A granted server: `HOST` or `HOST:PORT`.
#[derive(Clone)]
pub struct NetGrant {
    pub host: String,
    port: Option<u16>,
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

/// How a task narrows the hosts that the operator has granted.
#[derive(Clone, Default, PartialEq)]
pub enum Hosts {
    #[default]
    AllGranted,
    /// Only these. Each is a name, `*.` and a domain, an address, or a range of addresses.
    Only(Vec<String>),
}

impl Hosts {
    pub fn admits(&self, host: &str) -> bool {
        let Self::Only(patterns) = self else {
            return true;
        };
        let host = host.trim_matches(['[', ']', '.']).to_ascii_lowercase();
        let address = host.parse::<IpAddr>().ok();
        let matches = |pattern: &String| match (address, pattern.strip_prefix('*')) {
            (Some(address), _) if pattern.parse() == Ok(address) => true,
            (Some(address), _) => pattern.parse().is_ok_and(|it: IpNet| it.contains(&address)),
            (None, Some(domain)) => domain.starts_with('.') && host.ends_with(domain),
            (None, None) => *pattern == host,
        };
        patterns.iter().any(matches)
    }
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
