//! A model that works through a set number of steps, and has a window.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::agent::Agent;
use crate::server::{Reply, Server};

pub const SUMMARY: &str = "The agent has counted some shelves.";

pub struct Worker {
    pub server: Server,
    /// The longest request that it took, in bytes.
    pub widest: Arc<AtomicUsize>,
    pub refusals: Arc<AtomicUsize>,
}

pub fn asks_for_summary(body: &Value) -> bool {
    body["tools"].is_null()
}

impl Worker {
    /// It answers `Done.` after `steps` of `step`, and then begins again. It refuses a request of
    /// more than `window_bytes`, as OpenAI words that.
    pub fn start(
        steps: usize,
        window_bytes: usize,
        step: impl Fn(usize) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (widest, refusals, taken) = (
            Arc::<AtomicUsize>::default(),
            Arc::<AtomicUsize>::default(),
            AtomicUsize::new(0),
        );
        let counters = (Arc::clone(&widest), Arc::clone(&refusals));
        let server = Server::answering(move |body| {
            let bytes = body.to_string().len();
            if bytes > window_bytes {
                counters.1.fetch_add(1, Ordering::Relaxed);
                return Reply::refusal("This model's maximum context length is 128000 tokens.");
            }
            counters.0.fetch_max(bytes, Ordering::Relaxed);
            if asks_for_summary(body) {
                return Reply::says(SUMMARY);
            }
            match taken.fetch_add(1, Ordering::Relaxed) % (steps + 1) {
                number if number < steps => step(number),
                _ => Reply::says("Done."),
            }
        });
        Self {
            server,
            widest,
            refusals,
        }
    }
}

/// The default terminal agent, on the worker's API.
pub fn terminal_agent() -> Agent {
    let mut config: Value =
        serde_yaml::from_str(include_str!("../../shell/crates/eval/agents/terminal.yaml")).unwrap();
    config["plugins"]["active"]
        .as_array_mut()
        .unwrap()
        .push("nexus.llm.openai".into());
    Agent(config)
}
