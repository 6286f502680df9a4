//! The older messages, as a summariser reads them.

use nexus_contract::events::Part;

use crate::conversation::{History, Message, excerpt};
use crate::text::Text;

/// An entry that is cut shorter than this says nothing.
const MIN_ENTRY_BYTES: usize = 200;

struct Entry {
    tag: &'static str,
    tool: Option<String>,
    text: String,
}

pub struct Transcript(Vec<Entry>);

impl Transcript {
    pub fn of(history: &History, split: usize) -> Self {
        let mut entries = Vec::new();
        let mut add = |tag, tool: Option<&String>, text: &str| {
            entries.push(Entry {
                tag,
                tool: tool.cloned(),
                text: text.to_owned(),
            });
        };
        for message in history.messages().range(..split) {
            match message {
                Message::User(text) => add("user", None, text.as_str()),
                Message::Illustrated(parts) => add("user", None, &Part::text_of(parts)),
                Message::Assistant(reply, outcomes) => {
                    if !reply.text.trim().is_empty() {
                        add("assistant", None, &reply.text);
                    }
                    for (call, outcome) in reply.calls.iter().zip(outcomes) {
                        add("tool_call", Some(&call.name), &call.arguments);
                        add("tool_result", Some(&call.name), &outcome.as_seen_by_model());
                    }
                }
            }
        }
        Self(entries)
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|entry| entry.text.len()).sum()
    }

    /// The longest entries lose their middles first. No text can pose as another entry.
    pub fn within(&self, max_bytes: usize) -> String {
        let lengths: Vec<_> = self.0.iter().map(|entry| entry.text.len()).collect();
        let share = excerpt::fair_share(&lengths, max_bytes);
        let elements = self.0.iter().map(|Entry { tag, tool, text }| {
            let attributes = Vec::from_iter(tool.as_deref().map(|tool| ("tool", tool)));
            let text = excerpt::of(text, share.max(MIN_ENTRY_BYTES));
            Text::element(tag, &attributes, &Text::cdata(&text))
                .into_parts()
                .0
        });
        let whole = Vec::from_iter(elements).join("\n");
        // The tags of very many short entries can outweigh their texts.
        excerpt::of(&whole, max_bytes.saturating_add(max_bytes / 4)).into_owned()
    }
}
