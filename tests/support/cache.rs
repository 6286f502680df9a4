//! A Messages server that caches as Anthropic documents. It writes an entry at each of at most four
//! marks, and from each it looks twenty blocks back for the longest one that it has.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::server::{Reply, Server};

const BYTES_PER_TOKEN: usize = 4;
const MIN_CACHED_TOKENS: usize = 1024;
const LOOKBACK_BLOCKS: usize = 20;

/// Input tokens, by how they were billed.
#[derive(Clone, Copy, Default)]
pub struct Billed {
    pub fresh: usize,
    pub written: usize,
    pub read: usize,
}

impl Billed {
    fn total(self) -> f64 {
        (self.fresh + self.written + self.read) as f64
    }

    pub fn share_read(self) -> f64 {
        self.read as f64 / self.total()
    }

    /// What the input cost, as a share of its cost with no cache.
    #[allow(dead_code, reason = "only the benchmark reports it")]
    pub fn share_paid(self) -> f64 {
        (self.fresh as f64 + self.written as f64 * 1.25 + self.read as f64 * 0.1) / self.total()
    }
}

#[derive(Default)]
struct Ledger {
    entries: BTreeSet<u64>,
    billed: Billed,
    steps: usize,
}

pub struct CachingServer {
    pub server: Server,
    ledger: Arc<Mutex<Ledger>>,
}

impl CachingServer {
    /// Each of `steps` replies has `width` calls to the shell, which each print about `tokens`.
    pub fn start(steps: usize, width: usize, tokens: usize) -> Self {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let shared = Arc::clone(&ledger);
        let server = Server::answering(move |body| {
            let mut ledger = shared.lock().unwrap();
            let Some(Billed {
                fresh,
                written,
                read,
            }) = ledger.bill(body)
            else {
                return Reply::refusal("A maximum of 4 blocks with cache_control may be provided.");
            };
            let is_step = !body["tools"].is_null() && ledger.steps < steps;
            ledger.steps += usize::from(is_step);
            let call = |index| {
                let number = ledger.steps * width + index;
                let command = format!("printf %0{}d {number}", tokens * BYTES_PER_TOKEN);
                json!({ "type": "tool_use", "id": format!("toolu_{number}"), "name": "shell", "input": { "command": command } })
            };
            let content = match is_step {
                true => (0..width).map(call).collect(),
                false => json!([{ "type": "text", "text": "Done." }]),
            };
            let usage = json!({ "input_tokens": fresh, "cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": 50 });
            Reply::ok(json!({ "content": content, "stop_reason": "end_turn", "usage": usage }))
        });
        Self { server, ledger }
    }

    pub fn billed(&self) -> Billed {
        self.ledger.lock().unwrap().billed
    }
}

impl Ledger {
    /// `None` if there are too many marks.
    fn bill(&mut self, body: &Value) -> Option<Billed> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let contents = list(&body["messages"])
            .into_iter()
            .flat_map(|it| list(&it["content"]));
        let (mut hasher, mut total) = (DefaultHasher::new(), 0);
        // The digest and the tokens of all up to each block, and the places of the marks.
        let (mut prefixes, mut marks) = (Vec::new(), Vec::new());
        for mut block in list(&body["tools"])
            .into_iter()
            .chain(list(&body["system"]))
            .chain(contents)
        {
            if block
                .as_object_mut()
                .unwrap()
                .shift_remove("cache_control")
                .is_some()
            {
                marks.push(prefixes.len());
            }
            let text = block.to_string();
            text.hash(&mut hasher);
            total += text.len() / BYTES_PER_TOKEN;
            prefixes.push((hasher.finish(), total));
        }
        if marks.len() > 4 {
            return None;
        }
        marks.retain(|mark| prefixes[*mark].1 >= MIN_CACHED_TOKENS);
        let seen = marks
            .iter()
            .flat_map(|mark| prefixes[..=*mark].iter().rev().take(LOOKBACK_BLOCKS));
        let hits = seen.filter(|(digest, _)| self.entries.contains(digest));
        let read = hits.map(|(_, tokens)| *tokens).max().unwrap_or(0);
        let cached = marks.last().map_or(0, |mark| prefixes[*mark].1);
        self.entries
            .extend(marks.iter().map(|mark| prefixes[*mark].0));
        let (fresh, written) = (total - cached, cached - read);
        self.billed.fresh += fresh;
        self.billed.written += written;
        self.billed.read += read;
        Some(Billed {
            fresh,
            written,
            read,
        })
    }
}
