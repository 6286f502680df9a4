//! The request, parsed strictly.

use nexus_contract::json;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Response, SCHEMA};
use crate::failure::{ErrorCode, Failure};
use crate::stderr;

pub const MAX_REQUEST_BYTES: usize = 64 << 20;
pub const MAX_CONFIG_BYTES: usize = 8 << 20;

/// Each value is read on its own, so that an error can name its field.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Fields<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    config_path: Option<&'a RawValue>,
    config_inline: Option<&'a RawValue>,
    user_input: Option<&'a RawValue>,
    max_turns: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
}

pub struct Request {
    pub config: ConfigSource,
    pub user_input: String,
    pub max_turns: u64,
    /// Compact, and never empty.
    pub metadata: Option<Box<RawValue>>,
}

pub enum ConfigSource {
    Path(String),
    Inline(String),
}

pub enum Rejection {
    /// It could not be understood at all.
    Malformed(String),
    /// It parsed, and breaks a rule. The metadata goes back.
    Invalid(String, Option<Box<RawValue>>),
}

impl Rejection {
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Malformed(_) => 2,
            Self::Invalid(..) => 1,
        }
    }

    pub fn at_line(mut self, line: u64) -> Self {
        let (Self::Malformed(message) | Self::Invalid(message, _)) = &mut self;
        message.insert_str(0, &format!("line {line}: "));
        self
    }

    pub fn into_response(self) -> Response {
        let (message, metadata) = match self {
            Self::Malformed(message) => (message, None),
            Self::Invalid(message, metadata) => (message, metadata),
        };
        Response::failed(Failure::new(ErrorCode::InvalidRequest, message), metadata)
    }
}

impl Request {
    pub fn parse(text: &str) -> Result<Self, Rejection> {
        let text = json::non_finite_as_null(text);
        let fields = fields(&text)?;
        let schema = integer("schema", fields.schema)?;
        let config_path = string("config_path", fields.config_path)?;
        let config_inline = string("config_inline", fields.config_inline)?;
        let user_input = string("user_input", fields.user_input)?;
        let max_turns = integer("max_turns", fields.max_turns)?;
        let metadata = fields.metadata.map(compact_metadata).transpose()?.flatten();
        let invalid = |message: &str| Rejection::Invalid(message.to_owned(), metadata.clone());

        match schema {
            Some(schema) if schema == i64::from(SCHEMA) => {}
            Some(other) => {
                return Err(invalid(&format!(
                    "schema {other} is not supported; send \"schema\": {SCHEMA}"
                )));
            }
            None => {
                return Err(invalid(&format!(
                    "schema is required; send \"schema\": {SCHEMA}"
                )));
            }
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
        let user_input =
            user_input.ok_or_else(|| invalid("user_input is required, and must not be empty"))?;
        let max_turns = u64::try_from(max_turns.unwrap_or(0))
            .map_err(|_| invalid("max_turns must not be negative; 0 is no cap"))?;
        Ok(Self {
            config,
            user_input,
            max_turns,
            metadata,
        })
    }
}

fn malformed(cause: &str) -> Rejection {
    Rejection::Malformed(format!(
        "the request is malformed: {}",
        stderr::one_line(cause)
    ))
}

fn fields(text: &str) -> Result<Fields<'_>, Rejection> {
    let refuse = |what| {
        Err(Rejection::Malformed(format!(
            "the request is {what}; send one JSON object"
        )))
    };
    match text.trim_start().chars().next() {
        None => refuse("empty"),
        // Serde would take an array's items for the fields, in order.
        Some('[') => refuse("an array"),
        Some(_) => serde_json::from_str::<Option<Fields>>(text)
            .map(Option::unwrap_or_default)
            .map_err(|error| malformed(&error.to_string())),
    }
}

/// An empty one counts as absent.
fn string(name: &str, value: Option<&RawValue>) -> Result<Option<String>, Rejection> {
    let Some(value) = value else { return Ok(None) };
    let text: String = serde_json::from_str(&json::decode_surrogates(value.get()))
        .map_err(|_| malformed(&format!("{name}: expected a string")))?;
    Ok((!text.is_empty()).then_some(text))
}

fn integer(name: &str, value: Option<&RawValue>) -> Result<Option<i64>, Rejection> {
    let read =
        |value: &RawValue| i64::try_from(json::whole_number(&value.get().parse().ok()?)?).ok();
    value
        .map(|value| read(value).ok_or_else(|| malformed(&format!("{name}: expected an integer"))))
        .transpose()
}

/// An empty object counts as absent.
fn compact_metadata(metadata: &RawValue) -> Result<Option<Box<RawValue>>, Rejection> {
    if !metadata.get().starts_with('{') {
        return Err(malformed("metadata must be a JSON object"));
    }
    let too_deep = || {
        Rejection::Malformed(format!(
            "metadata nests deeper than the limit of {} levels",
            json::MAX_DEPTH
        ))
    };
    let compact = json::compact(metadata).ok_or_else(too_deep)?;
    Ok((compact.get() != "{}").then_some(compact))
}
