//! The fields that both schemas have, and what can be wrong with one.

use nexus_base::stderr;
use nexus_contract::json;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A request's fields. Each value is read on its own, so that an error can name its field.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Fields<'a> {
    #[serde(borrow)]
    pub schema: Option<&'a RawValue>,
    pub config_path: Option<&'a RawValue>,
    pub config_inline: Option<&'a RawValue>,
    pub user_input: Option<&'a RawValue>,
    pub max_turns: Option<&'a RawValue>,
    pub metadata: Option<&'a RawValue>,
}

pub enum Fault {
    /// It could not be understood at all.
    Malformed(String),
    /// It parsed, and breaks a rule. The metadata goes back.
    Invalid(String),
}

pub fn malformed(cause: &str) -> Fault {
    Fault::Malformed(format!(
        "the request is malformed: {}",
        stderr::one_line(cause)
    ))
}

pub fn invalid(message: impl Into<String>) -> Fault {
    Fault::Invalid(message.into())
}

/// An empty one counts as absent.
pub fn string(name: &str, value: Option<&RawValue>) -> Result<Option<String>, Fault> {
    let Some(value) = value else { return Ok(None) };
    let text: String = serde_json::from_str(&json::decode_surrogates(value.get()))
        .map_err(|_| malformed(&format!("{name}: expected a string")))?;
    Ok((!text.is_empty()).then_some(text))
}

pub fn integer(name: &str, value: Option<&RawValue>) -> Result<Option<i64>, Fault> {
    let read =
        |value: &RawValue| i64::try_from(json::whole_number(&value.get().parse().ok()?)?).ok();
    value
        .map(|value| read(value).ok_or_else(|| malformed(&format!("{name}: expected an integer"))))
        .transpose()
}
