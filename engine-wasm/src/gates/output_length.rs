use std::cell::Cell;

use super::{Gate, Gates, Review};
use crate::config::Count;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const RETRY_PROMPT: &str = "Your answer has {length} characters, and the limit is {limit}. \
                            Make the same points within the limit, and reply with the shorter answer alone.";

settings! {
    /// Asks for a shorter answer. Once the retries are spent, the last one passes with a warning.
    pub struct OutputLength {
        max_chars: Count = Count(5000),
        max_retries: u64 = 2,
        /// May use `{length}`, `{limit}`, `{error}` and `{content}`.
        retry_prompt: String,
        #[serde(skip)]
        retries: Cell<u64>,
    }
}

impl Plugin for OutputLength {
    type Part = Gates;

    fn install(self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        gates.add(boot, self);
        Ok(())
    }
}

impl Gate for OutputLength {
    fn begin_turn(&self) {
        self.retries.set(0);
    }

    fn review(&self, context: &Context, answer: &mut String) -> Review {
        let (length, limit) = (answer.chars().count(), self.max_chars.as_usize());
        if length <= limit {
            return Review::Pass;
        }
        let error = format!("the answer has {length} characters, over max_chars ({limit})");
        if self.retries.get() == self.max_retries {
            context.notice("nexus.gate.output_length", &error);
            return Review::Pass;
        }
        self.retries.update(|retries| retries + 1);
        let values = [
            ("{length}", &Text::given(length.to_string())),
            ("{limit}", &Text::given(limit.to_string())),
            ("{error}", &Text::ours(error)),
            ("{content}", &Text::given(&*answer)),
        ];
        Review::Redo(Text::fill(
            &Text::given_or(self.retry_prompt.clone(), RETRY_PROMPT),
            &values,
        ))
    }

    fn reviews_last(&self) -> bool {
        true
    }
}
