//! Finds the keys that a config holds, and makes the copy of it that is safe to store.

use nexus_contract::secrets::{REDACTED, Secrets, is_credential};
use serde_json::{Map, Value};

/// How the name of a secret ends, whatever its case, dashes and underscores.
const SECRET_NAMES: [&str; 11] = [
    "privatekey",
    "serviceaccountjson",
    "apikey",
    "accesskeyid",
    "secretaccesskey",
    "sessiontoken",
    "accesstoken",
    "authtoken",
    "bearertoken",
    "clientsecret",
    "authorization",
];
/// Among a provider's settings, these names and slips of one letter from `api_key` hold keys too.
const PROVIDER_SECRET_NAMES: [&str; 4] = ["key", "token", "secret", "password"];
/// The least length of what is taken for a key. No word in a variable's name is this long.
const MIN_RANDOM_BYTES: usize = 20;
/// How the vendors' keys start. Among a provider's settings, these are keys under any name.
const KEY_PREFIXES: [&str; 2] = ["sk-", "AIza"];
const MIN_PREFIXED_BYTES: usize = 12;
const SECTIONS: [&str; 6] = [
    "core",
    "engine",
    "capabilities",
    "journal",
    "plugins",
    "eval",
];

/// What a value's place in the tree says about it.
#[derive(Clone, Copy, Default)]
struct Position {
    under_secret_name: bool,
    in_provider: bool,
    in_mcp: bool,
}

impl Position {
    fn enter(self, name: &str, value: &Value) -> Self {
        // Elsewhere a mapping of that name is a role, or describes a field of a JSON Schema.
        let holds_the_key = !value.is_object() || self.in_provider && name == "api_key";
        let is_secret = match (name, value) {
            // A key file is given by its path, or as its text.
            ("sa_key_file" | "service_account_json", Value::String(text)) => {
                text.contains(['{', '\n'])
            }
            _ => is_secret_name(name) || self.in_provider && is_meant_as_api_key(name),
        };
        Self {
            under_secret_name: self.under_secret_name || holds_the_key && is_secret,
            in_provider: self.in_provider || name.starts_with("nexus.llm.") || name == "models",
            in_mcp: self.in_mcp || name.starts_with("nexus.mcp."),
        }
    }
}

fn is_secret_name(name: &str) -> bool {
    let backwards = name
        .bytes()
        .rev()
        .filter(|byte| !matches!(byte, b'_' | b'-'))
        .map(|byte| byte.to_ascii_lowercase());
    let ends_with = |ending: &&str| {
        backwards
            .clone()
            .take(ending.len())
            .eq(ending.bytes().rev())
    };
    // With a dot it is a path in an approval rule, such as `args.api_key`.
    SECRET_NAMES.iter().any(ends_with) && !name.contains('.')
}

fn is_meant_as_api_key(name: &str) -> bool {
    PROVIDER_SECRET_NAMES.contains(&name)
        || name.len().abs_diff("api_key".len()) <= 1 && strsim::osa_distance(name, "api_key") <= 1
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && !matches!(letter, '-' | '_'))
        .filter(|word| !word.is_empty())
}

/// The keys in a name or a value among a provider's settings: by their prefix, or because a slip
/// such as `api_key=…` has made one text of the setting and its key.
fn keys_in(text: &str) -> impl Iterator<Item = String> {
    let prefixed = words(text).filter(|word| {
        word.len() >= MIN_PREFIXED_BYTES
            && KEY_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
    });
    let run_together = text
        .strip_prefix("api_key")
        .and_then(|rest| words(rest.strip_prefix([':', '=', ' '])?).next());
    prefixed.chain(run_together).map(String::from)
}

fn can_name_a_variable(text: &str) -> bool {
    let is_random = |word: &str| word.len() >= MIN_RANDOM_BYTES && word.contains(char::is_numeric);
    !text.contains('-') && !text.split('_').any(is_random)
}

/// The password, and the value of each parameter that names a key or a token.
fn url_credentials(url: &str) -> impl Iterator<Item = &str> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let user = address
        .split_once("://")
        .and_then(|(_, rest)| rest.rsplit_once('@'))
        .map(|(user, _)| user);
    let password = user.map(|user| user.split_once(':').map_or(user, |(_, password)| password));
    let parameters = query
        .split('&')
        .filter_map(|parameter| parameter.split_once('='));
    let is_secret = |name: &str| is_secret_name(name) || matches!(name, "key" | "token");
    password.into_iter().chain(
        parameters
            .filter(move |(name, _)| is_secret(name))
            .map(|(_, value)| value),
    )
}

/// The secret in one of an MCP server's variables or headers, unless `${NAME}` stands for it.
fn server_secrets(name: &str, value: &Value) -> Vec<String> {
    let text = value.as_str().unwrap_or_default();
    // A header may have a scheme before its token.
    let token = text
        .split_whitespace()
        .last()
        .filter(|token| is_credential(name, token));
    let found = token.into_iter().chain(url_credentials(text));
    let literal = found.filter(|secret| !secret.contains("${"));
    literal.map(String::from).chain(keys_in(text)).collect()
}

pub fn inline_keys(root: &Map<String, Value>) -> Vec<String> {
    let mut keys = Vec::new();
    collect_entries(root, Position::default(), &mut keys);
    keys.retain(|key| !key.is_empty() && key != REDACTED);
    keys.sort();
    keys.dedup();
    keys
}

fn collect_entries(map: &Map<String, Value>, position: Position, keys: &mut Vec<String>) {
    for (name, value) in map {
        if position.in_provider {
            keys.extend(keys_in(name));
        }
        match (name.as_str(), value) {
            ("env" | "headers", Value::Object(values)) if position.in_mcp => {
                keys.extend(
                    values
                        .iter()
                        .flat_map(|(name, value)| server_secrets(name, value)),
                );
                continue;
            }
            ("url", Value::String(url)) if position.in_mcp => {
                keys.extend(url_credentials(url).map(String::from));
            }
            ("base_url" | "endpoint", Value::String(url)) => {
                keys.extend(url_credentials(url).map(String::from));
            }
            (name, Value::String(text))
                if name.strip_suffix("_env").is_some_and(is_secret_name)
                    && !can_name_a_variable(text) =>
            {
                keys.push(text.clone());
            }
            _ => {}
        }
        collect(value, position.enter(name, value), keys);
    }
}

fn collect(value: &Value, position: Position, keys: &mut Vec<String>) {
    match value {
        Value::Object(map) => collect_entries(map, position, keys),
        Value::Array(items) => items.iter().for_each(|item| collect(item, position, keys)),
        Value::String(text) if position.under_secret_name => keys.push(text.clone()),
        Value::Number(number) if position.under_secret_name => keys.push(number.to_string()),
        Value::String(text) if position.in_provider => keys.extend(keys_in(text)),
        _ => {}
    }
}

/// The config without its `keys`, or `None` if it can be stored as written.
pub fn without_keys(text: &str, root: &Map<String, Value>, keys: &[String]) -> Option<String> {
    if keys.is_empty() && !hides_a_key(text, root) {
        return None;
    }
    Some(serde_yaml::to_string(&redacted(root, keys)).unwrap_or_default())
}

/// A config's text in one spelling. It is the same for a config and for its stored copy, whatever their
/// comments, layout, keys and providers' prices.
pub fn normal_form(root: &Map<String, Value>) -> String {
    let mut config = redacted(root, &inline_keys(root));
    if let Some(plugins) = config.get_mut("plugins").and_then(Value::as_object_mut) {
        plugins.retain(|id, block| {
            match block
                .as_object_mut()
                .filter(|_| id.starts_with("nexus.llm."))
            {
                Some(settings) => {
                    settings.shift_remove("pricing");
                    !settings.is_empty()
                }
                None => true,
            }
        });
    }
    nexus_contract::json::to_text(&config)
}

fn redacted(root: &Map<String, Value>, keys: &[String]) -> Value {
    let mut secrets = Secrets::default();
    keys.iter().for_each(|key| secrets.add(key));
    // Other top-level keys only hold anchors, which may be where a key was written.
    let sections = root
        .iter()
        .filter(|(name, _)| SECTIONS.contains(&name.as_str()));
    blank_entries(sections, Position::default(), &secrets)
}

/// Whether the text sets a key that the tree lacks: in a comment, a later document or a merge
/// that was overridden.
fn hides_a_key(text: &str, root: &Map<String, Value>) -> bool {
    let settings = text.match_indices("api_key").filter_map(|(at, name)| {
        let rest = text[at + name.len()..]
            .trim_start_matches(['"', '\''])
            .strip_prefix(':')?;
        words(rest.lines().next()?).next()
    });
    let mut values = settings.peekable();
    values.peek().is_some() && {
        let tree = nexus_contract::json::to_text(root);
        values.any(|value| !tree.contains(value))
    }
}

fn blank_entries<'a>(
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
    position: Position,
    secrets: &Secrets,
) -> Value {
    entries
        .map(|(name, value)| {
            (
                secrets.scrub(name),
                blank(value, position.enter(name, value), secrets),
            )
        })
        .collect()
}

fn blank(value: &Value, position: Position, secrets: &Secrets) -> Value {
    match value {
        Value::Object(map) => blank_entries(map.iter(), position, secrets),
        Value::Array(items) => items
            .iter()
            .map(|item| blank(item, position, secrets))
            .collect(),
        Value::String(text) if text.is_empty() => value.clone(),
        // A key too short to be scrubbed is only known by where it stands.
        Value::String(_) if position.under_secret_name && position.in_provider => REDACTED.into(),
        Value::Number(_) if position.under_secret_name => REDACTED.into(),
        Value::String(text) => secrets.scrub(text).into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse;

    fn stored(text: &str) -> Option<String> {
        let root = parse(text).unwrap();
        without_keys(text, &root, &inline_keys(&root))
    }

    #[test]
    fn a_key_behind_an_anchor_is_gone() {
        assert_eq!(
            stored("mine: &key sk-123\nplugins: {nexus.llm.openai: {api_key: *key}}").unwrap(),
            "plugins:\n  nexus.llm.openai:\n    api_key: '[redacted]'\n"
        );
    }

    #[test]
    fn a_config_without_keys_is_stored_as_written() {
        for text in [
            "plugins: {nexus.llm.openai: {api_key: '', api_key_env: MY_KEY}}",
            "plugins: {nexus.mcp.client: {servers: [{headers: {Authorization: 'Bearer ${T}'}}]}}",
            "plugins: {nexus.mcp.client: {servers: [{env: {SORT_KEY: created_at, PASSWORD: postgres}}]}}",
            "plugins: {a: {schema: {properties: {api_key: {type: string}}}}}",
            "plugins: {a: {match: {args.api_key: sk-*}, content: 'api_key: sk-0123456789abcdef'}}",
        ] {
            assert_eq!(stored(text), None, "{text}");
        }
    }
}
