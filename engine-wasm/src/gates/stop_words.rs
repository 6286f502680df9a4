use std::collections::BTreeSet;

use super::{Gate, Gates, Review, Verdict, explain};
use crate::config::Strings;
use crate::context::Context;
use crate::plugin::{Boot, Invalid, Plugin};

settings! {
    /// Blocks an input or an answer that holds a listed word or phrase.
    pub struct StopWords {
        /// The words and phrases to block.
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
    type Part = Gates;

    fn install(mut self, boot: &mut Boot, gates: &mut Gates) -> Result<(), Invalid> {
        let mut entries = self.words.as_slice().to_vec();
        for (index, path) in self.word_files.as_slice().iter().enumerate() {
            entries.extend(
                boot.read_list(&format!("word_files[{index}]"), path)?
                    .into_iter()
                    .map(|(_, line)| line),
            );
        }
        self.phrases = entries
            .iter()
            .map(|entry| self.split(entry))
            .filter(|phrase| !phrase.is_empty())
            .collect();
        gates.add(boot, self);
        Ok(())
    }
}

impl StopWords {
    /// Words, and each symbol on its own, so that `c++` is not `c`.
    fn split(&self, text: &str) -> Vec<String> {
        let text = if self.case_sensitive {
            text.to_owned()
        } else {
            text.to_lowercase()
        };
        let letters: Vec<_> = text.chars().collect();
        let words = letters
            .chunk_by(|a, b| joins_a_word(*a) && joins_a_word(*b))
            .map(String::from_iter);
        // An apostrophe at either end is a quotation mark.
        words
            .map(|word| word.trim().trim_matches('\'').to_owned())
            .filter(|word| !word.is_empty())
            .collect()
    }

    fn check(&self, what: &str, text: &str) -> Verdict {
        let words = self.split(text);
        let lengths: BTreeSet<_> = self.phrases.iter().map(Vec::len).collect();
        match lengths
            .iter()
            .flat_map(|length| words.windows(*length))
            .find(|window| self.phrases.contains(*window))
        {
            Some(found) => Err(explain(
                &self.message,
                &format!("the {what} holds the stop word {:?}", found.join(" ")),
            )),
            None => Ok(()),
        }
    }
}

fn joins_a_word(letter: char) -> bool {
    // In these scripts no space marks where a word ends: Thai, Lao, Burmese, Khmer, kana, Han and Hangul.
    let runs_on = matches!(u32::from(letter), 0xE00..=0x109F | 0x1780..=0x17FF | 0x3040..=0xFAFF | 0x2_0000..=0x3_FFFF);
    letter.is_alphanumeric() && !runs_on || matches!(letter, '\'' | '-' | '_')
}

impl Gate for StopWords {
    fn screen_input(&self, _: &Context, input: &str) -> Verdict {
        self.check("input", input)
    }

    fn review(&self, _: &Context, answer: &mut String) -> Review {
        self.check("answer", answer)
            .map_or_else(Review::Block, |()| Review::Pass)
    }
}
