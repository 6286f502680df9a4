//! The checks that every API's admission is made of. A field that is null counts as left out.

use std::borrow::Cow;

use serde_json::Value;

use crate::denial::{Denial, DenialKind};
use crate::prompt::{MEDIA, joined, text};

/// The tiers that are billed at the list price.
const USUAL_TIERS: [&str; 3] = ["auto", "default", "standard_only"];

pub type Checked<T = ()> = Result<T, Denial>;

/// Refuses a field that `is_known` does not accept, and what is no object.
pub fn fields_where(value: &Value, is_known: impl Fn(&str) -> bool) -> Checked {
    let mut given = match value {
        Value::Null => return Ok(()),
        Value::Object(fields) => fields.iter(),
        _ => return Err(DenialKind::Content.saying("another value where an object belongs")),
    };
    match given.find(|(name, value)| !value.is_null() && !is_known(name)) {
        Some((name, _)) => Err(Denial::of("field", name)),
        None => Ok(()),
    }
}

pub fn fields(value: &Value, known: &[&str]) -> Checked {
    fields_where(value, |name| known.contains(&name))
}

pub fn list(value: &Value) -> Checked<&[Value]> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(DenialKind::Content.saying("another value where a list belongs")),
    }
}

/// The type that an object names, or else the `usual` one.
pub fn kind<'a>(value: &'a Value, usual: &'a str) -> &'a str {
    match &value["type"] {
        Value::Null if value.is_object() => usual,
        named => text(named),
    }
}

/// The text of content that is a string, or a list of parts.
pub fn content<'a>(
    value: &'a Value,
    mut part: impl FnMut(&'a Value) -> Checked<Option<&'a str>>,
) -> Checked<Cow<'a, str>> {
    if let Some(text) = value.as_str() {
        return Ok(text.into());
    }
    let parts = list(value)?.iter().filter_map(|it| part(it).transpose());
    Ok(joined(&parts.collect::<Checked<Vec<_>>>()?))
}

/// Admits media whose URL holds the bytes themselves.
pub fn inline(url: &Value, field: &str) -> Checked<Option<&'static str>> {
    match url.as_str() {
        Some(url) if url.starts_with("data:") => Ok(Some(MEDIA)),
        _ => Err(DenialKind::Content.saying(format!(
            "media by URL or by id; give a `data:` URL as `{field}`"
        ))),
    }
}

/// A file's bytes may come as bare base64, which has no colon as a URL has.
pub fn inline_file(data: &Value) -> Checked<Option<&'static str>> {
    match data.as_str() {
        Some(base64) if !base64.contains(':') => Ok(Some(MEDIA)),
        _ => inline(data, "file_data"),
    }
}

/// Only one reply would be journaled, and all would be billed.
pub fn one_reply(count: &Value, field: &str) -> Checked {
    if count.is_null() || count == 1 {
        return Ok(());
    }
    Err(DenialKind::Content.saying(format!("several replies to one call; leave out `{field}`")))
}

pub fn usual_tier(body: &Value) -> Checked {
    match &body["service_tier"] {
        tier if tier.is_null() || USUAL_TIERS.contains(&text(tier)) => Ok(()),
        tier => Err(Denial::of("service_tier", text(tier))),
    }
}
