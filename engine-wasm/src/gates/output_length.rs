use super::{Gate, Review};
use crate::config::Count;
use crate::context::Context;
use crate::plugins::{Boot, Invalid, Plugin};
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
        retries: u64,
    }
}

impl Plugin for OutputLength {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        boot.add_gate(self);
        Ok(())
    }
}

impl Gate for OutputLength {
    fn begin_turn(&mut self) {
        self.retries = 0;
    }

    fn review(&mut self, context: &Context, answer: &mut String) -> Review {
        let (length, limit) = (answer.chars().count(), self.max_chars.as_usize());
        if length <= limit {
            return Review::Pass;
        }
        let error = format!("the answer has {length} characters, over max_chars ({limit})");
        if self.retries == self.max_retries {
            context.notice("nexus.gate.output_length", &error);
            return Review::Pass;
        }
        self.retries += 1;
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
