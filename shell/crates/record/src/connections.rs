//! What commands tried to reach beyond their container, as journals and reports store it.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// A part of a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    SetUp,
    Agent,
    Solution,
    Tests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Icmp,
    /// A name that was looked up in vain. One that was found shows with its connections.
    Dns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Reached,
    /// It was allowed, and the server or the name was not there.
    Failed,
    /// The task's own network mode forbade it.
    DeniedByTask,
    /// `--allow-command-net` would allow it.
    NotGranted,
    /// It is no public address, so only a grant of its own would allow it.
    Private,
    /// The machine has no tun device, and the proxy was no help.
    NoTun,
    /// The operator's own proxy could not be used.
    ProxyDown,
    /// Too many others were open.
    OverLimit,
}

/// With neither a name nor an address, it stands for all that could not be told apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Destination {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub protocol: Protocol,
}

/// All of a phase's connections that went to one place and ended alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub phase: Phase,
    #[serde(flatten)]
    pub destination: Destination,
    pub outcome: Outcome,
    pub count: u64,
}

impl Destination {
    pub fn unknown(protocol: Protocol) -> Self {
        let (name, address, port) = (None, None, None);
        Self {
            name,
            address,
            port,
            protocol,
        }
    }

    fn is_known(&self) -> bool {
        self.name.is_some() || self.address.is_some()
    }
}

/// As `--allow-command-host` takes it.
impl Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.name, self.address, self.port) {
            (Some(name), _, Some(port)) => write!(out, "{name}:{port}"),
            (Some(name), _, None) => name.fmt(out),
            (None, Some(address), Some(port)) => SocketAddr::new(address, port).fmt(out),
            (None, Some(address), None) => address.fmt(out),
            (None, None, _) => out.write_str("an unrecorded address"),
        }
    }
}

impl Outcome {
    /// Whether only the operator stood in the way.
    pub fn lacked_grant(self) -> bool {
        matches!(
            self,
            Self::NotGranted | Self::Private | Self::NoTun | Self::ProxyDown
        )
    }

    /// A clause that says what became of the connection, and what would allow it.
    pub fn explain(self, to: &Destination) -> String {
        match self {
            Self::Reached => format!("reached {to}"),
            Self::Failed => format!("could not reach {to}"),
            Self::DeniedByTask => format!("was denied {to} by the task's network_mode"),
            Self::NotGranted if to.is_known() => {
                format!(
                    "was denied {to}, which takes --allow-command-net or --allow-command-host {to}"
                )
            }
            Self::Private if to.is_known() => {
                format!("was denied {to}, which is not public, and takes --allow-command-host {to}")
            }
            Self::NotGranted | Self::Private => {
                format!("was denied {to}, which takes --allow-command-net or --allow-command-host")
            }
            Self::NoTun => format!(
                "could not reach {to}, and without /dev/net/tun there is only a proxy (`nexus doctor` has the fix)"
            ),
            Self::ProxyDown => format!(
                "could not reach {to}, since the proxy in your http_proxy or https_proxy is down, refuses your login, or is neither http nor socks5"
            ),
            Self::OverLimit => format!("had too many connections open, and waited for {to}"),
        }
    }
}

impl Display for Phase {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::SetUp => "the set-up",
            Self::Agent => "the agent",
            Self::Solution => "the solution",
            Self::Tests => "a test",
        })
    }
}

impl Connection {
    /// The type of its journal line.
    pub const KIND: &str = "effect.connection";
}

impl Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {}",
            self.phase,
            self.outcome.explain(&self.destination)
        )
    }
}
