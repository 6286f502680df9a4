//! SHA-256 digests, as images write them.

use std::fmt::{self, Display};
use std::io::{self, Read};
use std::time::Duration;

use nexus_base::{Deadline, text};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// Its hex digits are safe to use as a file's name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    /// The id of a layer with this digest, which names all the layers below it too. OCI's chain id of a
    /// first layer is its digest, so by that an image could pass a whole stack off as its first layer.
    pub fn on(&self, below: Option<&Self>) -> Self {
        let below = below.map_or("", Self::hex);
        Self::of(format!("{below} {self}").as_bytes())
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_digit = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
        let is_hex = |hex: &&str| hex.len() == 64 && hex.bytes().all(is_digit);
        let hex = text.strip_prefix("sha256:").filter(is_hex);
        hex.map(|hex| Self(hex.to_owned()))
            .ok_or_else(|| format!("{:?} is not a SHA-256 digest", text::clip(&text)))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

/// Hashes what is read through it.
pub struct Hashing<R> {
    source: R,
    hash: Sha256,
}

impl<R: Read> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            hash: Sha256::new(),
        }
    }

    /// Reads to the end first.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Digest(hex::encode(self.hash.finalize())))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        stop_at_a_signal()?;
        self.source
            .read(buffer)
            .inspect(|count| self.hash.update(&buffer[..*count]))
    }
}

pub fn stop_at_a_signal() -> io::Result<()> {
    Ok(Deadline::after(Duration::MAX).check()?)
}
