//! The settings of `nexus.llm.openai`.

use serde_json::{Map, Value};

use super::clouds::{self, AzureSettings};
use super::first_given;
use crate::config::Open;
use crate::host::{Api, Platform};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::providers::Catalog;
use crate::providers::provider::Provider;

provider_settings! {
    /// OpenAI's Responses and Chat Completions: its own, on Azure, or on a server that imitates them.
    OpenAi for Openai {
        auth_mode: OpenAiAuthMode = OpenAiAuthMode::Openai,
        azure: Option<Open<AzureSettings>>,
        /// `auto` is Responses on OpenAI's own host and for gpt-5.4 and later, and else Chat Completions.
        api: ApiChoice = ApiChoice::Auto,
        /// Sends `max_completion_tokens`, or asks for encrypted reasoning, whatever the model's name.
        force_reasoning: bool,
        reasoning: Reasoning,
        files: OpenAiFiles,
    }
    no_effect {
        multimodal: Map<String, Value>,
    }
}

keywords! { enum OpenAiAuthMode { Openai, AzureKey, AzureAad } }
keywords! { enum ApiChoice { Auto, Responses, ChatCompletions } }

settings! {
    struct Reasoning {
        /// For roles with no `reasoning_effort`. It is sent as written, such as `low` or `high`.
        effort: Option<String>,
    }
    no_effect { enabled: bool, budget_tokens: u64, }
}

settings! {
    struct OpenAiFiles {
        /// Refused if true.
        enabled: bool,
    }
    no_effect { purpose: String, upload_threshold: u64, cache_uploads: bool, delete_on_shutdown: bool, }
}

impl Plugin for OpenAi {
    type Part = Catalog;

    fn install(mut self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        if self.files.enabled {
            return Err(Invalid::unsupported("files.enabled", "uploading files"));
        }
        let is_on_azure = self.auth_mode != OpenAiAuthMode::Openai;
        let azure = clouds::block(
            boot,
            ("azure", self.azure.take()),
            ("`auth_mode: azure_key` or `azure_aad`", is_on_azure),
        );
        let mut provider = if is_on_azure {
            self.on_azure(boot, azure)?
        } else {
            self.provider(boot, Platform::Direct)?
        };
        provider.overrides.api = match self.api {
            ApiChoice::Auto => None,
            ApiChoice::Responses => Some(Api::Responses),
            ApiChoice::ChatCompletions => Some(Api::ChatCompletions),
        };
        provider.overrides.reasons = self.force_reasoning;
        provider.options.effort = self.reasoning.effort;
        catalog.providers.push(provider);
        Ok(())
    }
}

impl OpenAi {
    fn on_azure(&mut self, boot: &Boot, azure: AzureSettings) -> Result<Provider, Invalid> {
        let platform = azure.platform(self.auth_mode == OpenAiAuthMode::AzureAad)?;
        if first_given([&azure.api_key, &azure.api_key_env]).is_some() {
            (self.api_key, self.api_key_env) = (azure.api_key, azure.api_key_env);
        }
        let mut provider = self.provider(boot, platform)?;
        provider.overrides.deployment = first_given([&azure.deployment]);
        Ok(provider)
    }
}
