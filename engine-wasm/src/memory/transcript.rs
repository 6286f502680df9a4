//! The older messages, as a summariser reads them.

use nexus_contract::events::Part;

use crate::conversation::{History, Message, excerpt};
use crate::text::Text;

/// An entry that is cut shorter than this says nothing.
const MIN_ENTRY_BYTES: usize = 200;
const SUMMARY_TAG: &str = "earlier_summary";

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
        for (index, message) in history.messages().range(..split).enumerate() {
            match message {
                Message::User(text) if history.is_summary(index) => {
                    add(SUMMARY_TAG, None, text.as_str());
                }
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

    /// The longest entries lose their middles first, and the earlier summary last, since it stands
    /// for the most. No text can pose as another entry.
    pub fn within(&self, max_bytes: usize) -> String {
        let summary = self.0.iter().position(|entry| entry.tag == SUMMARY_TAG);
        let summary_room = summary
            .map_or(0, |at| self.0[at].text.len())
            .min(max_bytes / 4 * 3);
        let room = max_bytes - summary_room;
        let is_plain = |entry: &&Entry| entry.tag != SUMMARY_TAG;
        let lengths = self.0.iter().filter(is_plain).map(|entry| entry.text.len());
        let share = excerpt::fair_share(&Vec::from_iter(lengths), room).max(MIN_ENTRY_BYTES);
        let spell = |entries: &[Entry]| {
            let elements = entries.iter().map(|Entry { tag, tool, text }| {
                let attributes = Vec::from_iter(tool.as_deref().map(|tool| ("tool", tool)));
                let text = excerpt::of(
                    text,
                    if *tag == SUMMARY_TAG {
                        summary_room
                    } else {
                        share
                    },
                );
                Text::element(tag, &attributes, &Text::cdata(&text))
                    .into_parts()
                    .0
                    + "\n"
            });
            String::from_iter(elements)
        };
        let (older, newer) = self.0.split_at(summary.map_or(0, |at| at + 1));
        // The tags of very many short entries can outweigh their texts.
        spell(older) + &excerpt::of(&spell(newer), room.saturating_add(room / 4))
    }
}
