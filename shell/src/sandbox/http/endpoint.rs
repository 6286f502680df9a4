//! Where a provider's requests go, and which key may go with them.

use ureq::http::Uri;

use crate::effects::grants::{Grant, Refusal};
use crate::effects::http::{Connect, KeySource, Vendor};
use crate::env::variable;
use crate::sandbox::Policy;

/// A vendor's conventions, as its own SDK has them.
struct Conventions {
    key_variables: &'static [&'static str],
    url_variable: &'static str,
    root: &'static str,
    /// What follows the root. A URL that already ends with its first parts gets only the rest.
    path: &'static [&'static str],
}

fn conventions(vendor: Vendor) -> Conventions {
    match vendor {
        Vendor::Anthropic => Conventions {
            key_variables: &["ANTHROPIC_API_KEY"],
            url_variable: "ANTHROPIC_BASE_URL",
            root: "https://api.anthropic.com",
            path: &["/v1", "/messages"],
        },
        Vendor::Openai => Conventions {
            key_variables: &["OPENAI_API_KEY"],
            url_variable: "OPENAI_BASE_URL",
            root: "https://api.openai.com/v1",
            path: &["/chat/completions"],
        },
        Vendor::Gemini => Conventions {
            key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            url_variable: "GOOGLE_GEMINI_BASE_URL",
            root: "https://generativelanguage.googleapis.com",
            path: &["/v1beta", "/models"],
        },
    }
}

pub fn usual_key_variables<'a>() -> impl Iterator<Item = &'a str> {
    [Vendor::Anthropic, Vendor::Openai, Vendor::Gemini]
        .into_iter()
        .flat_map(|vendor| conventions(vendor).key_variables.iter().copied())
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
    pub key: Option<String>,
}

pub struct Resolved {
    pub endpoint: Endpoint,
    pub key: Key,
}

pub enum Key {
    Found(String),
    /// A config's own server gets none unless the config gives one.
    NotNeeded,
    /// The config named the operator's usual key, for a server of its own.
    Withheld {
        variable: String,
    },
    Missing {
        advice: String,
    },
}

impl Key {
    fn from_variables(names: &[&str]) -> Self {
        match names.iter().find_map(|name| variable(name)) {
            Some(key) => Self::Found(key),
            None => Self::Missing {
                advice: format!(
                    "there is no API key; set {}, or give `api_key`",
                    names.join(" or ")
                ),
            },
        }
    }

    /// The key for the server that the operator chose, or else for one that the config names.
    fn choose(
        policy: &Policy,
        source: &KeySource,
        usual: &[&str],
        is_operators: bool,
    ) -> Result<Self, Refusal> {
        match source {
            KeySource::Inline(key) => Ok(Self::Found(key.trim().to_owned())),
            KeySource::Usual => Ok(match Self::from_variables(usual) {
                key if is_operators => key,
                Self::Found(key) if policy.allow_all => Self::Found(key),
                _ => Self::NotNeeded,
            }),
            KeySource::Variable(name) => {
                let is_usual = usual.contains(&name.as_str());
                if policy.allow_all
                    || policy.key_variables.contains(name)
                    || is_operators && is_usual
                {
                    Ok(Self::from_variables(&[name]))
                } else if is_usual {
                    Ok(Self::Withheld {
                        variable: name.clone(),
                    })
                } else {
                    Err(Refusal::Ungranted(Grant::KeyEnv(name.clone())))
                }
            }
        }
    }
}

impl Endpoint {
    pub fn resolve(policy: &Policy, call: &Connect) -> Result<Resolved, Vec<Refusal>> {
        let Conventions {
            key_variables,
            url_variable,
            root,
            path,
        } = conventions(call.vendor);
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
        let own = call
            .base_url
            .as_deref()
            .map(|url| parse("base_url", url))
            .transpose()?
            .filter(|own| *own != operators);

        let mut refusals = Vec::new();
        if let Some(Address { host, port, .. }) = &own
            && !policy.admits_server(host, *port)
        {
            refusals.push(Refusal::Ungranted(Grant::Net(format!("{host}:{port}"))));
        }
        match Key::choose(policy, &call.key, key_variables, own.is_none()) {
            Ok(key) if refusals.is_empty() => {
                let endpoint = Self {
                    vendor: call.vendor,
                    address: own.unwrap_or(operators),
                    key: None,
                };
                return Ok(Resolved { endpoint, key });
            }
            Ok(_) => {}
            Err(refusal) => refusals.push(refusal),
        }
        Err(refusals)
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
