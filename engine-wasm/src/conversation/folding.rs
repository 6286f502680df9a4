//! Puts a summary in the place of a history's older messages. The user's first message and the
//! current request stay as they are.

use nexus_contract::events::Author;

use super::history::Load;
use super::{History, Message};
use crate::text::Text;

/// How far a conversation has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub messages: u64,
    pub chars: u64,
    /// Including those that it no longer holds.
    pub replies: u64,
}

/// What to keep of the newest messages. A reply stays with all its results, or goes with them.
#[derive(Clone, Copy)]
pub struct Keep {
    pub messages: usize,
    pub chars: u64,
    /// The model has yet to see the newest, so it has this allowance whatever the others say.
    pub newest_chars: u64,
}

impl Keep {
    pub fn messages(messages: usize) -> Self {
        Self {
            messages,
            chars: u64::MAX,
            newest_chars: u64::MAX,
        }
    }
}

impl History {
    pub fn progress(&self) -> Progress {
        Progress {
            messages: self.load.count as u64,
            chars: self.load.size.chars,
            replies: self.replies,
        }
    }

    /// The indexes of the user's first message and of the current request, which may be one.
    fn pinned(&self) -> [usize; 2] {
        let is_users = |message: &Message| !matches!(message, Message::Assistant(..));
        [
            self.messages.iter().position(is_users).unwrap_or(0),
            self.request,
        ]
    }

    /// The characters that no summary can take out.
    pub fn pinned_chars(&self) -> u64 {
        let pinned = self.pinned();
        let messages = self
            .messages
            .iter()
            .enumerate()
            .filter(|(index, _)| pinned.contains(index));
        messages
            .map(|(_, message)| Load::of(message).size.chars)
            .sum()
    }

    pub fn is_summary(&self, index: usize) -> bool {
        index + 1 == self.summarised
    }

    /// The characters of the messages from this index on.
    pub fn chars_from(&self, index: usize) -> u64 {
        self.messages
            .range(index..)
            .map(|message| Load::of(message).size.chars)
            .sum()
    }

    /// Where the kept messages begin, or `None` if nothing new lies before them.
    pub fn split(&self, keep: Keep) -> Option<usize> {
        let (mut split, mut kept) = (self.messages.len(), Load::default());
        while split > self.summarised {
            let is_newest = split == self.messages.len();
            let wants_more = kept.count < keep.messages;
            kept.add(&self.messages[split - 1]);
            let stays = if is_newest {
                kept.size.chars <= keep.newest_chars || split - 1 == self.request
            } else {
                wants_more && kept.size.chars <= keep.chars
            };
            if !stays {
                break;
            }
            split -= 1;
        }
        let pinned = self.pinned();
        (self.summarised..split)
            .any(|index| !pinned.contains(&index))
            .then_some(split)
    }

    pub fn fold(&mut self, split: usize, summary: Text) {
        let (pinned, request) = (self.pinned(), self.request);
        let kept = self.messages.split_off(split);
        for (index, message) in std::mem::take(&mut self.messages).into_iter().enumerate() {
            if index == request {
                self.request = self.messages.len();
            }
            if pinned.contains(&index) {
                self.messages.push_back(message);
            } else {
                self.load.subtract(&message);
            }
        }
        self.unjournaled.push(summary.journaled_as(Author::User));
        let summary = Message::User(summary);
        self.load.add(&summary);
        self.messages.push_back(summary);
        self.summarised = self.messages.len();
        if request >= split {
            self.request = request - split + self.summarised;
        }
        let chars = self.chars_from(0);
        self.messages.extend(kept);
        (self.after_summary, self.at_failed_summary) = (
            Progress {
                chars,
                ..self.progress()
            },
            None,
        );
    }
}
