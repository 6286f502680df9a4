//! The keys that must not come back in: from a server's echo, a file or a command's output.

use super::endpoint::USUAL_KEY_VARIABLES;
use super::{Policy, variable};

/// Local servers take placeholders such as `none`, which would match ordinary text.
const MIN_KEY_BYTES: usize = 8;
const LONGER_PLACEHOLDERS: [&str; 6] = [
    "anything",
    "lm-studio",
    "not-needed",
    "placeholder",
    "something",
    "whatever",
];

pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(policy: &Policy) -> Self {
        let mut secrets = Self(Vec::new());
        policy
            .key_names()
            .filter_map(variable)
            .for_each(|key| secrets.add(&key));
        secrets
    }

    pub fn add(&mut self, key: &str) {
        if key.len() >= MIN_KEY_BYTES && !LONGER_PLACEHOLDERS.contains(&key) {
            // Some JSON encoders escape slashes.
            self.0.extend([key.to_owned(), key.replace('/', "\\/")]);
            self.0.dedup();
        }
    }

    pub fn is_key(&self, value: &str) -> bool {
        self.0.iter().any(|key| key == value.trim())
    }

    pub fn scrub(&self, text: String) -> String {
        self.0.iter().fold(text, |text, key| {
            if text.contains(key) {
                text.replace(key, "[redacted]")
            } else {
                text
            }
        })
    }
}

impl Policy {
    /// The variables that hold keys.
    pub(super) fn key_names(&self) -> impl Iterator<Item = &str> {
        USUAL_KEY_VARIABLES
            .into_iter()
            .chain(self.key_variables.iter().map(String::as_str))
    }
}
