//! The settings of `nexus.llm.gemini`.

use serde_json::{Map, Value};

use super::clouds::{self, VertexSettings};
use super::{first_given, key_source};
use crate::config::Open;
use crate::host::{KeySource, Platform, Vertex};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::providers::Catalog;
use crate::providers::apis::Thinking;
use crate::providers::provider::Provider;

provider_settings! {
    /// Google's Gemini API: its own, or on Vertex.
    Gemini for Gemini {
        auth: Auth = Auth::ApiKey,
        /// These four win over their namesakes under `vertex`.
        project_id: String,
        location: String,
        service_account_json: String,
        service_account_json_env: String,
        vertex: Option<Open<VertexSettings>>,
        thinking: GeminiThinking,
        /// Refused if true.
        code_execution: bool,
    }
    no_effect {
        cache: Map<String, Value>,
    }
}

keywords! { enum Auth { ApiKey, Vertex } }

settings! {
    struct GeminiThinking {
        enabled: bool,
        /// 0 or -1 leaves the budget to the model.
        budget_tokens: i64,
        /// Asks for summaries of the thoughts. They reach the journal, never the answer.
        include_thoughts: bool,
    }
}

impl Plugin for Gemini {
    type Part = Catalog;

    fn install(mut self, boot: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        if self.code_execution {
            let what = "running code on the vendor's side";
            return Err(Invalid::unsupported("code_execution", what));
        }
        let vertex = clouds::block(
            boot,
            ("vertex", self.vertex.take()),
            ("`auth: vertex`", self.auth == Auth::Vertex),
        );
        let platform = match self.auth {
            Auth::ApiKey => {
                self.warn_of_vertex_keys(boot);
                Platform::Direct
            }
            Auth::Vertex => Platform::Vertex(self.over(vertex.resolve())),
        };
        let mut provider = self.provider(boot, platform)?;
        let budget = u64::try_from(self.thinking.budget_tokens).ok();
        provider.options.thinking = self.thinking.enabled.then_some(Thinking {
            budget: budget.filter(|budget| *budget > 0),
            shows_thoughts: self.thinking.include_thoughts,
        });
        catalog.providers.push(provider);
        Ok(())
    }
}

impl Gemini {
    fn warn_of_vertex_keys(&self, boot: &mut Boot) {
        let keys = [
            ("project_id", &self.project_id),
            ("location", &self.location),
            ("service_account_json", &self.service_account_json),
            ("service_account_json_env", &self.service_account_json_env),
        ];
        for (key, _) in keys.iter().filter(|(_, value)| !value.is_empty()) {
            boot.warn(key, "has no effect without `auth: vertex`");
        }
    }

    fn over(&self, block: Vertex) -> Vertex {
        Vertex {
            project: first_given([&self.project_id]).or(block.project),
            location: first_given([&self.location]).or(block.location),
            key_file: match key_source(&self.service_account_json, &self.service_account_json_env) {
                KeySource::Usual => block.key_file,
                given => given,
            },
            access_token: block.access_token,
        }
    }
}
