//! Go Nexus's kinds of pattern, each respelt for the `glob` crate.

use glob::{Pattern, PatternError};

/// For a name, or one part of a path. It has `*`, `?` and classes, which Go negates with `^`.
pub fn name_syntax(pattern: &str) -> String {
    let mut letters: Vec<_> = pattern.replace("[^", "[!").chars().collect();
    // The crate keeps `**` for spanning folders.
    letters.dedup_by(|a, b| *a == '*' && *b == '*');
    String::from_iter(letters)
}

/// For a whole value. It has only `*` and `?`, and a backslash escapes the next character.
pub fn wildcard(pattern: &str) -> Result<Pattern, PatternError> {
    let (mut respelt, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '*' | '?' => respelt.push(letter),
            '\\' => respelt += &Pattern::escape(&letters.next().unwrap_or(letter).to_string()),
            _ => respelt += &Pattern::escape(&letter.to_string()),
        }
    }
    Pattern::new(&name_syntax(&respelt))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_cover_the_whole_value() {
        let matches = |pattern, value| wildcard(pattern).unwrap().matches(value);
        assert!(matches("rm **", "rm -r /a/b\nls"));
        assert!(matches(r"[^a]\*?", "[^a]*/"));
        assert!(!matches(r"a\*", "ab"));
        assert!(!matches("rm", "rm x"));
    }

    #[test]
    fn names_take_gos_classes() {
        assert_eq!(name_syntax("[^a]***b"), "[!a]*b");
    }
}
