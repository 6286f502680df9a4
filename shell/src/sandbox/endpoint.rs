//! Where a provider's requests go, and which key may go with them.

use ureq::http::Uri;

use super::{Policy, variable};
use crate::wasm::wit::grants::{Grant, Refusal};
use crate::wasm::wit::providers::{KeySource, Vendor};

pub const USUAL_KEY_VARIABLES: [&str; 4] = [
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
];

/// A vendor's conventions, as its own SDK has them.
struct Conventions {
    key_variables: &'static [&'static str],
    url_variable: &'static str,
    root: &'static str,
    /// What follows the root. A URL that already ends with its first parts gets only the rest.
    path: &'static [&'static str],
}

fn conventions(vendor: Vendor) -> Conventions {
    let (key_variables, url_variable, root, path): (_, _, _, &[_]) = match vendor {
        Vendor::Anthropic => (
            &USUAL_KEY_VARIABLES[..1],
            "ANTHROPIC_BASE_URL",
            "https://api.anthropic.com",
            &["/v1", "/messages"],
        ),
        Vendor::Openai => (
            &USUAL_KEY_VARIABLES[1..2],
            "OPENAI_BASE_URL",
            "https://api.openai.com/v1",
            &["/chat/completions"],
        ),
        Vendor::Gemini => (
            &USUAL_KEY_VARIABLES[2..],
            "GOOGLE_GEMINI_BASE_URL",
            "https://generativelanguage.googleapis.com",
            &["/v1beta", "/models"],
        ),
    };
    Conventions {
        key_variables,
        url_variable,
        root,
        path,
    }
}

#[derive(PartialEq)]
struct Address {
    url: String,
    query: String,
    host: String,
    port: u16,
}

impl Address {
    fn parse(base: &str, path: &[&str]) -> Option<Self> {
        let uri: Uri = base.parse().ok()?;
        let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
        let default_port = [("https", 443), ("http", 80)]
            .into_iter()
            .find(|(name, _)| *name == scheme)?
            .1;
        // Nothing but a host and a port, so that what is checked is what is dialled.
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        let given = uri.path().trim_end_matches('/');
        let present = (0..=path.len()).rfind(|count| given.ends_with(&path[..*count].concat()))?;
        Some(Self {
            url: format!("{scheme}://{authority}{given}{}", path[present..].concat()),
            query: uri
                .query()
                .map(|query| format!("?{query}"))
                .unwrap_or_default(),
            host: authority.host().to_owned(),
            port,
        })
    }
}

pub struct Endpoint {
    vendor: Vendor,
    address: Address,
    key: Option<String>,
}

/// The key to send, if any, or what to set for a missing one.
type Key = Result<Option<String>, String>;

impl Endpoint {
    pub fn resolve(
        policy: &Policy,
        vendor: Vendor,
        base_url: Option<&str>,
        source: KeySource,
        warning: &mut Option<String>,
    ) -> Result<(Self, Key), Vec<Refusal>> {
        let Conventions {
            key_variables: usual,
            url_variable,
            root,
            path,
        } = conventions(vendor);
        let parse = |name: &str, url: &str| {
            let cause = format!(
                "{name} must be an http or https URL with no user name, such as http://localhost:8080/v1"
            );
            Address::parse(url, path).ok_or_else(|| vec![Refusal::Failed(cause)])
        };
        let operators = parse(
            url_variable,
            variable(url_variable).as_deref().unwrap_or(root),
        )?;
        let own = base_url
            .map(|url| parse("base_url", url))
            .transpose()?
            .filter(|own| *own != operators);

        let mut refusals = Vec::new();
        if let Some(Address { host, port, .. }) = own
            .as_ref()
            .filter(|own| !policy.admits_server(&own.host, own.port))
        {
            refusals.push(Refusal::Ungranted(Grant::Net(format!("{host}:{port}"))));
        }
        let granted = |name: &str| {
            policy.allow_all || policy.key_variables.iter().any(|granted| granted == name)
        };
        let required = |names: &[&str]| {
            let key = names.iter().find_map(|name| variable(name));
            key.map(Some).ok_or_else(|| {
                format!(
                    "there is no API key; set {}, or give `api_key`",
                    names.join(" or ")
                )
            })
        };
        let key = match source {
            KeySource::Inline(key) => Ok(Some(key.trim().to_owned())),
            KeySource::Usual if own.is_none() => required(usual),
            KeySource::Usual => Ok(required(usual).ok().flatten().filter(|_| policy.allow_all)),
            KeySource::Variable(name)
                if granted(&name) || own.is_none() && usual.contains(&name.as_str()) =>
            {
                required(&[&name])
            }
            KeySource::Variable(name) if usual.contains(&name.as_str()) => {
                *warning = Some(format!(
                    "base_url gets no key; to send it {name}, pass --allow-key-env {name}"
                ));
                Ok(None)
            }
            KeySource::Variable(name) => {
                refusals.push(Refusal::Ungranted(Grant::KeyEnv(name)));
                Ok(None)
            }
        };
        if refusals.is_empty() {
            Ok((
                Self {
                    vendor,
                    address: own.unwrap_or(operators),
                    key: None,
                },
                key,
            ))
        } else {
            Err(refusals)
        }
    }

    pub fn with_key(self, key: Option<String>) -> Self {
        Self { key, ..self }
    }

    pub fn server(&self) -> String {
        format!("{}:{}", self.address.host, self.address.port)
    }

    pub fn url(&self, model: &str) -> Result<String, String> {
        let Address { url, query, .. } = &self.address;
        if self.vendor != Vendor::Gemini {
            return Ok(format!("{url}{query}"));
        }
        let name = model.strip_prefix("models/").unwrap_or(model);
        if !name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
        {
            return Err(
                "a Gemini model's name may hold only letters, digits, `-`, `.` and `_`".to_owned(),
            );
        }
        Ok(format!("{url}/{name}:generateContent{query}"))
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let key = self.key.clone().map(|key| match self.vendor {
            Vendor::Anthropic => ("x-api-key", key),
            Vendor::Gemini => ("x-goog-api-key", key),
            Vendor::Openai => ("authorization", format!("Bearer {key}")),
        });
        let version = (self.vendor == Vendor::Anthropic)
            .then(|| ("anthropic-version", "2023-06-01".to_owned()));
        key.into_iter()
            .chain(version)
            .chain([("content-type", "application/json".to_owned())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(vendor: Vendor, base: &str, model: &str) -> Option<String> {
        Endpoint {
            vendor,
            address: Address::parse(base, conventions(vendor).path)?,
            key: None,
        }
        .url(model)
        .ok()
    }

    #[test]
    fn a_base_url_is_the_root_or_the_whole_endpoint() {
        for base in [
            "http://h/v1",
            "http://h/v1/",
            "http://h/v1/chat/completions",
        ] {
            assert_eq!(
                url(Vendor::Openai, base, "m").unwrap(),
                "http://h/v1/chat/completions"
            );
        }
        for base in [
            "https://h:1?a=b",
            "https://h:1/v1?a=b",
            "https://h:1/v1/messages?a=b",
        ] {
            assert_eq!(
                url(Vendor::Anthropic, base, "m").unwrap(),
                "https://h:1/v1/messages?a=b"
            );
        }
        assert_eq!(
            url(Vendor::Gemini, "http://h", "models/m").unwrap(),
            "http://h/v1beta/models/m:generateContent"
        );
    }

    #[test]
    fn nothing_can_hide_the_real_destination() {
        for base in [
            "h/v1",
            "ftp://h",
            "http://granted@other",
            "http://h:1@h",
            "http://h:99999",
        ] {
            assert_eq!(url(Vendor::Openai, base, "m"), None, "{base}");
        }
        assert_eq!(url(Vendor::Gemini, "http://h", "../../files?"), None);
    }
}
