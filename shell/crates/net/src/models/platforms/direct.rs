//! A vendor's own service, or any server that imitates it.

use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Api, Connect, KeySource, SendRequest, Vendor};

use super::settings::base_url;
use crate::address::{Address, plain_name};
use crate::models::credentials::Credential;
use crate::models::endpoint::{Endpoint, Routes};
use crate::models::keyring::{Key, Keyring};

const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const OPENAI_HOST: &str = "api.openai.com";

/// A vendor's conventions, as its own SDK has them.
struct Conventions {
    key_variables: &'static [&'static str],
    /// The header for the key, or `None` for a bearer token.
    key_header: Option<&'static str>,
    url_variable: &'static str,
    root: &'static str,
    /// What a base URL may have after the root.
    endings: &'static [&'static str],
}

fn conventions(vendor: Vendor) -> Conventions {
    match vendor {
        Vendor::Anthropic => Conventions {
            key_variables: &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN],
            key_header: Some("x-api-key"),
            url_variable: "ANTHROPIC_BASE_URL",
            root: "https://api.anthropic.com",
            endings: &["/v1/messages", "/v1"],
        },
        Vendor::Openai => Conventions {
            key_variables: &["OPENAI_API_KEY"],
            key_header: None,
            url_variable: "OPENAI_BASE_URL",
            root: "https://api.openai.com/v1",
            endings: &["/chat/completions", "/responses"],
        },
        Vendor::Gemini => Conventions {
            key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            key_header: Some("x-goog-api-key"),
            url_variable: "GOOGLE_GEMINI_BASE_URL",
            root: "https://generativelanguage.googleapis.com",
            endings: &["/v1beta/models", "/v1beta"],
        },
    }
}

struct DirectRoutes {
    root: Address,
    serves_responses: bool,
}

pub fn connect(call: &Connect, keys: &mut Keyring) -> Result<Endpoint, Refusal> {
    let vendor = conventions(call.vendor);
    let operators = match Address::from_variables(&[vendor.url_variable])? {
        Some(moved) => moved,
        None => Address::parse(vendor.url_variable, vendor.root)?,
    };
    let configs = base_url(call)?;
    let routes = DirectRoutes::at(configs.as_ref().unwrap_or(&operators), &vendor);
    let root_of = |address: Address| address.without_ending(vendor.endings);
    keys.choose_server(Some(root_of(operators)), configs.map(root_of));

    // A local server needs no key, so a config that wants to send one has to name it.
    if call.key == KeySource::Usual && !keys.is_open() {
        return Ok(Endpoint::new(routes, None));
    }
    let key = keys.secret(&call.key, vendor.key_variables);
    if key.is_none() {
        let names = vendor.key_variables.join(" or ");
        keys.nothing_found(
            "API key",
            &format!("set {names}, or give `api_key` in a config"),
        )?;
    }
    Ok(Endpoint::new(routes, key.map(|key| vendor.credential(key))))
}

impl Conventions {
    fn credential(&self, key: Key) -> Credential {
        match self.key_header {
            Some(name) if !key.is_from(ANTHROPIC_TOKEN) => Credential::Header {
                name,
                value: key.value,
            },
            _ => Credential::bearer(&key.value),
        }
    }
}

impl DirectRoutes {
    fn at(given: &Address, vendor: &Conventions) -> Self {
        // OpenAI's regional hosts, such as eu.api.openai.com, lie beneath its own.
        let host = format!(".{}", given.host.to_ascii_lowercase());
        Self {
            serves_responses: host.ends_with(&format!(".{OPENAI_HOST}"))
                || given.path.ends_with("/responses"),
            root: given.clone().without_ending(vendor.endings),
        }
    }
}

impl Routes for DirectRoutes {
    fn url(&self, call: &mut SendRequest) -> Result<String, String> {
        Ok(match call.api {
            Api::ChatCompletions => self.root.url("/chat/completions"),
            Api::Responses => self.root.url("/responses"),
            Api::Messages => self.root.url("/v1/messages"),
            Api::Gemini => self.root.url(&format!("/v1beta{}", gemini_path(call)?)),
        })
    }

    fn counting_url(&self, call: &mut SendRequest) -> Option<String> {
        Some(self.root.url(&match call.api {
            Api::ChatCompletions => return None,
            Api::Responses => "/responses/input_tokens".to_owned(),
            Api::Messages => "/v1/messages/count_tokens".to_owned(),
            Api::Gemini => format!("/v1beta{}:countTokens", gemini_model(call).ok()?),
        }))
    }

    fn headers(&self, api: Api) -> Vec<(&'static str, String)> {
        match api {
            Api::Messages => vec![("anthropic-version", "2023-06-01".to_owned())],
            _ => Vec::new(),
        }
    }

    fn serves_responses(&self) -> bool {
        self.serves_responses
    }
}

/// A call's path from `/models` on, which is the same on Vertex.
pub fn gemini_path(call: &SendRequest) -> Result<String, String> {
    let method = if call.streams {
        "streamGenerateContent?alt=sse"
    } else {
        "generateContent"
    };
    Ok(format!("{}:{method}", gemini_model(call)?))
}

pub fn gemini_model(call: &SendRequest) -> Result<String, String> {
    let model = call.model.strip_prefix("models/").unwrap_or(&call.model);
    Ok(format!(
        "/models/{}",
        plain_name("a Gemini model's name", model)?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(vendor: Vendor, base: &str) -> DirectRoutes {
        let given = Address::parse("base_url", base).ok().unwrap();
        DirectRoutes::at(&given, &conventions(vendor))
    }

    fn url(vendor: Vendor, api: Api, base: &str, model: &str) -> Result<String, String> {
        routes(vendor, base).url(&mut SendRequest {
            endpoint: 0,
            model: model.to_owned(),
            body: String::new(),
            api,
            streams: false,
            idle_timeout_ms: 0,
        })
    }

    #[test]
    fn a_base_url_is_the_root_or_the_whole_endpoint() {
        for rest in ["", "/", "/chat/completions", "/responses"] {
            let url = |api| url(Vendor::Openai, api, &format!("http://h/v1{rest}"), "m").unwrap();
            assert_eq!(url(Api::ChatCompletions), "http://h/v1/chat/completions");
            assert_eq!(url(Api::Responses), "http://h/v1/responses");
        }
        for rest in ["", "/v1", "/v1/messages"] {
            let base = format!("https://h:1{rest}?a=b");
            assert_eq!(
                url(Vendor::Anthropic, Api::Messages, &base, "m").unwrap(),
                "https://h:1/v1/messages?a=b"
            );
        }
        let gemini = |model| url(Vendor::Gemini, Api::Gemini, "http://h", model);
        assert_eq!(
            gemini("models/m").unwrap(),
            "http://h/v1beta/models/m:generateContent"
        );
        assert!(gemini("../../files?").is_err());
    }

    #[test]
    fn only_openais_own_hosts_are_known_to_serve_responses() {
        let serves = |base| routes(Vendor::Openai, base).serves_responses;
        assert!(serves(conventions(Vendor::Openai).root));
        assert!(serves("https://EU.api.openai.com/v1/chat/completions"));
        assert!(!serves("https://notapi.openai.com/v1"));
        assert!(!serves("https://api.openai.com.test/v1"));
    }
}
