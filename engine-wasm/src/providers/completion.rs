//! A model's reply, read out of its API's format.

use nexus_contract::events::Usage;
use nexus_contract::replies::Content;

use super::stop::Ending;

const THINK_TAGS: (&str, &str) = ("<think>", "</think>");

pub struct Completion {
    pub content: Content,
    pub ending: Ending,
    /// Why it ended, in the vendor's own word.
    pub finish_reason: String,
    /// The model that answered, if the server names it.
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

impl Completion {
    /// A model may choose to say nothing, but then the server says that it stopped.
    pub fn is_empty_for_no_reason(&self) -> bool {
        let is_empty = self.content.calls.is_empty() && is_blank(&self.content.text);
        is_empty && matches!(self.finish_reason.as_str(), "" | "tool_calls" | "tool_use")
    }

    /// Puts the content of the paused reply that this one resumed in front of its own.
    pub fn after(mut self, paused: Self) -> Self {
        let (earlier, later) = (paused.content, &mut self.content);
        later.text.insert_str(0, &earlier.text);
        later.reasoning.insert_str(0, &earlier.reasoning);
        later.calls.splice(..0, earlier.calls);
        later.parts.splice(..0, earlier.parts);
        self
    }

    /// Open models think aloud, unless their server takes that out. A block that never closes
    /// counts only if the model had no chance to close it.
    pub fn move_think_blocks_to_reasoning(&mut self) {
        let Content {
            text, reasoning, ..
        } = &mut self.content;
        let mut answer = text.as_str();
        while let Some(opened) = answer.trim_start().strip_prefix(THINK_TAGS.0) {
            let unclosed = (self.ending == Ending::CutOff).then_some((opened, ""));
            let Some((thought, rest)) = opened.split_once(THINK_TAGS.1).or(unclosed) else {
                break;
            };
            reasoning.push_str(thought.trim());
            answer = rest.trim_start();
        }
        text.drain(..text.len() - answer.len());
    }
}

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
