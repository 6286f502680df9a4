//! Azure OpenAI. Anyone can make a resource, so one that the config names is the config's own server.

use nexus_base::env;
use nexus_record::effects::grants::Refusal;
use nexus_record::effects::http::{Api, Azure, Connect, KeySource, SendRequest};

use super::settings::{base_url, setting};
use crate::address::{Address, plain_name};
use crate::models::credentials::{Credential, TokenSource};
use crate::models::endpoint::{Endpoint, Routes};
use crate::models::keyring::Keyring;

const KEY: &str = "AZURE_OPENAI_API_KEY";
const CLIENT_SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN: &str = "AZURE_OPENAI_AD_TOKEN";
const AUTHORITY: &str = "AZURE_AUTHORITY_HOST";
const SCOPE: &str = "https://cognitiveservices.azure.com/.default";

struct AzureRoutes {
    root: Address,
    /// A dated version selects the older paths.
    api_version: Option<String>,
}

pub fn connect(call: &Connect, settings: &Azure, keys: &mut Keyring) -> Result<Endpoint, Refusal> {
    let root_of = |address: Address| address.without_ending(&["/openai/v1", "/openai"]);
    let operators = Address::from_variables(&["AZURE_OPENAI_ENDPOINT"])?;
    let configs = configs_address(call, settings)?;
    let root = keys.choose_server(operators.map(root_of), configs.map(root_of));
    let credential = if settings.uses_entra {
        entra(settings, keys)?
    } else {
        api_key(&call.key, keys)?
    };
    let api_version = setting(&settings.api_version, &["OPENAI_API_VERSION"])
        .filter(|version| !matches!(version.as_str(), "v1" | "latest" | "preview"));
    if let Some(version) = &api_version {
        plain_name("azure.api_version", version).map_err(Refusal::Failed)?;
    }
    let root = root.ok_or_else(|| {
        let advice =
            "there is no endpoint; set AZURE_OPENAI_ENDPOINT, or give `azure.endpoint` in a config";
        Refusal::Missing(advice.to_owned())
    })?;
    if root.path.ends_with("/chat/completions") || root.path.ends_with("/responses") {
        let cause = "the endpoint is a whole target URI; give only its start, such as \
                     https://NAME.openai.azure.com, and the rest as `azure.deployment` and `azure.api_version`";
        return Err(Refusal::Failed(cause.to_owned()));
    }
    Ok(Endpoint::new(AzureRoutes { root, api_version }, credential))
}

fn configs_address(call: &Connect, settings: &Azure) -> Result<Option<Address>, Refusal> {
    match (&call.base_url, &settings.endpoint, &settings.resource) {
        (None, Some(url), _) => Address::parse("azure.endpoint", url).map(Some),
        (None, None, Some(name)) => {
            let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '-';
            if !name.chars().all(is_allowed) {
                let cause = "azure.resource may hold only letters, digits and `-`";
                return Err(Refusal::Failed(cause.to_owned()));
            }
            Address::parse(
                "azure.resource",
                &format!("https://{name}.openai.azure.com"),
            )
            .map(Some)
        }
        _ => base_url(call),
    }
}

fn api_key(source: &KeySource, keys: &mut Keyring) -> Result<Option<Credential>, Refusal> {
    let Some(key) = keys.secret(source, &[KEY]) else {
        keys.nothing_found(
            "API key",
            &format!("set {KEY}, or give `azure.api_key` in a config"),
        )?;
        return Ok(None);
    };
    Ok(Some(Credential::Header {
        name: "api-key",
        value: key.value,
    }))
}

fn entra(settings: &Azure, keys: &mut Keyring) -> Result<Option<Credential>, Refusal> {
    let names_a_client = settings.client_secret != KeySource::Usual;
    if !names_a_client && let Some(token) = keys.secret(&settings.access_token, &[TOKEN]) {
        return Ok(Some(Credential::bearer(&token.value)));
    }
    let (Some(tenant), Some(client), Some(secret)) = (
        keys.value(&settings.tenant_id, &["AZURE_TENANT_ID"]),
        keys.value(&settings.client_id, &["AZURE_CLIENT_ID"]),
        keys.secret(&settings.client_secret, &[CLIENT_SECRET]),
    ) else {
        let advice = format!(
            "set {TOKEN}, or all of AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
        );
        keys.nothing_found("Entra credential", &advice)?;
        return Ok(None);
    };
    let tenant = plain_name("the Entra tenant's id", &tenant.value).map_err(Refusal::Failed)?;
    // Azure's own SDK takes a bare host name here.
    let authority = match env::variable(AUTHORITY) {
        Some(url) if url.contains("://") => url,
        Some(host) => format!("https://{host}"),
        None => "https://login.microsoftonline.com".to_owned(),
    };
    let url = Address::parse(AUTHORITY, &authority)?.url(&format!("/{tenant}/oauth2/v2.0/token"));
    let form = vec![
        ("grant_type", "client_credentials".to_owned()),
        ("client_id", client.value),
        ("client_secret", secret.value),
        ("scope", SCOPE.to_owned()),
    ];
    Ok(Some(Credential::Fetched(TokenSource::new(url, form))))
}

impl Routes for AzureRoutes {
    fn url(&self, call: &mut SendRequest) -> Result<String, String> {
        let rest = match (call.api, &self.api_version) {
            (Api::Responses, None) => "/openai/v1/responses".to_owned(),
            (Api::Responses, Some(version)) => format!("/openai/responses?api-version={version}"),
            (_, None) => "/openai/v1/chat/completions".to_owned(),
            (_, Some(version)) => {
                let deployment = plain_name("a deployment's name", &call.model)?;
                format!("/openai/deployments/{deployment}/chat/completions?api-version={version}")
            }
        };
        Ok(self.root.url(&rest))
    }
}
