//! Replies that are written down before the run, and answer its model calls in order.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use nexus_contract::events::LlmResponse;

use crate::host::Host;

pub struct CannedReplies {
    replies: RefCell<VecDeque<LlmResponse>>,
    /// Answers every call once the others are used up.
    filler: LlmResponse,
    /// The warning that is written when the filler is first needed.
    warning: Cell<Option<String>>,
}

impl CannedReplies {
    /// The last one repeats.
    pub fn mocks(mut replies: VecDeque<LlmResponse>) -> Self {
        let filler = replies.pop_back().unwrap_or_default();
        Self {
            replies: replies.into(),
            filler,
            warning: Cell::new(None),
        }
    }

    /// The replies of a Go Nexus journal. It answers with empty ones once that runs out, and its cases
    /// rely on that.
    pub fn from_go_journal(replies: VecDeque<LlmResponse>) -> Self {
        let warning = format!(
            "the run asks for more model replies than the {} in its Go Nexus journal; the rest are empty, as in Go Nexus",
            replies.len()
        );
        Self {
            replies: replies.into(),
            filler: LlmResponse::default(),
            warning: Cell::new(Some(warning)),
        }
    }

    pub(super) fn next(&self, host: &dyn Host) -> LlmResponse {
        self.replies.borrow_mut().pop_front().unwrap_or_else(|| {
            if let Some(warning) = self.warning.take() {
                host.warn(&warning);
            }
            self.filler.clone()
        })
    }
}
