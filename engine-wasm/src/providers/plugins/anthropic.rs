//! The settings of `nexus.llm.anthropic`.

use serde_json::{Map, Value};

use super::clouds::{self, BedrockSettings, VertexSettings};
use crate::config::Open;
use crate::host::Platform;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::providers::Catalog;
use crate::providers::apis::{Cache, Thinking};
use crate::providers::provider::Provider;
use crate::providers::rules::MIN_THINKING_BUDGET;

provider_settings! {
    /// Anthropic's Messages API: its own, on Bedrock or on Vertex.
    Anthropic for Anthropic {
        auth_mode: AnthropicAuthMode = AnthropicAuthMode::ApiKey,
        bedrock: Option<Open<BedrockSettings>>,
        vertex: Option<Open<VertexSettings>>,
        thinking: AnthropicThinking,
        cache: Cache,
        files: AnthropicFiles,
    }
    no_effect {
        auth: Value,
        project_id: String,
        location: String,
        service_account_json: String,
        service_account_json_env: String,
        structured_outputs: Map<String, Value>,
        citations: Map<String, Value>,
        multimodal: Map<String, Value>,
    }
}

keywords! { enum AnthropicAuthMode { ApiKey, Bedrock, Vertex } }

settings! {
    struct AnthropicThinking {
        /// Asks for a budget, or for adaptive thinking from a model that takes none.
        enabled: bool,
        /// 1024 or more, and 8192 if unset; 0 asks for no thinking. If `max_tokens` is no higher, it is added on top.
        budget_tokens: Option<u64>,
    }
    no_effect { include_thoughts: bool, }
}

settings! {
    struct AnthropicFiles {
        /// Refused if true.
        enabled: bool,
    }
    no_effect { upload_threshold: u64, cache_uploads: bool, delete_on_shutdown: bool, }
}

impl Plugin for Anthropic {
    type Part = Catalog;

    fn install(mut self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        if self.files.enabled {
            return Err(Invalid::unsupported("files.enabled", "uploading files"));
        }
        let platform = self.platform(boot);
        let mut provider = self.provider(boot, platform)?;
        let (enabled, budget) = (self.thinking.enabled, self.thinking.budget_tokens);
        if enabled && matches!(budget, Some(1..MIN_THINKING_BUDGET)) {
            let cause = format!("Anthropic refuses less than {MIN_THINKING_BUDGET}");
            boot.warn("thinking.budget_tokens", cause);
        }
        provider.options.thinking = (enabled && budget != Some(0)).then_some(Thinking {
            budget,
            shows_thoughts: false,
        });
        provider.options.cache = self.cache;
        catalog.providers.push(provider);
        Ok(())
    }
}

impl Anthropic {
    fn platform(&mut self, boot: &mut Boot) -> Platform {
        let mode = self.auth_mode;
        if mode == AnthropicAuthMode::ApiKey && self.auth.as_ref().is_some_and(|it| it != "api_key")
        {
            boot.warn(
                "auth",
                "has no effect here; this plugin's key is `auth_mode`",
            );
        }
        let bedrock = clouds::block(
            boot,
            ("bedrock", self.bedrock.take()),
            ("`auth_mode: bedrock`", mode == AnthropicAuthMode::Bedrock),
        );
        let vertex = clouds::block(
            boot,
            ("vertex", self.vertex.take()),
            ("`auth_mode: vertex`", mode == AnthropicAuthMode::Vertex),
        );
        match mode {
            AnthropicAuthMode::ApiKey => Platform::Direct,
            AnthropicAuthMode::Bedrock => bedrock.platform(),
            AnthropicAuthMode::Vertex => Platform::Vertex(vertex.resolve()),
        }
    }
}
