//! The settings of the three clouds. The shell finds the addresses and the credentials from them.

use super::{first_given, key_source};
use crate::config::Open;
use crate::host::{Azure, Bedrock, Platform, Vertex};
use crate::plugin::{Boot, Invalid};

settings! {
    pub struct AzureSettings {
        /// Such as `https://NAME.openai.azure.com`. It needs `--allow-net` unless it is `AZURE_OPENAI_ENDPOINT`.
        endpoint: String,
        /// The `NAME` of such an endpoint.
        resource: String,
        /// Sent in place of the model of every role and fallback, which then only tells the family.
        pub deployment: String,
        /// A date selects the older paths. `OPENAI_API_VERSION` if unset, or else `v1`.
        api_version: String,
        /// These two win over the plugin's own.
        pub api_key: String,
        pub api_key_env: String,
        /// An Entra token.
        access_token: String,
        access_token_env: String,
        /// An Entra application, whose secret is exchanged for tokens.
        tenant_id: String,
        tenant_id_env: String,
        client_id: String,
        client_id_env: String,
        client_secret: String,
        client_secret_env: String,
        /// Refused if true.
        use_msi: bool,
    }
}

settings! {
    pub struct BedrockSettings {
        /// `AWS_REGION` or `AWS_DEFAULT_REGION` if unset.
        region: String,
        /// A Bedrock API key.
        bearer_token: String,
        bearer_token_env: String,
        /// Keys to sign with.
        access_key_id: String,
        access_key_id_env: String,
        secret_access_key: String,
        secret_access_key_env: String,
        session_token: String,
        session_token_env: String,
    }
}

settings! {
    pub struct VertexSettings {
        /// From the environment or the key file if unset.
        project: String,
        /// The same as `project`.
        project_id: String,
        /// A region, or `global`, `us` or `eu`.
        region: String,
        /// The same as `region`.
        location: String,
        /// A key file's JSON, or its path, which needs `--allow-read`.
        sa_key_file: String,
        sa_key_file_env: String,
        /// The same as `sa_key_file`.
        service_account_json: String,
        service_account_json_env: String,
        /// An OAuth token, in place of a key file.
        access_token: String,
        access_token_env: String,
    }
}

/// A cloud's block. Without the `mode` that selects it, the calls go to the vendor instead.
pub fn block<T: Default>(
    boot: &mut Boot,
    (key, given): (&str, Option<Open<T>>),
    (mode, is_selected): (&str, bool),
) -> T {
    if given.is_some() && !is_selected {
        boot.warn(key, format!("has no effect without {mode}"));
    }
    given.unwrap_or_default().0
}

impl AzureSettings {
    pub fn platform(&self, uses_entra: bool) -> Result<Platform, Invalid> {
        if self.use_msi {
            let cause =
                "a managed identity is not supported; set AZURE_OPENAI_AD_TOKEN to its token";
            return Err(Invalid::new("azure.use_msi", cause));
        }
        Ok(Platform::Azure(Azure {
            endpoint: first_given([&self.endpoint]),
            resource: first_given([&self.resource]),
            api_version: first_given([&self.api_version]),
            uses_entra,
            access_token: key_source(&self.access_token, &self.access_token_env),
            tenant_id: key_source(&self.tenant_id, &self.tenant_id_env),
            client_id: key_source(&self.client_id, &self.client_id_env),
            client_secret: key_source(&self.client_secret, &self.client_secret_env),
        }))
    }
}

impl BedrockSettings {
    pub fn platform(&self) -> Platform {
        Platform::Bedrock(Bedrock {
            region: first_given([&self.region]),
            bearer_token: key_source(&self.bearer_token, &self.bearer_token_env),
            access_key_id: key_source(&self.access_key_id, &self.access_key_id_env),
            secret_access_key: key_source(&self.secret_access_key, &self.secret_access_key_env),
            session_token: key_source(&self.session_token, &self.session_token_env),
        })
    }
}

impl VertexSettings {
    pub fn resolve(&self) -> Vertex {
        let file = first_given([&self.sa_key_file, &self.service_account_json]);
        let variable = first_given([&self.sa_key_file_env, &self.service_account_json_env]);
        Vertex {
            project: first_given([&self.project, &self.project_id]),
            location: first_given([&self.region, &self.location]),
            access_token: key_source(&self.access_token, &self.access_token_env),
            key_file: key_source(&file.unwrap_or_default(), &variable.unwrap_or_default()),
        }
    }
}
