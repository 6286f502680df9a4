//! What an agent's instruction asks for by name.

use std::path::Path;

use super::names::stem_of;

const INSTALLING: [&str; 4] = ["install", "upgrade", "downgrade", "update"];
const FORBIDDING: [&str; 7] = [
    "do not",
    "don't",
    "don’t",
    "must not",
    "not allowed",
    "never",
    "without",
];

pub struct Instruction(pub String);

impl Instruction {
    /// The sentences that have this as a word or at the end of a path, and forbid nothing.
    fn sentences_on(&self, name: &str) -> impl Iterator<Item = String> {
        let has_name = move |sentence: &&str| {
            let mut words =
                sentence.split(|it: char| !it.is_alphanumeric() && !"._-/".contains(it));
            words.any(|word| Path::new(word.trim_end_matches('.')).ends_with(name))
        };
        let sentences = self.0.lines().flat_map(|line| line.split(". "));
        let sentences = sentences.filter(has_name).map(str::to_lowercase);
        sentences.filter(|sentence| !FORBIDDING.iter().any(|it| sentence.contains(it)))
    }

    pub fn names(&self, name: &str) -> bool {
        self.sentences_on(name).next().is_some()
    }

    /// Whether it has the agent install the Python package that this path lies in.
    pub fn has_installed(&self, path: &Path) -> bool {
        let mut names = path
            .iter()
            .skip_while(|it| !it.to_string_lossy().ends_with("-packages"));
        names.nth(1).is_some_and(|package| {
            let tells = |sentence: String| INSTALLING.iter().any(|it| sentence.contains(it));
            self.sentences_on(&stem_of(package.as_ref())).any(tells)
        })
    }
}
