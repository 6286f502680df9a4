//! The models that the operator admits, each connected to its provider.

use std::sync::{Arc, Mutex};

use http::HeaderMap;
use nexus_base::{Cause, Failure, clip, lock, stderr, variable};
use nexus_contract::events::{PriceSource, Usage};
use nexus_contract::json;
use nexus_contract::prices::{self, Cloud};
use nexus_contract::secrets::Secrets;
use nexus_grants::{Grants, ModelName, Provider};
use nexus_net::models::{PreparedCall, platforms};
use nexus_net::{Endpoint, KeyHolder};
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{
    Api, Azure, Connect, KeySource, Platform, SendRequest, TransportFault, Vendor,
};
use serde_json::Value;

use crate::api::{api_name, serves};
use crate::denial::{Denial, DenialKind};

const IDLE_TIMEOUT_MS: u64 = 600_000;

pub struct Models {
    pub(crate) all: Vec<Arc<Model>>,
    /// The operator's keys, and the access tokens that have been fetched so far.
    pub(crate) secrets: Mutex<Secrets>,
}

pub struct Model {
    pub name: ModelName,
    endpoint: Endpoint,
}

/// A request as it goes to a provider, but for the credentials.
#[derive(Clone)]
pub struct Outgoing {
    pub model: Arc<Model>,
    pub api: Api,
    pub streams: bool,
    pub headers: HeaderMap,
    pub body: String,
}

/// Whose APIs the model's provider speaks.
pub fn vendor_of(name: &ModelName) -> Vendor {
    match name.provider {
        Provider::Openai | Provider::Azure => Vendor::Openai,
        Provider::Anthropic | Provider::Bedrock => Vendor::Anthropic,
        Provider::Vertex if name.model.starts_with("claude") => Vendor::Anthropic,
        Provider::Gemini | Provider::Vertex => Vendor::Gemini,
    }
}

pub fn vendor_name(vendor: Vendor) -> &'static str {
    match vendor {
        Vendor::Anthropic => "anthropic",
        Vendor::Gemini => "gemini",
        Vendor::Openai => "openai",
    }
}

struct Keys(Secrets);

impl KeyHolder for Keys {
    fn conceal(&mut self, secret: &str) {
        self.0.add(secret);
    }

    fn warn(&mut self, message: &str) {
        stderr::warn(message);
    }

    fn read_granted(&mut self, path: &str) -> Result<Result<String, Refusal>, Failure> {
        Ok(Err(Refusal::Failed(format!(
            "no config is there to name {path}"
        ))))
    }
}

impl Models {
    /// Finds their addresses and credentials in the operator's variables. It sends nothing.
    pub fn connect(names: &[ModelName], grants: &Grants) -> Result<Arc<Self>, Failure> {
        let mut keys = Keys(grants.secrets());
        let all = names
            .iter()
            .map(|name| Model::connect(name, grants, &mut keys).map(Arc::new));
        Ok(Arc::new(Self {
            all: all.collect::<Result<_, _>>()?,
            secrets: Mutex::new(keys.0),
        }))
    }

    pub fn secrets(&self) -> Secrets {
        lock(&self.secrets).clone()
    }

    /// The one that a request names, with or without its vendor.
    pub(crate) fn find(&self, api: Api, asked: &str) -> Result<&Arc<Model>, Denial> {
        let admitted =
            || Vec::from_iter(self.all.iter().map(|it| it.name.to_string())).join(" and ");
        let mut served = self
            .all
            .iter()
            .filter(|it| serves(vendor_of(&it.name), api))
            .peekable();
        if served.peek().is_none() {
            let (api, admitted) = (api_name(api), admitted());
            return Err(DenialKind::Api.saying(format!(
                "the {api} API, which the provider of {admitted} lacks; it translates nothing"
            )));
        }
        let is_asked = |it: &&Arc<Model>| {
            it.name.model.trim_start_matches("models/") == asked.trim_start_matches("models/")
                || it.name.to_string() == asked
        };
        served.find(is_asked).ok_or_else(|| {
            DenialKind::Model.saying(format!(
                "the model {:?}, but only {}",
                clip(asked),
                admitted()
            ))
        })
    }
}

impl Model {
    fn connect(name: &ModelName, grants: &Grants, keys: &mut Keys) -> Result<Self, Failure> {
        let platform = match name.provider {
            Provider::Anthropic | Provider::Gemini | Provider::Openai => Platform::Direct,
            Provider::Azure => Platform::Azure(Azure {
                uses_entra: variable("AZURE_OPENAI_API_KEY").is_none(),
                ..Azure::default()
            }),
            Provider::Bedrock => Platform::Bedrock(<_>::default()),
            Provider::Vertex => Platform::Vertex(<_>::default()),
        };
        let call = Connect {
            vendor: vendor_of(name),
            base_url: None,
            key: KeySource::Usual,
            platform,
        };
        let endpoint = platforms::connect(&call, grants, keys)?.map_err(|refusals| {
            let causes = refusals.into_iter().map(|refusal| match refusal {
                Refusal::Ungranted(grant) => format!("pass {}", grant.flag()),
                Refusal::Missing(cause) | Refusal::Failed(cause) => cause,
            });
            Failure::new(
                Cause::Setup,
                format!("{name}: {}", Vec::from_iter(causes).join("; ")),
            )
        })?;
        Ok(Self {
            name: name.clone(),
            endpoint,
        })
    }

    /// A call's list price. `answered_by` is the model that the server says it used.
    pub fn cost(&self, answered_by: &str, usage: &Usage) -> Option<(f64, PriceSource)> {
        let cloud = match self.name.provider {
            Provider::Anthropic | Provider::Gemini | Provider::Openai => None,
            Provider::Azure => Some(Cloud::Azure),
            Provider::Bedrock => Some(Cloud::Bedrock),
            Provider::Vertex => Some(Cloud::Vertex),
        };
        prices::list_cost(cloud, &[answered_by, &self.name.model], usage)
    }
}

impl Outgoing {
    /// A header or an address may be all that was wrong with a request.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.model, &other.model)
            && (self.api, self.streams) == (other.api, other.streams)
            && (&self.headers, &self.body) == (&other.headers, &other.body)
    }

    pub fn without_body(&self) -> Self {
        Self {
            model: Arc::clone(&self.model),
            headers: HeaderMap::new(),
            body: String::new(),
            ..*self
        }
    }

    /// Gives it its body, and moves there what the platform does not want in a header.
    pub fn fill(&mut self, body: &Value) {
        let provider = self.model.name.provider;
        if provider != Provider::Anthropic {
            self.headers.remove("anthropic-version");
        }
        self.body = match (provider == Provider::Bedrock)
            .then(|| self.headers.remove("anthropic-beta"))
            .flatten()
        {
            Some(betas) => {
                let mut body = body.clone();
                body["anthropic_beta"] = betas
                    .to_str()
                    .unwrap_or_default()
                    .split(',')
                    .map(str::trim)
                    .collect();
                json::to_text(&body)
            }
            None => json::to_text(body),
        };
    }

    fn call(&self) -> SendRequest {
        SendRequest {
            endpoint: 0,
            model: self.model.name.model.clone(),
            body: self.body.clone(),
            api: self.api,
            streams: self.streams,
            idle_timeout_ms: IDLE_TIMEOUT_MS,
        }
    }

    pub fn prepare(&self) -> Result<PreparedCall, TransportFault> {
        Ok(self
            .model
            .endpoint
            .prepare(&mut self.call())?
            .with_headers(self.headers.clone()))
    }

    /// The call that counts its tokens, or `None` if the platform has none.
    pub fn prepare_count(&self) -> Option<PreparedCall> {
        let (endpoint, mut call) = (&self.model.endpoint, self.call());
        let prepared = endpoint.prepare_for(endpoint.routes.counting_url(&mut call)?, &mut call);
        Some(prepared.ok()?.with_headers(self.headers.clone()))
    }
}
