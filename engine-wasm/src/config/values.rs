//! The value types that many plugins share.

use std::time::Duration;

use nexus_contract::duration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A whole number, 1 or more.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "u64")]
pub struct Count(pub u64);

impl TryFrom<u64> for Count {
    type Error = &'static str;

    fn try_from(count: u64) -> Result<Self, Self::Error> {
        if count == 0 {
            Err("must be 1 or more")
        } else {
            Ok(Self(count))
        }
    }
}

impl Count {
    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

/// A duration such as `1m30s`.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        // Go's YAML takes a bare 0 for a duration.
        if value == 0 {
            return Ok(Self(Duration::ZERO));
        }
        duration::parse(
            value
                .as_str()
                .ok_or("expected a duration with its unit, such as 30s")?,
        )
        .map(Self)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        duration::format(span.0)
    }
}

shapes! {
    /// A list of strings, or a lone one.
    #[derive(Clone)]
    pub enum Strings { Text(String), List(Vec<String>) }
}

impl Default for Strings {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl Strings {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::Text(one) => std::slice::from_ref(one),
            Self::List(many) => many,
        }
    }
}

/// A block in which an unknown key is a warning, because Go Nexus lets it pass.
#[derive(Default, Deserialize)]
pub struct Open<T>(pub T);

/// Serde tells a deserializer nothing of a wrapper but its name.
pub(super) const OPEN_BLOCK: &str = "Open";

#[cfg(test)]
mod schemas {
    use std::borrow::Cow;

    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

    use super::{Count, Open, Span};

    impl JsonSchema for Count {
        fn schema_name() -> Cow<'static, str> {
            "Count".into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({ "type": "integer", "minimum": 1 })
        }
    }

    impl JsonSchema for Span {
        fn schema_name() -> Cow<'static, str> {
            "Span".into()
        }

        fn json_schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({ "type": "string", "title": "duration", "pattern": "^[+-]?(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$" })
        }
    }

    impl<T: JsonSchema> JsonSchema for Open<T> {
        fn schema_name() -> Cow<'static, str> {
            format!("Open{}", T::schema_id()).into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            let mut schema = T::json_schema(generator);
            schema.remove("additionalProperties");
            schema
        }
    }
}
