//! An image's name, as Docker reads it, and the places that may be asked for it.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use nexus_base::text;
use url::Url;

use crate::digest::Digest;

pub const DOCKER_HUB: &str = "docker.io";

/// Each part is safe in a URL, and as a program's argument.
pub struct Reference {
    /// A host, perhaps with a port.
    pub registry: String,
    pub repository: String,
    /// A tag or a digest.
    pub version: String,
}

impl Reference {
    pub fn digest(&self) -> Option<Digest> {
        self.version.clone().try_into().ok()
    }

    pub fn at(&self, digest: &Digest) -> String {
        format!("{}/{}@{digest}", self.registry, self.repository)
    }
}

fn is_word(text: &str, letters: fn(char) -> bool, marks: &str) -> bool {
    text.starts_with(letters) && text.chars().all(|it| letters(it) || marks.contains(it))
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(a, b)| (a, Some(b)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (name, "latest"),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host == "localhost" || host.contains(['.', ':']) => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let is_lower = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
        let is_valid = is_word(
            registry,
            |it| it.is_ascii_alphanumeric() || it == '[',
            ".-:]",
        ) && !registry.ends_with(':')
            && Url::parse(&format!("https://{registry}")).is_ok()
            && path.split('/').all(|part| is_word(part, is_lower, "._-"))
            && is_word(tag, |it| it.is_ascii_alphanumeric() || it == '_', ".-")
            && digest.is_none_or(|it| Digest::try_from(it.to_owned()).is_ok());
        ensure!(
            is_valid,
            "{:?} is not the name of an image, such as python:3.13 or ghcr.io/org/app@sha256:…",
            text::clip(text)
        );
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        Ok(Self {
            registry: registry.to_ascii_lowercase(),
            repository: format!("{}{path}", if is_official { "library/" } else { "" }),
            version: digest.unwrap_or(tag).to_owned(),
        })
    }
}

impl Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.digest().is_some() { '@' } else { ':' };
        write!(
            out,
            "{}/{}{mark}{}",
            self.registry, self.repository, self.version
        )
    }
}

/// A registry that has Docker Hub's images, and is asked first.
#[derive(Clone)]
pub struct Mirror(pub(super) Url);

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scheme = if text.contains("://") { "" } else { "https://" };
        let url = Url::parse(&format!("{scheme}{}/", text.trim_end_matches('/'))).ok();
        let is_safe =
            |url: &Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(url);
        url.filter(|url| is_safe(url) && url.username().is_empty()).map(Self).context(
            "give a URL such as https://mirror.gcr.io, with no login in it; plain HTTP is for loopback only",
        )
    }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|it: IpAddr| it.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_what_it_does_to_docker() {
        let digest = Digest::of(b"");
        for (name, whole) in [
            ("debian", "docker.io/library/debian:latest"),
            ("org/tea:1.0_a", "docker.io/org/tea:1.0_a"),
            ("index.docker.io/debian:12", "docker.io/library/debian:12"),
            ("localhost/tea", "localhost/tea:latest"),
            ("[::1]:5000/a/b", "[::1]:5000/a/b:latest"),
            ("Host:5000/tea:V1", "host:5000/tea:V1"),
            (
                &format!("ghcr.io/a:1@{digest}"),
                &format!("ghcr.io/a@{digest}"),
            ),
        ] {
            assert_eq!(name.parse::<Reference>().unwrap().to_string(), whole);
        }
        for name in [
            "",
            "--all",
            "dir:/etc",
            "Tea",
            "a/../b",
            "a:",
            "a?b",
            "a@sha256:1",
            "a:b@c/d",
        ] {
            assert!(name.parse::<Reference>().is_err(), "{name}");
        }
    }
}
