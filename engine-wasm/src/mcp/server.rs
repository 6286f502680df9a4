//! One server, and how it is asked.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::listing::Listing;
use super::settings::ToolNames;
use crate::context::Context;
use crate::host::{McpRequest, ServerId, Wanted};

pub struct Server {
    pub id: ServerId,
    pub name: String,
    /// Its place in the config.
    pub key: String,
    /// Its command line or its URL.
    pub origin: String,
    pub options: Options,
}

pub struct Options {
    pub timeout: Duration,
    pub tools: ToolNames,
    pub has_resources: bool,
    pub max_resource_tools: u64,
    pub has_template_tools: bool,
    pub has_prompts: bool,
    pub command_prefix: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            tools: ToolNames::default(),
            has_resources: true,
            max_resource_tools: 50,
            has_template_tools: true,
            has_prompts: true,
            command_prefix: "mcp".to_owned(),
        }
    }
}

impl Server {
    pub async fn open(&self, context: &Context) -> Result<Listing, String> {
        let request = McpRequest::Open(Wanted {
            resources: self.options.has_resources,
            prompts: self.options.has_prompts,
        });
        let listing = self.ask_patiently(context, &request).await;
        listing.map_err(|cause| {
            format!(
                "{}: the server `{}` did not start: {cause}",
                self.key, self.name
            )
        })
    }

    /// Asks for the main conversation, which has no cutoff.
    pub async fn ask_patiently<T: DeserializeOwned>(
        &self,
        context: &Context,
        request: &McpRequest,
    ) -> Result<T, String> {
        let answer = self.ask(context, request, None).await;
        answer.unwrap_or_else(|| Err("time ran out".to_owned()))
    }

    /// Asks the server. It gives `None` if `limit`, or the conversation's cutoff, came before the
    /// server's timeout.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        context: &Context,
        request: &McpRequest,
        limit: Option<Duration>,
    ) -> Option<Result<T, String>> {
        let answer = context
            .ask_mcp(self.id, request, self.options.timeout, limit)
            .await?;
        let parse = |text: String| {
            serde_json::from_str(&text).map_err(|error| format!("its result is malformed: {error}"))
        };
        Some(answer.and_then(parse))
    }
}
