//! Respells an RE2 pattern, as Go reads it, for the `regex` crate. Left alone, many would compile
//! and match other text: there `\<` starts a word, `\d` and `\b` know Unicode, and `[a&&b]` is empty.
//! What is malformed passes through, for the crate to refuse.

pub fn translate(pattern: &str) -> String {
    let mut scanner = Scanner { rest: pattern };
    std::iter::from_fn(|| scanner.piece()).collect()
}

struct Scanner<'a> {
    rest: &'a str,
}

enum Item {
    Literal(char),
    /// Many characters, so it cannot start a range.
    Set(String),
    Verbatim(String),
}

impl Item {
    fn spelling(self) -> String {
        match self {
            Self::Literal(letter) => regex::escape(&letter.to_string()),
            Self::Set(text) | Self::Verbatim(text) => text,
        }
    }
}

impl<'a> Scanner<'a> {
    fn letter(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest
            .strip_prefix(start)
            .inspect(|rest| self.rest = rest)
            .is_some()
    }

    /// The text before `end`, or all that is left.
    fn until(&mut self, end: &str) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        taken
    }

    fn piece(&mut self) -> Option<String> {
        Some(match self.letter()? {
            '\\' if self.eat("Q") => regex::escape(self.until(r"\E")),
            '\\' if self.eat("b") => r"(?-u:\b)".to_owned(),
            '\\' if self.eat("B") => r"(?-u:\B)".to_owned(),
            '\\' => self.escape().spelling(),
            '[' => self.class(),
            '{' if !self.is_at_a_count() => r"\{".to_owned(),
            other => other.to_string(),
        })
    }

    /// Whether `n}`, `n,}` or `n,m}` follows. Any other brace is plain text.
    fn is_at_a_count(&self) -> bool {
        let after_digits =
            |text: &'a str| text.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let rest = after_digits(self.rest);
        rest.len() < self.rest.len()
            && rest
                .strip_prefix(',')
                .map_or(rest, after_digits)
                .starts_with('}')
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Item {
        let octal = self
            .rest
            .bytes()
            .take(3)
            .take_while(|byte| matches!(byte, b'0'..=b'7'))
            .count();
        if octal > 1 || self.rest.starts_with('0') {
            let digits;
            (digits, self.rest) = self.rest.split_at(octal);
            let code = digits
                .bytes()
                .fold(0, |code, digit| code * 8 + u32::from(digit - b'0'));
            return Item::Literal(char::from_u32(code).unwrap_or_default());
        }
        Item::Set(match self.letter() {
            Some('d') => "[0-9]".to_owned(),
            Some('D') => "[^0-9]".to_owned(),
            Some('w') => "[[:word:]]".to_owned(),
            Some('W') => "[[:^word:]]".to_owned(),
            Some('s') => r"[\t\n\f\r ]".to_owned(),
            Some('S') => r"[^\t\n\f\r ]".to_owned(),
            Some('p') if self.eat("{^") => format!(r"\P{{{}}}", self.until("}")),
            Some('P') if self.eat("{^") => format!(r"\p{{{}}}", self.until("}")),
            Some(kind @ ('p' | 'P')) if self.eat("{") => format!(r"\{kind}{{{}}}", self.until("}")),
            Some(kind @ ('p' | 'P')) => format!(r"\{kind}{}", self.letter().unwrap_or_default()),
            Some('x') if self.eat("{") => {
                return Item::Verbatim(format!(r"\x{{{}}}", self.until("}")));
            }
            Some(mark) if mark.is_ascii_punctuation() => return Item::Literal(mark),
            other => return Item::Verbatim(std::iter::once('\\').chain(other).collect()),
        })
    }

    /// What follows a `[`. RE2 has neither nested classes nor operations on them.
    fn class(&mut self) -> String {
        let mut class = if self.eat("^") { "[^" } else { "[" }.to_owned();
        while let Some(low) = self.member() {
            let is_set = matches!(low, Item::Set(_));
            class += &low.spelling();
            if !is_set && !self.rest.starts_with("-]") && self.eat("-") {
                class += &format!("-{}", self.member().map(Item::spelling).unwrap_or_default());
            }
            if self.eat("]") {
                return class + "]";
            }
        }
        class
    }

    fn member(&mut self) -> Option<Item> {
        Some(match self.letter()? {
            '\\' => self.escape(),
            '[' if self.rest.starts_with(':') && self.rest.contains(":]") => {
                Item::Set(format!("[{}:]", self.until(":]")))
            }
            other => Item::Literal(other),
        })
    }
}
