//! Claude on Amazon Bedrock, through `InvokeModel`.

use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Api, Bedrock, Connect, KeySource, SendRequest};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::settings::{adapt_messages_body, base_url, setting};
use crate::address::Address;
use crate::models::credentials::{AwsKeys, Credential};
use crate::models::endpoint::{Endpoint, Routes};
use crate::models::keyring::Keyring;

const TOKEN: &str = "AWS_BEARER_TOKEN_BEDROCK";
const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const URL_VARIABLES: [&str; 3] = [
    "ANTHROPIC_BEDROCK_BASE_URL",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "AWS_ENDPOINT_URL",
];
/// The one that goes with the `anthropic-version` of direct calls.
const VERSION: &str = "bedrock-2023-05-31";
const ESCAPED_IN_ID: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

struct BedrockRoutes(Address);

pub fn connect(
    call: &Connect,
    settings: &Bedrock,
    keys: &mut Keyring,
) -> Result<Endpoint, Refusal> {
    let region = setting(&settings.region, &["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let usual = region.as_deref().map(regional_address).transpose()?;
    let operators = Address::from_variables(&URL_VARIABLES)?.or(usual);
    let root = keys.choose_server(operators, base_url(call)?);
    let credential = credential(settings, region, keys)?;
    Ok(Endpoint::new(
        BedrockRoutes(root.ok_or_else(no_region)?),
        credential,
    ))
}

fn no_region() -> Refusal {
    Refusal::Missing("there is no region; set AWS_REGION, or give `bedrock.region`".to_owned())
}

/// A region's address. Only a region's shape will do: with `s3` there, the host would be somebody's bucket.
fn regional_address(region: &str) -> Result<Address, Refusal> {
    let is_made_of =
        |text: &str, kind: fn(&u8) -> bool| !text.is_empty() && text.as_bytes().iter().all(kind);
    let is_region = match region.split('-').collect::<Vec<_>>()[..] {
        [area, ref words @ .., number] if matches!(area.len(), 2 | 4) && !words.is_empty() => {
            let mut words = words.iter().chain([&area]);
            words.all(|word| is_made_of(word, u8::is_ascii_lowercase))
                && is_made_of(number, u8::is_ascii_digit)
        }
        _ => false,
    };
    if !is_region {
        let cause = "the region must be an AWS region's name, such as us-east-1";
        return Err(Refusal::Failed(cause.to_owned()));
    }
    let url = format!("https://bedrock-runtime.{region}.amazonaws.com");
    Address::parse("the region", &url)
}

fn credential(
    settings: &Bedrock,
    region: Option<String>,
    keys: &mut Keyring,
) -> Result<Option<Credential>, Refusal> {
    let names_keys = settings.access_key_id != KeySource::Usual;
    let names_token = settings.bearer_token != KeySource::Usual;
    if (names_token || !names_keys)
        && let Some(token) = keys.secret(&settings.bearer_token, &[TOKEN])
    {
        return Ok(Some(Credential::bearer(&token.value)));
    }
    let id = keys.secret(&settings.access_key_id, &[KEY_ID]);
    let secret = keys.secret(&settings.secret_access_key, &[SECRET]);
    // The operator's session token belongs to the operator's key.
    let is_operators = id.as_ref().is_none_or(|id| id.is_from(KEY_ID));
    let session_token = match &settings.session_token {
        KeySource::Usual if !is_operators => None,
        source => keys.secret(source, &[SESSION_TOKEN]),
    };
    let (Some(id), Some(secret)) = (id, secret) else {
        let advice = format!(
            "set {TOKEN}, or {KEY_ID} and AWS_SECRET_ACCESS_KEY; for a profile or a role, \
             `aws configure export-credentials --format env` prints them"
        );
        keys.nothing_found("AWS credential", &advice)?;
        return Ok(None);
    };
    Ok(Some(Credential::Signature(AwsKeys {
        access_key_id: id.value,
        secret_access_key: secret.value,
        session_token: session_token.map(|token| token.value),
        region: region.ok_or_else(no_region)?,
        service: "bedrock",
    })))
}

impl Routes for BedrockRoutes {
    fn url(&self, call: &mut SendRequest) -> Result<String, String> {
        if call.model.contains("..") || call.model.trim_matches('.').is_empty() {
            return Err("a Bedrock model's id cannot be empty or hold `..`".to_owned());
        }
        adapt_messages_body(&mut call.body, VERSION, &["stream"])?;
        let model = utf8_percent_encode(&call.model, ESCAPED_IN_ID);
        let action = if call.streams {
            "invoke-with-response-stream"
        } else {
            "invoke"
        };
        Ok(self.0.url(&format!("/model/{model}/{action}")))
    }

    /// The request's headers. `InvokeModel` takes one as a parameter: the format that the model is to
    /// reply in.
    fn headers(&self, _: Api) -> Vec<(&'static str, String)> {
        vec![("accept", "application/json".to_owned())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_can_only_name_one_of_bedrocks_hosts() {
        let host = |region| regional_address(region).ok().map(|address| address.host);
        assert_eq!(
            host("us-gov-west-1").unwrap(),
            "bedrock-runtime.us-gov-west-1.amazonaws.com"
        );
        for region in [
            "",
            "s3",
            "s3-us-west-2",
            "s3-external-1",
            "a.test/",
            "us-east-1.a",
        ] {
            assert_eq!(host(region), None, "{region}");
        }
    }
}
