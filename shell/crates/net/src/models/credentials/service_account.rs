//! Signs the assertion by which a Google service account asks for a token.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::{Value, json};

pub const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const ASSERTION_SECONDS: i64 = 3600;

pub struct ServiceAccount {
    pub email: String,
    pub key: RsaKeyPair,
    pub key_id: Option<String>,
    /// A name for it that only the holder of the private key can spell, and so share its tokens.
    pub identity: String,
}

impl ServiceAccount {
    /// A signed JWT, as RFC 7523 has it.
    pub fn assertion(&self) -> Result<String, String> {
        let now = jiff::Timestamp::now().as_second();
        let mut header = json!({ "typ": "JWT", "alg": "RS256" });
        if let Some(id) = &self.key_id {
            header["kid"] = id.as_str().into();
        }
        let claims = json!({ "iat": now, "exp": now + ASSERTION_SECONDS, "iss": self.email, "aud": TOKEN_URL, "scope": SCOPE });
        let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let signed = [header, claims].map(encode).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        let random = SystemRandom::new();
        let (key, message) = (&self.key, signed.as_bytes());
        key.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature)
            .map_err(|_| "cannot sign with the service account's key")?;
        Ok(format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }
}
