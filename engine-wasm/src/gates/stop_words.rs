use std::collections::BTreeSet;

use super::{Gate, Review, Verdict, explain};
use crate::config::Strings;
use crate::context::Context;
use crate::plugins::{Boot, Invalid, Plugin};

settings! {
    /// Blocks an input or an answer that holds a listed word or phrase.
    pub struct StopWords {
        words: Strings,
        /// One entry to a line. Each file needs `--allow-read`.
        word_files: Strings,
        case_sensitive: bool,
        message: String,
        #[serde(skip)]
        phrases: BTreeSet<Vec<String>>,
    }
}

impl Plugin for StopWords {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        let mut entries = self.words.as_slice().to_vec();
        for (index, path) in self.word_files.as_slice().iter().enumerate() {
            entries.extend(
                boot.read_list(&format!("word_files[{index}]"), path)?.into_iter().map(|(_, line)| line),
            );
        }
        self.phrases =
            entries.iter().map(|entry| self.split(entry)).filter(|phrase| !phrase.is_empty()).collect();
        boot.add_gate(self);
        Ok(())
    }
}

impl StopWords {
    fn split(&self, text: &str) -> Vec<String> {
        let words =
            text.split(|letter: char| !letter.is_alphanumeric() && !matches!(letter, '\'' | '-' | '_'));
        // An apostrophe at either end is a quotation mark.
        let words = words.map(|word| word.trim_matches('\'')).filter(|word| !word.is_empty());
        words.map(|word| if self.case_sensitive { word.to_owned() } else { word.to_lowercase() }).collect()
    }

    fn check(&self, what: &str, text: &str) -> Verdict {
        let words = self.split(text);
        let lengths: BTreeSet<_> = self.phrases.iter().map(Vec::len).collect();
        match lengths
            .iter()
            .flat_map(|length| words.windows(*length))
            .find(|window| self.phrases.contains(*window))
        {
            Some(found) => {
                Err(explain(&self.message, &format!("the {what} holds the stop word {:?}", found.join(" "))))
            }
            None => Ok(()),
        }
    }
}

impl Gate for StopWords {
    fn screen_input(&self, _: &Context, input: &str) -> Verdict {
        self.check("input", input)
    }

    fn review(&mut self, _: &Context, answer: &mut String) -> Review {
        self.check("answer", answer).map_or_else(Review::Block, |()| Review::Pass)
    }
}
