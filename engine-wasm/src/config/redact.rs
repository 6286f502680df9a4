//! The copy of a config that is safe to store.

use serde_json::{Map, Value};

const SECRET_KEYS: [&str; 4] = [
    "api_key",
    "access_key_id",
    "secret_access_key",
    "session_token",
];
const SECTIONS: [&str; 6] = [
    "core",
    "engine",
    "capabilities",
    "journal",
    "plugins",
    "eval",
];

/// The config without its inline keys, or `None` if it has none and can be stored as written.
pub fn without_keys(root: &Map<String, Value>) -> Option<String> {
    if !root.iter().any(|(key, value)| holds_secret(key, value)) {
        return None;
    }
    // Other top-level keys only hold anchors, which may be where a key was written.
    let mut copy: Map<_, _> = root
        .iter()
        .filter(|(key, _)| SECTIONS.contains(&key.as_str()))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    blank(&mut copy);
    Some(serde_yaml::to_string(&copy).unwrap_or_default())
}

fn is_secret(key: &str, value: &Value) -> bool {
    SECRET_KEYS.contains(&key)
        && (value.is_number() || value.as_str().is_some_and(|text| !text.is_empty()))
}

fn holds_secret(key: &str, value: &Value) -> bool {
    is_secret(key, value)
        || value
            .as_object()
            .is_some_and(|map| map.iter().any(|(key, value)| holds_secret(key, value)))
}

fn blank(map: &mut Map<String, Value>) {
    for (key, value) in map {
        match value {
            Value::Object(inner) => blank(inner),
            _ if is_secret(key, value) => *value = "[redacted]".into(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse;

    #[test]
    fn a_key_behind_an_anchor_is_gone() {
        let root =
            parse("mine: &key sk-123\nplugins: {nexus.llm.openai: {api_key: *key}}").unwrap();
        assert_eq!(
            without_keys(&root).unwrap(),
            "plugins:\n  nexus.llm.openai:\n    api_key: '[redacted]'\n"
        );
    }

    #[test]
    fn a_config_without_keys_is_stored_as_written() {
        assert_eq!(
            without_keys(&parse("plugins: {nexus.llm.openai: {api_key: ''}}").unwrap()),
            None
        );
    }
}
