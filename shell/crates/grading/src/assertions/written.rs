//! YAML takes `0x1F` for 31 and `1.10` for 1.1, but an expected value means what its author wrote.
//! So a file is read twice, the second time for each scalar's own text.

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_yaml::Value;

use super::assertion::printed;

/// The keys whose values are text, whatever they look like.
const TEXT_KEYS: [&str; 14] = [
    "args_regex",
    "contains",
    "contains_any",
    "equals",
    "not_contains",
    "not_equals",
    "not_regex",
    "number",
    "regex",
    "rubric",
    "run",
    "tolerance",
    "tool",
    "tools",
];
/// The keys whose values are compared with JSON.
const DATA_KEYS: [&str; 2] = ["args", "where"];
const SCHEMA_KEY: &str = "json_schema";

/// Whether the key's value is the user's own data, and no setting of ours.
pub fn is_free_form(key: &str) -> bool {
    DATA_KEYS.contains(&key) || key == SCHEMA_KEY
}

/// Respells the expected values in `tree`, which was parsed from `text`.
pub fn restore(tree: &mut Value, text: &str) -> serde_yaml::Result<()> {
    if tree.is_null() {
        return Ok(());
    }
    let text = nexus_contract::json::decode_surrogates(text);
    // JSON may hold these in a string, and YAML may not. What a string holds is not used here.
    let text = text.replace(
        |letter: char| letter.is_control() && !letter.is_ascii_whitespace() || letter >= '\u{fffe}',
        "_",
    );
    Node(tree, Meaning::Setting, &text).deserialize(serde_yaml::Deserializer::from_str(&text))
}

/// What a value in a file of assertions is to its author.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Setting,
    Text,
    Data,
    Schema,
}

impl Meaning {
    /// That of the value of a key, in a mapping that has this one.
    pub fn under(self, key: &Value) -> Self {
        match key.as_str() {
            _ if self != Self::Setting => self,
            Some(key) if TEXT_KEYS.contains(&key) => Self::Text,
            Some(key) if DATA_KEYS.contains(&key) => Self::Data,
            Some(SCHEMA_KEY) => Self::Schema,
            _ => self,
        }
    }

    /// Whether a scalar that YAML read as `value` is to be the string `written`.
    fn keeps_text(self, value: &Value, written: &str) -> bool {
        let as_json = serde_json::from_str::<serde_json::Value>(written);
        match self {
            Self::Setting => false,
            Self::Text => true,
            Self::Data => !value.is_null() && !as_json.is_ok_and(|json| printed(&json) == written),
            Self::Schema => value.is_number() && as_json.is_err(),
        }
    }
}

/// A part of the tree, and the whole text that it was parsed from.
struct Node<'a>(&'a mut Value, Meaning, &'a str);

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Sequence(_) => node.deserialize_seq(self),
            Value::Mapping(_) => node.deserialize_map(self),
            Value::String(_) | Value::Tagged(_) => IgnoredAny::deserialize(node).map(drop),
            Value::Null | Value::Bool(_) | Value::Number(_) => {
                let written = String::deserialize(node)?;
                if self.1 == Meaning::Text && written.is_empty() {
                    return Err(D::Error::custom(
                        "a value is missing; if it starts with `#`, put it in quotes",
                    ));
                }
                if self.1.keeps_text(self.0, &written) {
                    *self.0 = written.into();
                }
                Ok(())
            }
        }
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("what the first reading found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut known = self.0.as_sequence_mut().into_iter().flatten();
        known.try_for_each(|item| {
            items
                .next_element_seed(Node(item, self.1, self.2))
                .map(drop)
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let has_one_setting = self.0.as_mapping().is_some_and(|keys| keys.len() == 2);
        for (key, value) in self.0.as_mapping_mut().into_iter().flatten() {
            if key.is_mapping() || key.is_sequence() {
                entries.next_entry::<IgnoredAny, IgnoredAny>()?;
                continue;
            }
            let written = entries.next_key::<String>()?.unwrap_or_default();
            let was_null = value.is_null();
            if was_null && is_after_a_comma(&written, self.2) {
                return Err(A::Error::custom(format!(
                    "the comma before `{}` ends a value; put text that has a comma in quotes, or a list in [ ]",
                    nexus_base::clip(&written)
                )));
            }
            entries.next_value_seed(Node(value, self.1.under(key), self.2))?;
            // Beside other settings, this is how a program writes one that it does not use.
            if was_null && !has_one_setting {
                *value = Value::Null;
            }
        }
        Ok(())
    }
}

/// In `{contains: a, b}`, YAML takes `b` for a key with no value, which would check nothing.
fn is_after_a_comma(key: &str, text: &str) -> bool {
    let is_padding = |it: char| it.is_whitespace() || it == '"' || it == '\'';
    text.match_indices(key).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + key.len()..]);
        before.trim_end_matches(is_padding).ends_with(',')
            && after.trim_start_matches(is_padding).starts_with([',', '}'])
    })
}
