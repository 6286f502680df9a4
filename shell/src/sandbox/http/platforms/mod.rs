//! Where models run. Each platform is one file, which finds its address and its credentials
//! through the [`Keyring`], and says how a call is addressed. What a call says is the engine's.

mod azure;
mod bedrock;
mod direct;
mod vertex;

use serde_json::{Map, Value};

use super::address::Address;
use super::endpoint::Endpoint;
use super::keyring::Keyring;
use crate::effects::grants::Refusal;
use crate::effects::http::{Connect, Platform};
use crate::env::variable;
use crate::failure::Failure;
use crate::sandbox::Capabilities;

/// These hold keys in every run, whichever provider it uses.
pub const KEY_VARIABLES: [&str; 13] = [
    "ANTHROPIC_API_KEY",
    direct::ANTHROPIC_TOKEN,
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    azure::KEY,
    azure::TOKEN,
    azure::CLIENT_SECRET,
    bedrock::TOKEN,
    bedrock::SECRET,
    bedrock::SESSION_TOKEN,
    vertex::TOKENS[0],
    vertex::TOKENS[1],
];

pub fn connect(
    call: &Connect,
    capabilities: &mut Capabilities,
) -> Result<Result<Endpoint, Vec<Refusal>>, Failure> {
    let mut keyring = Keyring::new(capabilities);
    let keys = &mut keyring;
    let found = match &call.platform {
        Platform::Direct => direct::connect(call, keys),
        Platform::Azure(settings) => azure::connect(call, settings, keys),
        Platform::Bedrock(settings) => bedrock::connect(call, settings, keys),
        Platform::Vertex(settings) => vertex::connect(call, settings, keys),
    };
    keyring.settle(found)
}

fn base_url(call: &Connect) -> Result<Option<Address>, Refusal> {
    let url = call.base_url.as_deref();
    url.map(|url| Address::parse("base_url", url)).transpose()
}

/// A setting that is no credential: the config's, or else the first of these variables.
fn setting(given: &Option<String>, variables: &[&str]) -> Option<String> {
    given
        .clone()
        .or_else(|| variables.iter().find_map(|name| variable(name)))
}

/// On a cloud, a Messages body names its version in place of its model. `also_drop` goes too.
fn rehouse_messages(body: &mut String, version: &str, also_drop: &[&str]) -> Result<(), String> {
    let mut fields: Map<String, Value> =
        serde_json::from_str(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    fields.retain(|name, _| name != "model" && !also_drop.contains(&name.as_str()));
    fields.insert("anthropic_version".to_owned(), version.into());
    *body = Value::Object(fields).to_string();
    Ok(())
}
