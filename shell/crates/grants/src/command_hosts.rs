//! The hosts that commands may reach: which are public, which the operator names, and how a task
//! narrows those.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

use crate::servers::NetGrant;

/// Those of IANA's special ranges that are not for documentation.
const NOT_PUBLIC: [([u8; 4], u8); 11] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's agent, which only looks public.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([224, 0, 0, 0], 3),
];

/// Whether it is an address of the internet at large. It may still be this machine's own.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !NOT_PUBLIC
            .iter()
            .any(|&(first, bits)| Ipv4Net::new_assert(first.into(), bits).contains(&address)),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address at its end. Teredo and 6to4 may lead to any.
            [0x64, 0xFF9B, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from(address.to_bits() as u32).into())
            }
            [0x2001, 0, ..] | [0x2002, ..] => false,
            [first, ..] => first >> 13 == 1,
        },
    }
}

/// A name, an address or a range of addresses, with one port or all.
#[derive(Clone)]
pub struct HostGrant {
    host: Host,
    port: Option<u16>,
}

#[derive(Clone, PartialEq)]
enum Host {
    Name(String),
    Range(IpNet),
}

impl HostGrant {
    pub fn names(&self, name: &str) -> bool {
        matches!(&self.host, Host::Name(own) if own == name)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        matches!(self.host, Host::Range(range) if range.contains(&address))
    }

    /// `port` is `None` for a ping, which only a grant of the whole host allows.
    pub fn has_port(&self, port: Option<u16>) -> bool {
        self.port.is_none() || self.port == port
    }

    /// Whether a task that narrows the grants so may reach some of it.
    pub fn meets(&self, hosts: &Hosts) -> bool {
        match &self.host {
            Host::Name(name) => hosts.admits_name(name),
            Host::Range(own) => hosts.any(|pattern| {
                range_of(pattern).is_some_and(|it| it.contains(own) || own.contains(&it))
            }),
        }
    }

    pub fn is_within(&self, wider: &Self) -> bool {
        let is_same_host = match (&wider.host, &self.host) {
            (Host::Range(wider), Host::Range(own)) => wider.contains(own),
            (wider, own) => wider == own,
        };
        is_same_host && wider.has_port(self.port)
    }

    /// Whether `--allow-command-net` includes it, as far as can be told with no name server.
    pub fn seems_public(&self) -> bool {
        match &self.host {
            Host::Name(name) => name != "localhost",
            Host::Range(range) => is_public(range.network()) && is_public(range.broadcast()),
        }
    }
}

impl Display for HostGrant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.host {
            Host::Name(name) => name.fmt(out)?,
            Host::Range(range) => {
                match range.addr() {
                    IpAddr::V4(address) => address.fmt(out)?,
                    IpAddr::V6(address) => write!(out, "[{address}]")?,
                }
                if range.prefix_len() < range.max_prefix_len() {
                    write!(out, "/{}", range.prefix_len())?;
                }
            }
        }
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

impl FromStr for HostGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |text: &str| range_of(&text.replace(['[', ']'], "")).map(Host::Range);
        let with_port = || {
            let (host, port) = text.rsplit_once(':')?;
            let is_clear = host.contains([']', '/']) || !host.contains(':');
            Some((range(host).filter(|_| is_clear)?, Some(port.parse().ok()?)))
        };
        let named = || {
            let NetGrant { host, port } = text.parse().ok()?;
            Some((
                Host::Name(host.trim_end_matches('.').to_ascii_lowercase()),
                port,
            ))
        };
        let parsed = with_port()
            .or_else(|| Some((range(text)?, None)))
            .or_else(named);
        let advice = "write a name, an address or a range, and perhaps a port, such as pypi.org, 10.0.0.0/8 or localhost:8080, with no scheme, path or wildcard";
        parsed
            .map(|(host, port)| Self { host, port })
            .ok_or_else(|| advice.to_owned())
    }
}

fn range_of(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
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
    pub const NONE: Self = Self::Only(Vec::new());

    fn any(&self, matches: impl Fn(&str) -> bool) -> bool {
        match self {
            Self::AllGranted => true,
            Self::Only(patterns) => patterns.iter().any(|pattern| matches(pattern)),
        }
    }

    /// `name` is in lower case, with no dot at its end.
    pub fn admits_name(&self, name: &str) -> bool {
        self.any(|pattern| match pattern.strip_prefix('*') {
            Some(domain) => domain.starts_with('.') && name.ends_with(domain),
            None => pattern == name,
        })
    }

    pub fn admits_address(&self, address: IpAddr) -> bool {
        self.any(|pattern| range_of(pattern).is_some_and(|range| range.contains(&address)))
    }

    /// Whether any name might lead to an address that it admits.
    pub fn has_addresses(&self) -> bool {
        self.any(|pattern| range_of(pattern).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(text: &str) -> HostGrant {
        text.parse().unwrap()
    }

    #[test]
    fn only_the_internet_and_the_ranges_for_documentation_are_public() {
        let public =
            "1.1.1.1 100.128.0.1 172.32.0.1 192.0.2.1 203.0.113.7 2001:db8::1 64:ff9b::1.1.1.1";
        let others = "0.0.0.0 10.1.1.1 100.100.100.200 127.0.0.2 169.254.169.254 172.31.0.1 192.168.1.1 \
                      224.0.0.1 255.255.255.255 :: ::1 fd00:ec2::254 fe80::1 ::ffff:10.0.0.1 \
                      64:ff9b::10.0.0.1 2002:a00:1:: ff02::1";
        for (list, expected) in [(public, true), (others, false)] {
            for address in list.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_grant_is_a_name_an_address_or_a_range_with_or_without_a_port() {
        for text in [
            "a.test",
            "a.test:1",
            "10.0.0.1",
            "10.0.0.0/8:80",
            "[::1]:80",
            "[fd00::]/8:80",
        ] {
            assert_eq!(grant(text).to_string(), text);
        }
        for (text, normal) in [
            ("A.Test.", "a.test"),
            ("fd00::/8", "[fd00::]/8"),
            ("::1:80", "[::1:80]"),
        ] {
            assert_eq!(grant(text).to_string(), normal);
        }
        for text in [
            "",
            "http://a",
            "a/8",
            "10.0.0.0/33",
            "a:99999",
            "u@a",
            "*.a",
        ] {
            assert!(text.parse::<HostGrant>().is_err(), "{text}");
        }
        assert!(grant("10.1.0.0/16:80").is_within(&grant("10.0.0.0/8")));
        assert!(!grant("a.test").is_within(&grant("a.test:80")));
    }

    #[test]
    fn a_tasks_hosts_are_names_domains_addresses_or_ranges() {
        let patterns = ["one.test", "*.two.test", "192.0.2.0/24", "2001:db8::1"];
        let hosts = Hosts::Only(patterns.map(String::from).into());
        let admits = |host: &str| match host.parse() {
            Ok(address) => hosts.admits_address(address),
            Err(_) => hosts.admits_name(host),
        };
        for host in ["one.test", "a.b.two.test", "192.0.2.9", "2001:db8:0::1"] {
            assert!(admits(host), "{host}");
        }
        for host in ["a.one.test", "two.test", "atwo.test", "192.0.3.9", "::1"] {
            assert!(!admits(host), "{host}");
        }
    }
}
