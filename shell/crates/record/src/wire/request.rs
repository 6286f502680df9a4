//! The request, parsed strictly.

use std::fmt;

use nexus_base::{Cause, Failure};
use nexus_contract::events::{Part, PastMessage};
use nexus_contract::json;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::extras::Fields2;
use super::fields::{Fault, integer, invalid, malformed, string};
use super::response::{Response, Schema};
use crate::input::Schema2Input;

pub const MAX_REQUEST_BYTES: usize = 64 << 20;
pub const MAX_CONFIG_BYTES: usize = 8 << 20;

pub struct Request {
    pub config: ConfigSource,
    /// What the user said. With `messages`, the text of the user's last.
    pub user_input: String,
    pub max_turns: u64,
    /// Compact, and never empty.
    pub metadata: Option<Box<RawValue>>,
    /// What schema 2 adds.
    pub extras: Option<Schema2Input>,
}

pub enum ConfigSource {
    Path(String),
    Inline(String),
}

pub struct Rejection {
    fault: Fault,
    schema: Schema,
    metadata: Option<Box<RawValue>>,
}

impl Rejection {
    /// The rejection of input whose schema is not known.
    pub fn malformed(message: String) -> Self {
        Self {
            fault: Fault::Malformed(message),
            schema: Schema::One,
            metadata: None,
        }
    }

    pub fn exit_status(&self) -> u8 {
        match self.fault {
            Fault::Malformed(_) => 2,
            Fault::Invalid(_) => 1,
        }
    }

    pub fn at_line(mut self, line: u64) -> Self {
        let (Fault::Malformed(message) | Fault::Invalid(message)) = &mut self.fault;
        message.insert_str(0, &format!("line {line}: "));
        self
    }

    pub fn into_response(self) -> Response {
        let (message, metadata) = match self.fault {
            Fault::Malformed(message) => (message, None),
            Fault::Invalid(message) => (message, self.metadata),
        };
        Response::failed(Failure::new(Cause::Request, message), metadata).in_schema(self.schema)
    }
}

impl Request {
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        Self::parse_for(text, false)
    }

    pub fn parse_for_session(text: &str) -> Result<Self, Rejection> {
        Self::parse_for(text, true)
    }

    pub fn schema(&self) -> Schema {
        if self.extras.is_some() {
            Schema::Two
        } else {
            Schema::One
        }
    }

    fn parse_for(text: &str, is_session: bool) -> Result<Self, Rejection> {
        let text = json::non_finite_as_null(text);
        let (schema, mut metadata) = (claimed_schema(&text), None);
        Self::read(&text, schema, is_session, &mut metadata).map_err(|fault| Rejection {
            fault,
            schema,
            metadata,
        })
    }

    /// Sets `metadata` as soon as it is known, for a rejection to echo.
    fn read(
        text: &str,
        claimed: Schema,
        is_session: bool,
        metadata: &mut Option<Box<RawValue>>,
    ) -> Result<Self, Fault> {
        let (fields, more) = match claimed {
            Schema::One => (fields(text)?, None),
            Schema::Two => fields::<Fields2>(text).map(|all| (all.of_schema_1(), Some(all)))?,
        };
        let schema = integer("schema", fields.schema)?;
        let config_path = string("config_path", fields.config_path)?;
        let config_inline = string("config_inline", fields.config_inline)?;
        let user_input = string("user_input", fields.user_input)?;
        let max_turns = integer("max_turns", fields.max_turns)?;
        *metadata = fields.metadata.map(compact_metadata).transpose()?.flatten();
        let extras = more.map(|more| more.extras(is_session)).transpose()?;

        let usual = if is_session { 2 } else { 1 };
        let advice = format!("send \"schema\": {usual}");
        match schema {
            Some(1) if is_session => {
                return Err(invalid(format!("schema 1 has no sessions; {advice}")));
            }
            Some(1 | 2) => {}
            Some(other) => {
                return Err(invalid(format!(
                    "schema {other} is not supported; {advice}"
                )));
            }
            None => return Err(invalid(format!("schema is required; {advice}"))),
        }
        let config = match (config_path, config_inline) {
            (Some(path), None) => ConfigSource::Path(path),
            (None, Some(inline)) => ConfigSource::Inline(inline),
            (Some(_), Some(_)) => {
                return Err(invalid(
                    "config_path and config_inline are both set; send exactly one",
                ));
            }
            (None, None) => {
                return Err(invalid(
                    "config_path or config_inline is required; send exactly one",
                ));
            }
        };
        let user_input = match (
            user_input,
            extras.as_ref().map(|extras| &extras.messages[..]),
        ) {
            (Some(input), None | Some([])) => input,
            (Some(_), Some(_)) => {
                return Err(invalid(
                    "user_input and messages are both set; send exactly one",
                ));
            }
            (None, None) => return Err(invalid("user_input is required, and must not be empty")),
            (None, Some([])) => {
                return Err(invalid(
                    "user_input or messages is required, and must not be empty",
                ));
            }
            (None, Some(messages)) => last_input(messages),
        };
        let max_turns = u64::try_from(max_turns.unwrap_or(0))
            .map_err(|_| invalid("max_turns must not be negative; 0 is no cap"))?;
        Ok(Self {
            config,
            user_input,
            max_turns,
            metadata: metadata.take(),
            extras,
        })
    }
}

fn last_input(messages: &[PastMessage]) -> String {
    let text = |said: &PastMessage| match said {
        PastMessage::User(parts) => Some(Part::text_of(parts)),
        PastMessage::System(_) | PastMessage::Assistant(_) => None,
    };
    messages.iter().rev().find_map(text).unwrap_or_default()
}

/// The schema that a request names. It decides which fields are known, and the form of the response,
/// even to a faulty request.
fn claimed_schema(text: &str) -> Schema {
    struct Claim<'a>(&'a mut Schema);

    impl<'de> Visitor<'de> for Claim<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
            while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
                if name == "schema" {
                    if value.get().trim_matches('"').parse() == Ok(2.0) {
                        *self.0 = Schema::Two;
                    }
                    break;
                }
            }
            Ok(())
        }
    }

    let mut schema = Schema::One;
    // A claim stands whatever follows it. The full reading reports the faults.
    let _ = serde_json::Deserializer::from_str(text).deserialize_map(Claim(&mut schema));
    schema
}

fn fields<'a, T: Default + Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    let refuse = |what| {
        Err(Fault::Malformed(format!(
            "the request is {what}; send one JSON object"
        )))
    };
    match text.trim_start().chars().next() {
        None => refuse("empty"),
        // Serde would take an array's items for the fields, in order.
        Some('[') => refuse("an array"),
        Some(_) => serde_json::from_str::<Option<T>>(text)
            .map(Option::unwrap_or_default)
            .map_err(|error| malformed(&error.to_string())),
    }
}

/// An empty object counts as absent.
fn compact_metadata(metadata: &RawValue) -> Result<Option<Box<RawValue>>, Fault> {
    if !metadata.get().starts_with('{') {
        return Err(malformed("metadata must be a JSON object"));
    }
    let too_deep = || {
        Fault::Malformed(format!(
            "metadata nests deeper than the limit of {} levels",
            json::MAX_DEPTH
        ))
    };
    let compact = json::compact(metadata).ok_or_else(too_deep)?;
    Ok((compact.get() != "{}").then_some(compact))
}
