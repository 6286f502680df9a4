//! Gemini and Claude on Google's Vertex AI.

use std::fs::File;

use nexus_base::{env, paths, text};
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Api, Connect, KeySource, SendRequest, Vendor, Vertex};
use nexus_record::wire::MAX_CONFIG_BYTES;

use super::direct::{gemini_model, gemini_path};
use super::settings::{adapt_messages_body, base_url, setting};
use crate::address::{Address, plain_name};
use crate::models::credentials::{Credential, GoogleKeyFile};
use crate::models::endpoint::{Endpoint, Routes};
use crate::models::keyring::{Key, Keyring};

const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const TOKENS: [&str; 2] = ["GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"];
const MESSAGES_VERSION: &str = "vertex-2023-10-16";

/// The variables are those of the vendor's own SDK, and the default location is Go Nexus's.
struct Publisher {
    name: &'static str,
    api_version: &'static str,
    url_variable: &'static str,
    project_variables: &'static [&'static str],
    location_variables: &'static [&'static str],
    default_location: &'static str,
}

const ANTHROPIC: Publisher = Publisher {
    name: "anthropic",
    api_version: "/v1",
    url_variable: "ANTHROPIC_VERTEX_BASE_URL",
    project_variables: &["ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"],
    location_variables: &["CLOUD_ML_REGION"],
    default_location: "us-east5",
};

const GOOGLE: Publisher = Publisher {
    name: "google",
    api_version: "/v1beta1",
    url_variable: "GOOGLE_VERTEX_BASE_URL",
    project_variables: &["GOOGLE_CLOUD_PROJECT"],
    location_variables: &["GOOGLE_CLOUD_LOCATION"],
    default_location: "us-central1",
};

struct VertexRoutes {
    root: Address,
    /// The path from the API's version to the publisher's name.
    publisher_path: String,
    quota_project: Option<String>,
}

pub fn connect(call: &Connect, settings: &Vertex, keys: &mut Keyring) -> Result<Endpoint, Refusal> {
    let publisher = match call.vendor {
        Vendor::Anthropic => ANTHROPIC,
        Vendor::Gemini | Vendor::Openai => GOOGLE,
    };
    let location = setting(&settings.location, publisher.location_variables)
        .unwrap_or_else(|| publisher.default_location.to_owned());
    let usual = regional_address(&location)?;
    let operators = Address::from_variables(&[publisher.url_variable])?.unwrap_or(usual);
    let root = keys.choose_server(Some(operators.clone()), base_url(call)?);
    let root = root.unwrap_or(operators);

    let (credential, file) = credential(settings, keys)?;
    let (files_project, quota_project) = file.map_or((None, None), |file| {
        (file.project_id, file.quota_project_id)
    });
    let project = setting(&settings.project, publisher.project_variables)
        .or(files_project)
        .or(quota_project.clone())
        .ok_or_else(|| {
            let names = publisher.project_variables.join(" or ");
            Refusal::Missing(format!(
                "there is no project; set {names}, or give `vertex.project`"
            ))
        })?;
    plain_name("the project's id", &project).map_err(Refusal::Failed)?;
    let has_version = ["/v1", "/v1beta1"].iter().any(|it| root.path.ends_with(it));
    let version = if has_version {
        ""
    } else {
        publisher.api_version
    };
    let name = publisher.name;
    let routes = VertexRoutes {
        publisher_path: format!(
            "{version}/projects/{project}/locations/{location}/publishers/{name}"
        ),
        quota_project: env::variable("GOOGLE_CLOUD_QUOTA_PROJECT").or(quota_project),
        root,
    };
    Ok(Endpoint::new(routes, credential))
}

fn regional_address(location: &str) -> Result<Address, Refusal> {
    let is_region = location.split_once('-').is_some_and(|(area, place)| {
        let words = [area, place.trim_end_matches(|it: char| it.is_ascii_digit())];
        let is_word =
            |word: &&str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase());
        words.iter().all(is_word)
    });
    let host = match location {
        "global" => "aiplatform".to_owned(),
        "us" | "eu" => format!("aiplatform.{location}.rep"),
        _ if is_region => format!("{location}-aiplatform"),
        _ => {
            let cause = "the location must be `global`, `us`, `eu` or a region such as us-east5";
            return Err(Refusal::Failed(cause.to_owned()));
        }
    };
    Address::parse("the location", &format!("https://{host}.googleapis.com"))
}

fn credential(
    settings: &Vertex,
    keys: &mut Keyring,
) -> Result<(Option<Credential>, Option<GoogleKeyFile>), Refusal> {
    let names_file = settings.key_file != KeySource::Usual;
    let names_token = settings.access_token != KeySource::Usual;
    if (names_token || !names_file)
        && let Some(token) = keys.secret(&settings.access_token, &TOKENS)
    {
        return Ok((Some(Credential::bearer(&token.value)), None));
    }
    let Some(given) = keys.value(&settings.key_file, &[KEY_FILE]) else {
        let advice = format!("set {KEY_FILE} to a key file, or {} to a token", TOKENS[0]);
        keys.nothing_found("Google credential", &advice)?;
        return Ok((None, None));
    };
    let is_text = given.value.starts_with('{');
    let name = match &given.variable {
        Some(variable) => format!("the key file in {variable}"),
        None if is_text => "the config's key file".to_owned(),
        None => format!("the key file {}", given.value),
    };
    let unusable = |cause: String| Refusal::Failed(format!("cannot use {name}: {cause}"));
    let text = match &given {
        _ if is_text => given.value.clone(),
        Key {
            variable: None,
            value,
        } => keys.read_granted(value)?,
        Key { value, .. } => File::open(paths::expand_home(value))
            .and_then(|file| text::read(file, MAX_CONFIG_BYTES))
            .map_err(|error| unusable(error.to_string()))?,
    };
    let file = GoogleKeyFile::parse(&text).map_err(unusable)?;
    file.secrets().for_each(|secret| keys.conceal(secret));
    if let Some(url) = file.unusual_token_url() {
        let address = Address::parse("the key file's token_uri", url)?;
        if given.variable.is_none() {
            keys.require_server(&address);
        }
    }
    let source = file.token_source().map_err(unusable)?;
    Ok((Some(Credential::Fetched(source)), Some(file)))
}

impl Routes for VertexRoutes {
    fn url(&self, call: &mut SendRequest) -> Result<String, String> {
        let rest = if call.api == Api::Messages {
            adapt_messages_body(&mut call.body, MESSAGES_VERSION, &[])?;
            let model = plain_name("a model's name on Vertex", &call.model)?;
            let method = if call.streams {
                "streamRawPredict"
            } else {
                "rawPredict"
            };
            format!("/models/{model}:{method}")
        } else {
            gemini_path(call)?
        };
        Ok(self.root.url(&format!("{}{rest}", self.publisher_path)))
    }

    fn counting_url(&self, call: &mut SendRequest) -> Option<String> {
        let rest = match call.api {
            Api::Messages => "/models/count-tokens:rawPredict".to_owned(),
            _ => gemini_model(call).ok()? + ":countTokens",
        };
        Some(self.root.url(&format!("{}{rest}", self.publisher_path)))
    }

    fn headers(&self, _: Api) -> Vec<(&'static str, String)> {
        let project = self.quota_project.clone();
        Vec::from_iter(project.map(|project| ("x-goog-user-project", project)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_can_only_name_one_of_vertexs_hosts() {
        let host = |location| regional_address(location).ok().map(|address| address.host);
        assert_eq!(host("global").unwrap(), "aiplatform.googleapis.com");
        assert_eq!(host("eu").unwrap(), "aiplatform.eu.rep.googleapis.com");
        assert_eq!(
            host("us-east5").unwrap(),
            "us-east5-aiplatform.googleapis.com"
        );
        for location in [
            "",
            "a.test/",
            "a.storage.googleapis.com#",
            "us-east5.a",
            "a@b-c1",
        ] {
            assert_eq!(host(location), None, "{location}");
        }
    }
}
