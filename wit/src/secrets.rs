//! Keys that must not be echoed, and their removal from text.

use std::borrow::Cow;

use crate::json::{self, Piece};

pub const REDACTED: &str = "[redacted]";

/// Local servers take placeholders such as `none`, which would match ordinary text.
const MIN_KEY_BYTES: usize = 8;
const LONGER_PLACEHOLDERS: [&str; 7] = [
    "anything",
    "lm-studio",
    "not-needed",
    "placeholder",
    "something",
    "whatever",
    REDACTED,
];

/// How the name of a variable or a header that holds a credential ends, less its dashes and underscores.
const CREDENTIAL_NAMES: [&str; 9] = [
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "token",
    "secret",
    "password",
    "authorization",
    "cookie",
];
/// Scrubbing a password such as `postgres` would garble every output.
const MAX_WORD_BYTES: usize = 15;

/// Whether an MCP server's variable or header holds a secret that is worth scrubbing.
pub fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let is_word = value.len() <= MAX_WORD_BYTES && value.chars().all(char::is_alphabetic);
    !is_word && CREDENTIAL_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// The longest comes first, since one key may hold another.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Spelling>);

#[derive(Clone)]
struct Spelling {
    plain: String,
    in_json: String,
}

impl Secrets {
    pub fn add(&mut self, key: &str) {
        let key = key.trim();
        if key.len() < MIN_KEY_BYTES || LONGER_PLACEHOLDERS.contains(&key) {
            return;
        }
        // Some servers' JSON encoders escape slashes.
        for plain in [key.to_owned(), key.replace('/', r"\/")] {
            if !self.is_key(&plain) {
                let quoted = serde_json::Value::from(plain.as_str()).to_string();
                let in_json = quoted[1..quoted.len() - 1].to_owned();
                let position = self
                    .0
                    .partition_point(|known| known.plain.len() > plain.len());
                self.0.insert(position, Spelling { plain, in_json });
            }
        }
    }

    pub fn is_key(&self, text: &str) -> bool {
        self.0.iter().any(|key| key.plain == text.trim())
    }

    /// Each key, in each spelling, the longest first.
    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|key| key.plain.as_str())
    }

    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, REDACTED)
    }

    pub fn replace<'a>(&self, text: &'a str, replacement: &str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for key in &self.0 {
            if text.contains(&key.plain) {
                text = text.replace(&key.plain, replacement).into();
            }
        }
        text
    }

    /// The same text, unless [`Self::scrub_json`] finds a key in it.
    pub fn scrubbed_json(&self, text: String) -> String {
        self.scrub_json(&text).unwrap_or(text)
    }

    /// Scrubs the string values of compact JSON, or gives `None` if it holds no key. Names and
    /// numbers stay, so that no choice of key can change the value's shape.
    pub fn scrub_json(&self, text: &str) -> Option<String> {
        if !self.0.iter().any(|key| text.contains(&key.in_json)) {
            return None;
        }
        let mut scrubbed = String::with_capacity(text.len());
        let mut pieces = json::pieces(text).peekable();
        while let Some(piece) = pieces.next() {
            let is_name =
                matches!(pieces.peek(), Some(Piece::Syntax(next)) if next.starts_with(':'));
            match piece {
                Piece::Literal(literal) if !is_name => {
                    scrubbed.push_str(&self.scrub_literal(literal))
                }
                Piece::Literal(kept) | Piece::Syntax(kept) => scrubbed.push_str(kept),
            }
        }
        Some(scrubbed)
    }

    fn scrub_literal<'a>(&self, literal: &'a str) -> Cow<'a, str> {
        let value: String =
            serde_json::from_str(&json::decode_surrogates(literal)).unwrap_or_default();
        match self.scrub(&value) {
            Cow::Borrowed(_) => literal.into(),
            Cow::Owned(clean) => serde_json::Value::from(clean).to_string().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(keys: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        keys.iter().for_each(|key| secrets.add(key));
        secrets
    }

    #[test]
    fn a_key_inside_another_leaves_nothing_behind() {
        assert_eq!(
            secrets(&["sk-12345", "sk-12345/678", "none"]).scrub(r"none sk-12345\/678"),
            "none [redacted]"
        );
    }

    #[test]
    fn no_key_changes_the_shape_of_json() {
        let text = r#"{"ToolCalls":[12345678,"a\nabcdefg","ToolCalls 12345678"]}"#;
        assert_eq!(
            secrets(&["ToolCalls", "12345678", "nabcdefg"])
                .scrub_json(text)
                .unwrap(),
            r#"{"ToolCalls":[12345678,"a\nabcdefg","[redacted] [redacted]"]}"#
        );
    }
}
