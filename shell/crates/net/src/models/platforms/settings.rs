//! What the platforms read from a provider's settings in the same way.

use nexus_base::variable;
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::Connect;
use serde_json::{Map, Value};

use crate::address::Address;

pub fn base_url(call: &Connect) -> Result<Option<Address>, Refusal> {
    let url = call.base_url.as_deref();
    url.map(|url| Address::parse("base_url", url)).transpose()
}

/// A setting that is no credential: the config's, or else the first of these variables.
pub fn setting(given: &Option<String>, variables: &[&str]) -> Option<String> {
    given
        .clone()
        .or_else(|| variables.iter().find_map(|name| variable(name)))
}

/// Adapts a Messages body to a cloud, where it names its version in place of its model. `also_drop` goes too.
pub fn adapt_messages_body(
    body: &mut String,
    version: &str,
    also_drop: &[&str],
) -> Result<(), String> {
    let mut fields: Map<String, Value> =
        serde_json::from_str(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    fields.retain(|name, _| name != "model" && !also_drop.contains(&name.as_str()));
    fields.insert("anthropic_version".to_owned(), version.into());
    *body = Value::Object(fields).to_string();
    Ok(())
}
