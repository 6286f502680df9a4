//! The paths that the gateway serves. None of a client's path or query is passed on.

use http::{Method, Uri};
use nexus_base::clip;
use nexus_record::effects::http::Api;
use percent_encoding::percent_decode_str;

use crate::denial::{Denial, DenialKind};

pub enum Route {
    Call(Target),
    /// Counts a call's tokens.
    Count(Target),
    /// Lists the models, or describes the one of this name.
    Models(Option<String>),
}

pub struct Target {
    pub api: Api,
    /// Gemini has the model here, and whether to stream. The other APIs have both in the body.
    pub in_path: Option<(String, bool)>,
}

impl Route {
    pub fn of(method: &Method, uri: &Uri) -> Result<Self, Denial> {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        Self::find(
            method,
            &path,
            parameter(uri, "alt").is_some_and(|it| it == "sse"),
        )
        .ok_or_else(|| DenialKind::Route.saying(format!("the route {method} {}", clip(uri.path()))))
    }

    fn find(method: &Method, path: &str, wants_events: bool) -> Option<Self> {
        let path = ["/v1/", "/v1beta/"]
            .iter()
            .find_map(|version| path.strip_prefix(version))?;
        let (model, plain) = (path.strip_prefix("models/"), |api| Target {
            api,
            in_path: None,
        });
        Some(match (method, path) {
            (&Method::GET, "models") => Self::Models(None),
            (&Method::GET, _) => Self::Models(Some(model?.to_owned())),
            (&Method::POST, "chat/completions") => Self::Call(plain(Api::ChatCompletions)),
            (&Method::POST, "responses") => Self::Call(plain(Api::Responses)),
            (&Method::POST, "responses/input_tokens") => Self::Count(plain(Api::Responses)),
            (&Method::POST, "messages") => Self::Call(plain(Api::Messages)),
            (&Method::POST, "messages/count_tokens") => Self::Count(plain(Api::Messages)),
            (&Method::POST, _) => {
                let (model, action) = model?.rsplit_once(':')?;
                let target = |streams| Target {
                    api: Api::Gemini,
                    in_path: Some((model.to_owned(), streams)),
                };
                match action {
                    "generateContent" => Self::Call(target(false)),
                    "streamGenerateContent" if wants_events => Self::Call(target(true)),
                    "countTokens" => Self::Count(target(false)),
                    _ => return None,
                }
            }
            _ => return None,
        })
    }
}

pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}
