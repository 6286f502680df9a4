//! Marks the parts of a request that the server should cache. It caches all that lies before a mark.
//! The marks go on blocks, since Bedrock and Vertex may refuse one for the whole request.

use serde_json::{Value, json};

use crate::providers::apis::Request;
use crate::providers::families::Profile;
use crate::providers::rules::{CACHE_LOOKBACK_BLOCKS, MAX_CACHE_MARKS};

keywords! { enum Ttl { Minutes = "5m", Hour = "1h" } }

settings! {
    pub struct Cache {
        /// [Caches the conversation](providers.md#caching) up to its end.
        enabled: bool,
        system: bool = true,
        tools: bool = true,
        /// How many leading user messages to mark too. A request carries four marks at most.
        message_prefix: u64,
        ttl: Ttl = Ttl::Minutes,
    }
}

impl Cache {
    pub fn is_on(&self) -> bool {
        self.enabled
    }

    pub fn lasts_an_hour(&self, profile: &Profile) -> bool {
        self.ttl == Ttl::Hour && !profile.refused.contains("ttl")
    }
}

/// `ends` are those of the user's turns, each with the count of blocks up to it.
pub fn mark(
    request: &Request,
    system: &mut [Value],
    tools: &mut [Value],
    mut ends: Vec<(usize, &mut Value)>,
) {
    let cache = &request.options.cache;
    if !cache.enabled || !request.takes("cache_control") {
        return;
    }
    let mut blocks = Vec::new();
    if request.prompt.may_go_on
        && let Some((count, end)) = ends.pop()
    {
        blocks.push(end);
        // After many calls at once, the last request's entry lies too far back to be found.
        let last_end = ends.pop_if(|(earlier, _)| count - *earlier >= CACHE_LOOKBACK_BLOCKS);
        blocks.extend(last_end.map(|(_, block)| block));
    }
    blocks.extend(system.last_mut().filter(|_| cache.system));
    blocks.extend(tools.last_mut().filter(|_| cache.tools));
    let leading = ends.into_iter().zip(0..cache.message_prefix);
    blocks.extend(leading.map(|((_, block), _)| block));
    for block in blocks.into_iter().take(MAX_CACHE_MARKS) {
        block["cache_control"] = json!({ "type": "ephemeral" });
        // Bedrock's older models refuse any `ttl`, so the default is not spelt out.
        if cache.lasts_an_hour(request.profile) {
            block["cache_control"]["ttl"] = json!(cache.ttl);
        }
    }
}
