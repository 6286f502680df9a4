//! What a user can do about a status that ended a call, since the server's own words rarely say.

use super::families::Profile;
use super::fault::Fault;
use super::provider::Provider;
use super::roles::Target;
use crate::conversation::Prompt;
use crate::host::{Api, KeySource, Platform, Server, Vendor};

const ON_TOOLS: &str =
    "choose among an MCP server's with its `tools.allow`, or declare fewer in the request";

pub fn on_length(prompt: &Prompt) -> String {
    let mut advice = String::new();
    if !prompt.can_shrink {
        advice += "; shorten the input, or have nexus.memory.compaction sum up a long conversation";
    }
    if prompt.messages.len() == 1 && prompt.tools.iter().any(|tool| tool.has_free_schema) {
        advice += &format!(
            "; the {} tools count too, so {ON_TOOLS}",
            prompt.tools.len()
        );
    }
    advice
}

pub fn on_count_of_tools(count: usize) -> String {
    format!("; {count} tools are too many for it, so {ON_TOOLS}")
}

/// The advice on a fault. Each piece starts with `; `.
pub fn on(fault: &Fault, provider: &Provider, target: &Target, profile: &Profile) -> String {
    let (status, server) = (fault.status.unwrap_or_default(), &provider.server);
    let is_keyless = matches!(server.platform, Platform::Direct)
        && server.base_url.is_some()
        && matches!(server.key, KeySource::Usual);
    let may_be_the_path = matches!(status, 403..=405);
    let pieces = [
        (
            (300..400).contains(&status),
            "redirects are not followed, so use the final URL",
        ),
        (status == 404, what_may_be_missing(server)),
        (
            matches!(status, 401 | 403) && is_keyless,
            "to send a key to the config's `base_url`, give `api_key_env` and pass --allow-key-env",
        ),
        (
            may_be_the_path && profile.api == Api::Responses && provider.settled_api().is_none(),
            "if the server lacks the Responses API, set `api: chat_completions`",
        ),
        (
            may_be_the_path && provider.streams_elsewhere() && provider.streams(target, profile),
            "if only streaming is refused, set `stream: false`",
        ),
    ];
    let apt = pieces.into_iter().filter(|(is_apt, _)| *is_apt);
    apt.flat_map(|(_, piece)| ["; ", piece]).collect()
}

fn what_may_be_missing(server: &Server) -> &'static str {
    match (&server.platform, server.vendor) {
        (Platform::Direct, Vendor::Openai) => {
            "check the model's name and the base URL, which often ends in /v1"
        }
        (Platform::Direct, _) => "check the model's name and the base URL",
        (Platform::Azure(_), _) => {
            "check the API version, and the deployment's name in `azure.deployment` or else `model`"
        }
        (Platform::Bedrock(_) | Platform::Vertex(_), _) => {
            "check the model's name, and that the region has it"
        }
    }
}
