//! The request, parsed strictly.

use std::fs::File;

use nexus_contract::json;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ErrorCode, Failure, Response, SCHEMA};
use crate::deadline::Deadline;
use crate::text;

pub const MAX_REQUEST_BYTES: usize = 64 << 20;
pub const MAX_CONFIG_BYTES: usize = 8 << 20;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(deny_unknown_fields)]
pub struct Fields {
    schema: Option<i64>,
    config_path: Option<String>,
    config_inline: Option<String>,
    user_input: Option<String>,
    max_turns: Option<i64>,
    metadata: Option<Box<RawValue>>,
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
        let Fields {
            schema,
            config_path,
            config_inline,
            user_input,
            max_turns,
            metadata,
        } = fields(text).map_err(Rejection::Malformed)?;
        let metadata = metadata
            .as_deref()
            .map(compact_metadata)
            .transpose()
            .map_err(Rejection::Malformed)?
            .flatten();
        let invalid = |message: &str| Rejection::Invalid(message.to_owned(), metadata.clone());
        let present = |field: Option<String>| field.filter(|text| !text.is_empty());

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
        let config = match (present(config_path), present(config_inline)) {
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
        let user_input = present(user_input)
            .ok_or_else(|| invalid("user_input is required, and must not be empty"))?;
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

fn fields(text: &str) -> Result<Fields, String> {
    match text.trim_start().chars().next() {
        None => Err("the request is empty; send one JSON object".to_owned()),
        // Serde would take an array's items for the fields, in order.
        Some('[') => Err("the request is an array; send one JSON object".to_owned()),
        Some(_) => serde_json::from_str::<Option<Fields>>(text)
            .map(Option::unwrap_or_default)
            .map_err(|error| {
                let cause = error
                    .to_string()
                    .replace("struct Fields", "a JSON object")
                    .replace("i64", "an integer");
                let field = mistyped_field(text)
                    .map(|name| format!("{name}: "))
                    .unwrap_or_default();
                format!(
                    "the request is malformed: {field}{}",
                    crate::stderr::one_line(&cause)
                )
            }),
    }
}

/// Serde's message for a wrong type gives a position, and not the field.
fn mistyped_field(text: &str) -> Option<&'static str> {
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_str(text).ok()?;
    let given = |name: &str| object.get(name).filter(|value| !value.is_null());
    let integer = ["schema", "max_turns"]
        .into_iter()
        .find(|name| given(name).is_some_and(|value| !value.is_i64()));
    integer.or(["config_path", "config_inline", "user_input"]
        .into_iter()
        .find(|name| given(name).is_some_and(|value| !value.is_string())))
}

fn compact_metadata(metadata: &RawValue) -> Result<Option<Box<RawValue>>, String> {
    if !metadata.get().starts_with('{') {
        return Err("the request is malformed: metadata must be a JSON object".to_owned());
    }
    let compact = json::compact(metadata).ok_or(format!(
        "metadata nests deeper than the limit of {} levels",
        json::MAX_DEPTH
    ))?;
    Ok(Some(compact).filter(|compact| compact.get() != "{}"))
}

impl ConfigSource {
    /// The config's text, with its line endings normalised.
    pub fn load(self, deadline: &Deadline) -> Result<String, Failure> {
        let failed = |cause| Failure::new(ErrorCode::ConfigLoad, format!("config load: {cause}"));
        let text = match self {
            Self::Inline(text) if text.len() > MAX_CONFIG_BYTES => {
                return Err(failed(format!(
                    "config_inline is over the limit of {} MiB",
                    MAX_CONFIG_BYTES >> 20
                )));
            }
            Self::Inline(text) => text,
            Self::Path(name) => {
                let path = text::expand_home(&name);
                let is_regular = path.is_file();
                let read = move || text::read(File::open(path)?, MAX_CONFIG_BYTES);
                // Opening a pipe blocks until someone writes to it.
                if is_regular {
                    read()
                } else {
                    deadline.race(read)?
                }
                .map_err(|error| failed(format!("cannot read {name}: {error}")))?
            }
        };
        Ok(text::unix_lines(&text))
    }
}
