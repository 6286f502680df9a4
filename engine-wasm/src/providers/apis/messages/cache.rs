//! Marks the parts of a request that the server should cache.

use serde_json::{Value, json};

const MAX_MARKS: usize = 4;

keywords! { enum Ttl { Minutes = "5m", Hour = "1h" } }

settings! {
    pub struct Cache {
        enabled: bool,
        system: bool = true,
        tools: bool = true,
        /// How many leading user messages to mark. A request carries four marks at most.
        message_prefix: u64,
        ttl: Ttl = Ttl::Minutes,
    }
}

impl Cache {
    pub fn lasts_an_hour(&self) -> bool {
        self.ttl == Ttl::Hour
    }

    pub(super) fn mark<'a>(
        &self,
        system: &'a mut [Value],
        tools: &'a mut [Value],
        ends_of_user_turns: impl Iterator<Item = &'a mut Value>,
    ) {
        if !self.enabled {
            return;
        }
        let system = system.last_mut().filter(|_| self.system);
        let tools = tools.last_mut().filter(|_| self.tools);
        let users = ends_of_user_turns.take(self.message_prefix.try_into().unwrap_or(MAX_MARKS));
        for block in system.into_iter().chain(tools).chain(users).take(MAX_MARKS) {
            block["cache_control"] = json!({ "type": "ephemeral", "ttl": self.ttl });
        }
    }
}
