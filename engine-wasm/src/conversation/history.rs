//! One conversation's messages, with running totals so that a step costs the same however long it is.

use std::collections::VecDeque;

use nexus_contract::events::{Author, Part, PromptMessage};

use super::{Message, Progress, Reply, ToolOutcome, media};
use crate::text::{Size, Text};

#[derive(Default)]
pub struct History {
    pub(super) messages: VecDeque<Message>,
    cap: Option<usize>,
    /// Each drop costs the provider's cache, so a history that is over its cap goes down to half.
    drops_in_batches: bool,
    /// Where the user's current request is. It is never dropped.
    pub(super) request: usize,
    /// How many messages lead up to the summary and include it. They are never dropped either.
    pub(super) summarised: usize,
    pub(super) load: Load,
    /// All that were ever pushed.
    pub(super) replies: u64,
    /// How it stood just after its last summary. The characters are those up to that summary's end,
    /// which another could hardly shorten.
    pub after_summary: Progress,
    /// How it stood when a summary last came to nothing, unless one has been made since.
    pub at_failed_summary: Option<Progress>,
    /// Replies and results have events of their own, so only the user's side waits here.
    pub(super) unjournaled: Vec<PromptMessage>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    /// Messages as the cap counts them: each tool result is one.
    pub count: usize,
    pub size: Size,
    attachments: usize,
    attached_bytes: usize,
}

impl History {
    pub fn capped(cap: Option<usize>) -> Self {
        Self {
            cap,
            ..Self::default()
        }
    }

    pub fn dropping_in_batches(self, drops_in_batches: bool) -> Self {
        Self {
            drops_in_batches,
            ..self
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
        match &message {
            Message::User(text) => self.unjournaled.push(text.journaled_as(Author::User)),
            Message::Illustrated(parts) => self
                .unjournaled
                .push(Text::given(Part::text_of(parts)).journaled_as(Author::User)),
            Message::Assistant(..) => self.replies += 1,
        }
        self.load.add(&message);
        self.messages.push_back(message);
        self.trim();
        self.shed_attachments();
    }

    /// Makes the closing reply say what the gates let out.
    pub fn amend_answer(&mut self, answer: &str) {
        if let Some(Message::Assistant(reply, _)) = self.messages.back()
            && reply.calls.is_empty()
            && reply.text != answer
        {
            self.amend_step(self.messages.len() - 1, |reply, _| {
                *reply = Reply {
                    text: answer.to_owned(),
                    ..Reply::default()
                };
            });
        }
    }

    /// Changes the reply at this index, and its results. They must still pair afterwards.
    pub fn amend_step(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Reply, &mut Vec<ToolOutcome>),
    ) {
        self.load.subtract(&self.messages[index]);
        if let Message::Assistant(reply, outcomes) = &mut self.messages[index] {
            change(reply, outcomes);
        }
        self.load.add(&self.messages[index]);
    }

    /// The index must be that of neither the request, nor the summary, nor a message before that.
    pub fn remove(&mut self, index: usize) {
        if let Some(dropped) = self.messages.remove(index) {
            self.load.subtract(&dropped);
            self.request -= usize::from(index < self.request);
        }
    }

    /// Drops the oldest first. The newest message stays, even if it alone is over the cap.
    fn trim(&mut self) {
        let (oldest, mut has_dropped) = (self.summarised, false);
        loop {
            let room = match self.cap {
                Some(cap) if has_dropped && self.drops_in_batches => cap.div_ceil(2),
                cap => cap.unwrap_or(usize::MAX),
            };
            let over = self.load.count > room;
            // A reply makes no sense without what it replied to.
            let orphaned =
                has_dropped && matches!(self.messages.get(oldest), Some(Message::Assistant(..)));
            let after_request = oldest.max(self.request + 1);
            if self.request > oldest && (over || orphaned) {
                self.remove(oldest);
            } else if over && self.messages.len() > after_request + 1 {
                self.remove(after_request);
            } else {
                return;
            }
            has_dropped = true;
        }
    }

    /// Takes out the oldest, down to half of what a request may hold, since each change to an old
    /// message costs the provider's cache. The newest step keeps all that fit.
    fn shed_attachments(&mut self) {
        if self.load.attachments_fit(1) {
            return;
        }
        let newest = self.messages.len() - 1;
        for index in 0..=newest {
            let holds_any = |message: &Message| {
                message
                    .outcomes()
                    .iter()
                    .any(|it| !it.attachments.is_empty())
            };
            while !self
                .load
                .attachments_fit(if index == newest { 1 } else { 2 })
                && holds_any(&self.messages[index])
            {
                self.amend_step(index, |_, outcomes| {
                    if let Some(outcome) =
                        outcomes.iter_mut().rfind(|it| !it.attachments.is_empty())
                    {
                        let note = format!(
                            "\n[attachment {} is left out, to make room for others]",
                            outcome.attachments.len()
                        );
                        outcome.attachments.pop();
                        outcome.output = std::mem::take(&mut outcome.output).then_ours(&note);
                    }
                });
            }
        }
    }

    pub fn messages(&self) -> &VecDeque<Message> {
        &self.messages
    }

    pub fn count(&self) -> usize {
        self.load.count
    }

    pub fn size(&self) -> Size {
        self.load.size
    }

    /// What the model last wrote beside its calls.
    pub fn last_words(&self) -> &str {
        let said = self
            .messages
            .iter()
            .rev()
            .find_map(|message| match message {
                Message::Assistant(reply, _) if !reply.text.trim().is_empty() => Some(&reply.text),
                _ => None,
            });
        said.map_or("", String::as_str)
    }

    pub fn take_unjournaled(&mut self) -> Vec<PromptMessage> {
        std::mem::take(&mut self.unjournaled)
    }
}

impl Load {
    pub fn of(message: &Message) -> Self {
        let mut load = Self {
            count: 1,
            ..Self::default()
        };
        load.size = match message {
            Message::User(text) => Size::of(text.as_str()),
            Message::Illustrated(parts) => Size::of(&Part::text_of(parts)),
            Message::Assistant(reply, _) => (reply.calls.iter())
                .fold(Size::of(&reply.text), |sum, call| {
                    sum + Size::of(&call.arguments)
                }),
        };
        for outcome in message.outcomes() {
            load.count += 1;
            load.size = load.size + outcome.size();
            for attachment in &outcome.attachments {
                load.attachments += 1;
                load.attached_bytes += attachment.media.url().len();
            }
        }
        load
    }

    pub fn add(&mut self, message: &Message) {
        let more = Self::of(message);
        self.count += more.count;
        self.size = self.size + more.size;
        self.attachments += more.attachments;
        self.attached_bytes += more.attached_bytes;
    }

    pub fn subtract(&mut self, message: &Message) {
        let less = Self::of(message);
        self.count -= less.count;
        self.size = self.size - less.size;
        self.attachments -= less.attachments;
        self.attached_bytes -= less.attached_bytes;
    }

    fn attachments_fit(&self, times: usize) -> bool {
        self.attachments * times <= media::MAX_SHOWN
            && self.attached_bytes * times <= media::MAX_SHOWN_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Keep;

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

    #[test]
    fn a_summary_follows_the_task_and_the_request_and_survives_the_cap() {
        let mut history = History::capped(Some(8));
        history.push_request(Message::User(Text::given("task")));
        history.push(step("answer", 0));
        history.push_request(Message::User(Text::given("request")));
        ["a", "b"]
            .into_iter()
            .for_each(|name| history.push(step(name, 1)));
        let split = history.split(Keep::messages(1)).unwrap();
        history.fold(split, Text::given("summary"));
        assert_eq!(kept(&history), ["task", "request", "summary", "b"]);
        assert_eq!(history.split(Keep::messages(0)), None);

        ["c", "d"]
            .into_iter()
            .for_each(|name| history.push(step(name, 1)));
        assert_eq!(kept(&history), ["task", "request", "summary", "c", "d"]);
        history.push_request(Message::User(Text::given("next")));
        let split = history.split(Keep::messages(0)).unwrap();
        history.fold(split, Text::given("again"));
        assert_eq!(kept(&history), ["task", "again", "next"]);
        assert_eq!((history.count(), history.size().chars), (3, 13));
    }
}
