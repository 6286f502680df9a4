//! One conversation's messages, with running totals so that a step costs the same however long it is.

use std::collections::VecDeque;

use nexus_contract::events::{Author, Part, PromptMessage};

use super::Message;
use crate::text::{Size, Text};

#[derive(Default)]
pub struct History {
    messages: VecDeque<Message>,
    cap: Option<usize>,
    /// Where the user's current request is. It is never dropped.
    request: usize,
    /// Messages as the cap counts them: each tool result is one.
    count: usize,
    size: Size,
    /// Replies and results have events of their own, so only the user's side waits here.
    unjournaled: Vec<PromptMessage>,
}

impl History {
    pub fn capped(cap: Option<usize>) -> Self {
        Self {
            cap,
            ..Self::default()
        }
    }

    pub fn starting_with(request: Text) -> Self {
        let mut history = Self::default();
        history.push_request(Message::User(request));
        history
    }

    pub fn push_request(&mut self, request: Message) {
        self.request = self.messages.len();
        self.push(request);
    }

    pub fn push(&mut self, message: Message) {
        self.unjournaled.extend(match &message {
            Message::User(text) => Some(text.journaled_as(Author::User)),
            Message::Illustrated(parts) => {
                Some(Text::given(Part::text_of(parts)).journaled_as(Author::User))
            }
            Message::Assistant(..) => None,
        });
        let (count, size) = measure(&message);
        (self.count, self.size) = (self.count + count, self.size + size);
        self.messages.push_back(message);
        self.trim();
    }

    /// Makes the closing reply say what the gates let out.
    pub fn amend_answer(&mut self, answer: &str) {
        let is_outdated = |last: &mut Message| matches!(last, Message::Assistant(reply, _) if reply.calls.is_empty() && reply.text != answer);
        if let Some(outdated) = self.messages.pop_back_if(is_outdated) {
            self.discount(&outdated);
            self.push(Message::answer(answer.to_owned()));
        }
    }

    fn discount(&mut self, dropped: &Message) {
        let (count, size) = measure(dropped);
        (self.count, self.size) = (self.count - count, self.size - size);
    }

    /// Drops the oldest first. The newest message stays, even if it alone is over the cap.
    fn trim(&mut self) {
        let mut has_dropped = false;
        loop {
            let over = self.cap.is_some_and(|cap| self.count > cap);
            // A reply makes no sense without what it replied to.
            let orphaned =
                has_dropped && matches!(self.messages.front(), Some(Message::Assistant(..)));
            let dropped = if self.request > 0 && (over || orphaned) {
                self.request -= 1;
                self.messages.pop_front()
            } else if over && self.messages.len() > 2 {
                self.messages.remove(1)
            } else {
                None
            };
            let Some(dropped) = dropped else { return };
            self.discount(&dropped);
            has_dropped = true;
        }
    }

    pub fn messages(&self) -> &VecDeque<Message> {
        &self.messages
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn take_unjournaled(&mut self) -> Vec<PromptMessage> {
        std::mem::take(&mut self.unjournaled)
    }
}

fn measure(message: &Message) -> (usize, Size) {
    match message {
        Message::User(text) => (1, Size::of(text.as_str())),
        Message::Illustrated(parts) => (1, Size::of(&Part::text_of(parts))),
        Message::Assistant(reply, outcomes) => {
            let arguments = reply.calls.iter().map(|call| Size::of(&call.arguments));
            let results = outcomes
                .iter()
                .map(|outcome| Size::of(&outcome.as_seen_by_model()));
            (
                1 + outcomes.len(),
                arguments
                    .chain(results)
                    .fold(Size::of(&reply.text), |sum, size| sum + size),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::{Reply, ToolOutcome};

    fn step(text: &str, results: usize) -> Message {
        Message::Assistant(
            Reply {
                text: text.to_owned(),
                ..Reply::default()
            },
            (0..results).map(|_| ToolOutcome::default()).collect(),
        )
    }

    fn kept(history: &History) -> Vec<&str> {
        let texts = history.messages().iter().map(|message| match message {
            Message::User(text) => text.as_str(),
            Message::Illustrated(_) => "",
            Message::Assistant(reply, _) => &reply.text,
        });
        texts.collect()
    }

    #[test]
    fn the_request_and_whole_steps_survive_the_cap() {
        let mut history = History::capped(Some(5));
        history.push_request(Message::User(Text::given("ask")));
        ["a", "b", "c"]
            .into_iter()
            .for_each(|name| history.push(step(name, 1)));
        assert_eq!(kept(&history), ["ask", "b", "c"]);
        history.push(step("wide", 9));
        assert_eq!(kept(&history), ["ask", "wide"]);
        assert_eq!(history.size().chars, 7);
    }

    #[test]
    fn an_earlier_turn_goes_first_and_leaves_no_orphan() {
        let mut history = History::capped(Some(3));
        history.push_request(Message::User(Text::given("first")));
        history.push(step("answer", 0));
        history.push_request(Message::User(Text::given("second")));
        assert_eq!(kept(&history), ["first", "answer", "second"]);
        history.push(step("reply", 0));
        assert_eq!(kept(&history), ["second", "reply"]);
    }
}
