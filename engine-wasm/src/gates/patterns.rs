//! Patterns from a config.

use std::rc::Rc;

use crate::host::{self, Host};
use crate::plugins::{Boot, Invalid};

pub struct Regex(Rc<dyn Host>, host::Regex);

impl Regex {
    pub fn new(boot: &Boot, key: &str, source: &str) -> Result<Self, Invalid> {
        let compiled = boot
            .host
            .compile_regex(source)
            .map_err(|cause| Invalid::new(key, cause))?;
        Ok(Self(Rc::clone(&boot.host), compiled))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(self.1, text)
    }

    /// The start and end of each match.
    pub fn find_all(&self, text: &str) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.0
            .find_all(self.1, text)
            .into_iter()
            .map(|(start, end)| (start as usize, end as usize))
    }
}

/// Matches a whole value. `*` and `?` match any character, and a backslash escapes the next.
pub struct Wildcard(glob::Pattern);

impl Wildcard {
    pub fn new(key: &str, pattern: &str) -> Result<Self, Invalid> {
        let (mut translated, mut letters) = (String::new(), pattern.chars());
        while let Some(letter) = letters.next() {
            match letter {
                '*' if translated.ends_with('*') => {}
                '*' | '?' => translated.push(letter),
                '\\' => {
                    translated +=
                        &glob::Pattern::escape(&letters.next().unwrap_or(letter).to_string())
                }
                _ => translated += &glob::Pattern::escape(&letter.to_string()),
            }
        }
        glob::Pattern::new(&translated)
            .map(Self)
            .map_err(|error| Invalid::new(key, error))
    }

    pub fn matches(&self, value: &str) -> bool {
        self.0.matches(value)
    }
}

#[cfg(test)]
mod tests {
    use super::Wildcard;

    #[test]
    fn wildcards_cover_the_whole_value() {
        let matches = |pattern, value| {
            Wildcard::new("", pattern).is_ok_and(|wildcard| wildcard.matches(value))
        };
        assert!(matches("rm **", "rm -r /a/b\nls"));
        assert!(matches(r"[a]\*?", "[a]*/"));
        assert!(!matches(r"a\*", "ab"));
        assert!(!matches("rm", "rm x"));
    }
}
