//! What the two sides say.

use std::cell::Cell;

use nexus_contract::events::{AskedCall, Part, PastReply};
use serde_json::Value;

use super::ToolOutcome;
use crate::text::Text;

pub enum Message {
    User(Text),
    /// The user's too, with images among its parts.
    Illustrated(Vec<Part>),
    /// A reply with the results of its calls, which therefore never part.
    Assistant(Reply, Vec<ToolOutcome>),
}

impl Message {
    pub fn outcomes(&self) -> &[ToolOutcome] {
        match self {
            Self::Assistant(_, outcomes) => outcomes,
            Self::User(_) | Self::Illustrated(_) => &[],
        }
    }

    pub fn answer(text: String) -> Self {
        Self::Assistant(
            Reply {
                text,
                ..Reply::default()
            },
            Vec::new(),
        )
    }
}

impl From<Vec<Part>> for Message {
    fn from(parts: Vec<Part>) -> Self {
        if Part::has_image(&parts) {
            Self::Illustrated(parts)
        } else {
            Self::User(Text::given(Part::text_of(&parts)))
        }
    }
}

impl From<PastReply> for Message {
    fn from(PastReply { text, calls }: PastReply) -> Self {
        let answered = calls
            .into_iter()
            .map(|past| (past.call, ToolOutcome::succeeded(Text::given(past.result))));
        let (calls, outcomes) = answered.unzip();
        let reply = Reply {
            text,
            calls,
            ..Reply::default()
        };
        Self::Assistant(reply, outcomes)
    }
}

#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<AskedCall>,
    /// The token limit ended the reply.
    pub cut_off: bool,
    pub native: Option<Native>,
}

/// A reply in its API's own format, with what its author wants back untouched, such as signed
/// thinking. Any other model or server would refuse that.
pub struct Native {
    author: String,
    pub parts: Vec<Value>,
    /// A digest of the request, if the thinking is valid only after the same one.
    pub prefix: Option<u64>,
    is_retired: Cell<bool>,
}

impl Native {
    pub fn new(author: String, parts: Vec<Value>, prefix: Option<u64>) -> Self {
        Self {
            author,
            parts,
            prefix,
            is_retired: Cell::new(false),
        }
    }

    pub fn is_for(&self, author: &str) -> bool {
        self.author == author && !self.is_retired.get()
    }

    /// Drops the reply's native form. Its own author has refused it, so from now on the reply goes back
    /// as text and calls alone.
    pub fn retire(&self) {
        self.is_retired.set(true);
    }
}
