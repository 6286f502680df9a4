//! YAML text to a plain tree, with aliases and merges resolved.

use nexus_contract::json::MAX_DEPTH;
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_yaml::Value as Yaml;

/// Reads the first document, which must be a mapping or empty.
pub fn parse(text: &str) -> Result<Map<String, Value>, String> {
    refuse_runaway_brackets(text)?;
    match plain(
        nexus_contract::yaml::read(text, first_document).map_err(|error| explain(&error, text))?,
    )? {
        Value::Null => Ok(Map::new()),
        Value::Object(root) => Ok(root),
        _ => Err("the document must be a YAML mapping, with keys such as `plugins`".to_owned()),
    }
}

fn first_document(text: &str) -> serde_yaml::Result<Yaml> {
    serde_yaml::Deserializer::from_str(text)
        .next()
        .map_or(Ok(Yaml::Null), Yaml::deserialize)
}

fn explain(error: &serde_yaml::Error, text: &str) -> String {
    let message = error.to_string();
    if message.contains("recursion limit") {
        format!("{message}; a config may nest {MAX_DEPTH} levels deep")
    } else if message.contains("repetition limit") {
        format!("{message}; the aliases expand to over 100 times the document")
    } else if message.contains("invalid value: string") {
        // The parser would quote the value, which might be a key.
        let line = error.location().map_or(1, |at| at.line());
        format!("line {line}: the value does not fit its tag; remove the tag")
    } else if message.contains("cannot start any token")
        && let Some(at) = error.location()
    {
        let cause = match text
            .lines()
            .nth(at.line() - 1)
            .and_then(|line| line.chars().nth(at.column() - 1))
        {
            Some('\t') => "a tab; indent with spaces".to_owned(),
            Some(other) => format!("text cannot start with {other:?}; quote it or remove it"),
            None => return message,
        };
        format!("line {} column {}: {cause}", at.line(), at.column())
    } else {
        message
    }
}

/// The scanner takes quadratic time over open brackets, and checks depth only afterwards. Brackets
/// may sit in a string, so a suspect text is parsed just up to the suspect point.
fn refuse_runaway_brackets(text: &str) -> Result<(), String> {
    let mut depth = 0_usize;
    let suspect = text.bytes().position(|byte| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > 8 * MAX_DEPTH
    });
    match suspect.map(|end| first_document(&text[..end])) {
        Some(Err(error)) if error.to_string().contains("recursion limit") => {
            Err(explain(&error, text))
        }
        _ => Ok(()),
    }
}

fn plain(yaml: Yaml) -> Result<Value, String> {
    Ok(match yaml {
        Yaml::Null => Value::Null,
        Yaml::Bool(flag) => flag.into(),
        Yaml::Number(number) if number.is_nan() || number.is_infinite() => {
            number.to_string().into()
        }
        Yaml::Number(number) => serde_json::to_value(number).map_err(|error| error.to_string())?,
        Yaml::String(text) => text.into(),
        Yaml::Sequence(items) => items.into_iter().map(plain).collect::<Result<_, _>>()?,
        Yaml::Mapping(entries) => merged(entries)?.into(),
        Yaml::Tagged(tagged) => plain(tagged.value)?,
    })
}

/// The mapping's own keys win over merged ones, and earlier merges over later ones.
fn merged(entries: serde_yaml::Mapping) -> Result<Map<String, Value>, String> {
    let mut map = Map::with_capacity(entries.len());
    for (key, value) in entries {
        let key = match plain(key)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        map.insert(key, plain(value)?);
    }
    let sources = match map.shift_remove("<<") {
        None => Vec::new(),
        Some(Value::Array(several)) => several,
        Some(one) => vec![one],
    };
    for source in sources {
        let Value::Object(source) = source else {
            return Err("`<<` must merge a mapping or a list of mappings".to_owned());
        };
        for (key, value) in source {
            map.entry(key).or_insert(value);
        }
    }
    Ok(map)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn merges_chain_and_own_keys_win() {
        let root =
            parse("a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: [*b, {x: 3, z: 3}]}").unwrap();
        assert_eq!(root["c"], json!({ "x": 1, "y": 2, "z": 3 }));
    }

    #[test]
    fn an_empty_document_is_an_empty_mapping() {
        for text in ["", "# nothing\n", "---\n"] {
            assert_eq!(parse(text), Ok(Map::new()), "{text:?}");
        }
    }

    #[test]
    fn a_stray_character_is_named() {
        assert_eq!(
            parse("é: 1\nb:\n\tc: 1").unwrap_err(),
            "line 3 column 1: a tab; indent with spaces"
        );
        assert!(
            parse("```yaml\na: 1")
                .unwrap_err()
                .starts_with("line 1 column 1: text cannot start with '`'")
        );
        assert!(
            parse("é: @me")
                .unwrap_err()
                .starts_with("line 1 column 4: text cannot start with '@'")
        );
    }

    #[test]
    fn deep_brackets_are_refused_unless_they_are_text() {
        let brackets = "[".repeat(200_000);
        assert!(
            parse(&format!("a: {brackets}"))
                .unwrap_err()
                .contains("128 levels")
        );
        assert_eq!(parse(&format!("a: '{brackets}'")).unwrap()["a"], brackets);
    }
}
