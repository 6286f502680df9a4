//! Decides whether a host path or a server falls under a grant.

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use cap_std::fs::Dir;
use ureq::http::uri::Authority;

use super::Policy;
use crate::paths;

/// A granted path, split at the grant so that the rest can be opened beneath it.
pub struct Granted {
    pub grant: PathBuf,
    pub rest: PathBuf,
}

impl Granted {
    /// Takes the widest grant, since a command may swap a narrower one that lies inside it for a link.
    pub fn among<'a>(grants: impl Iterator<Item = &'a PathBuf>, path: &Path) -> Option<Self> {
        let grant = grants
            .filter(|grant| path.starts_with(grant))
            .min_by_key(|grant| grant.as_os_str().len())?;
        Some(Self {
            rest: path.strip_prefix(grant).ok()?.to_owned(),
            grant: grant.clone(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.grant.iter().chain(&self.rest).collect()
    }

    /// An open folder, and the path beneath it. A grant may name a file itself.
    pub fn open(&self) -> io::Result<(Dir, PathBuf)> {
        let (folder, name) = match (self.grant.parent(), self.grant.file_name()) {
            (Some(parent), Some(name)) if self.rest == Path::new("") && !self.grant.is_dir() => {
                (parent, name.into())
            }
            _ => (
                self.grant.as_path(),
                Path::new(".").iter().chain(&self.rest).collect(),
            ),
        };
        Ok((
            Dir::open_ambient_dir(folder, cap_std::ambient_authority())?,
            name,
        ))
    }
}

impl Policy {
    pub(super) fn path_grants(&self, writable: bool) -> impl Iterator<Item = &PathBuf> {
        self.write
            .iter()
            .chain(if writable { &[][..] } else { &self.read })
    }

    pub(super) fn admit_path(&self, path: &str, writable: bool) -> Option<Granted> {
        let path = paths::resolve(path);
        if self.allow_all {
            return Some(Granted {
                grant: path,
                rest: PathBuf::new(),
            });
        }
        Granted::among(self.path_grants(writable), &path)
    }

    pub fn may_read(&self, path: &str) -> bool {
        self.admit_path(path, false).is_some()
    }

    pub(super) fn admits_server(&self, host: &str, port: u16) -> bool {
        self.allow_all || self.net.iter().any(|grant| grant.covers(host, port))
    }
}

/// `HOST` or `HOST:PORT`.
#[derive(Clone)]
pub struct NetGrant {
    pub(super) host: String,
    port: Option<u16>,
}

impl NetGrant {
    pub(super) fn covers(&self, host: &str, port: u16) -> bool {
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
        grant
            .filter(|grant| {
                grant.to_string() == text && !grant.host.is_empty() && !text.contains('*')
            })
            .ok_or_else(|| {
                "write HOST or HOST:PORT, such as localhost:8080, with no scheme, path or wildcard"
                    .to_owned()
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granting(grant: &str) -> Policy {
        Policy {
            net: vec![grant.parse().unwrap()],
            ..Policy::default()
        }
    }

    #[test]
    fn a_host_alone_admits_any_port_and_no_other_host() {
        assert!(granting("Models.test").admits_server("models.test", 1));
        assert!(!granting("models.test").admits_server("a.models.test", 443));
    }

    #[test]
    fn a_port_narrows_the_grant() {
        assert!(granting("[::1]:80").admits_server("[::1]", 80));
        assert!(!granting("[::1]:80").admits_server("[::1]", 81));
    }

    #[test]
    fn a_url_or_a_bad_port_is_no_grant() {
        for text in ["", "http://a", "a/b", "a:99999", "a:", "u@a", "*.a"] {
            assert!(text.parse::<NetGrant>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_path_grant_ends_at_a_folder_boundary() {
        let policy = Policy {
            read: vec!["/nowhere/data".into()],
            ..Policy::default()
        };
        assert!(policy.admit_path("/nowhere/x/../data/a", false).is_some());
        assert!(policy.admit_path("/nowhere/data/a", true).is_none());
        assert!(policy.admit_path("/nowhere/data-2", false).is_none());
        assert!(policy.admit_path("/nowhere/data/../key", false).is_none());
    }
}
