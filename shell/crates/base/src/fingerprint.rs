//! Short digests, which name a thing or tell whether it has changed.

use sha2::{Digest, Sha256};

/// The first bytes of the content's SHA-256, in hex. Recordings and the image cache store these.
pub fn fingerprint<const BYTES: usize>(content: &str) -> String {
    hex::encode(&Sha256::digest(content)[..BYTES])
}
