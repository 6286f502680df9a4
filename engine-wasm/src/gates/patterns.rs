//! Patterns from a config.

use regex::Regex;

use crate::plugins::Invalid;

pub fn compile(key: &str, pattern: &str) -> Result<Regex, Invalid> {
    Regex::new(pattern).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Invalid::new(key, format!("the pattern does not compile: {cause}"))
    })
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
                '\\' => translated += &glob::Pattern::escape(&letters.next().unwrap_or(letter).to_string()),
                _ => translated += &glob::Pattern::escape(&letter.to_string()),
            }
        }
        glob::Pattern::new(&translated).map(Self).map_err(|error| Invalid::new(key, error))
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
        let matches =
            |pattern, value| Wildcard::new("", pattern).is_ok_and(|wildcard| wildcard.matches(value));
        assert!(matches("rm **", "rm -r /a/b\nls"));
        assert!(matches(r"[a]\*?", "[a]*/"));
        assert!(!matches(r"a\*", "ab"));
        assert!(!matches("rm", "rm x"));
    }
}
