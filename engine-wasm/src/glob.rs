//! Go Nexus's kinds of pattern, each respelt for the `glob` crate.

use glob::{Pattern, PatternError};

const MAX_EXPANSIONS: usize = 256;

/// Translates a pattern for a name, or one part of a path. It has `*`, `?` and classes, which Go
/// negates with `^`.
pub fn name_syntax(pattern: &str) -> String {
    let mut letters: Vec<_> = pattern.replace("[^", "[!").chars().collect();
    // The crate keeps `**` for spanning folders.
    letters.dedup_by(|a, b| *a == '*' && *b == '*');
    String::from_iter(letters)
}

/// Compiles a pattern for a whole value. It has only `*` and `?`, and a backslash escapes the next character.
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

/// The patterns that `{a,b}` stands for, as in a shell. Braces with no comma are plain text.
pub fn expand_braces(pattern: &str) -> Result<Vec<String>, String> {
    let (mut pending, mut plain) = (vec![pattern.to_owned()], Vec::new());
    while let Some(text) = pending.pop() {
        match innermost_choice(&text) {
            Some((before, choices, after)) => pending.extend(
                choices
                    .split(',')
                    .take(MAX_EXPANSIONS + 1)
                    .map(|choice| [before, choice, after].concat()),
            ),
            None => plain.push(text),
        }
        if pending.len() + plain.len() > MAX_EXPANSIONS {
            return Err(format!(
                "the braces stand for over {MAX_EXPANSIONS} patterns; use fewer"
            ));
        }
    }
    plain.sort();
    plain.dedup();
    Ok(plain)
}

fn innermost_choice(text: &str) -> Option<(&str, &str, &str)> {
    let mut opened = Vec::new();
    for (at, brace) in text.match_indices(['{', '}']) {
        if brace == "{" {
            opened.push(at);
        } else if let Some(start) = opened.pop().filter(|start| text[*start..at].contains(',')) {
            return Some((&text[..start], &text[start + 1..at], &text[at + 1..]));
        }
    }
    None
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
    fn braces_nest_and_are_bounded() {
        assert_eq!(
            expand_braces("{a,b{c,}}.{d}").unwrap(),
            ["a.{d}", "b.{d}", "bc.{d}"]
        );
        assert!(
            expand_braces(&"{a,b}".repeat(40))
                .unwrap_err()
                .contains("256")
        );
    }

    #[test]
    fn names_take_gos_classes() {
        assert_eq!(name_syntax("[^a]***b"), "[!a]*b");
    }
}
