//! Puts text into a shell script, so that it stays text. Any but a plain word goes through a
//! variable, whose value the shell never runs, whatever quotes it stands in.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, PartialEq)]
enum Within {
    SingleQuotes,
    DoubleQuotes,
    Parentheses,
    Backticks,
    Comment,
}

#[derive(Default)]
pub struct Script {
    /// The value of each variable.
    values: Vec<String>,
    code: String,
    /// What is open at the end of the code, the innermost last.
    open: Vec<Within>,
    has_here_document: bool,
}

impl Script {
    pub fn push_code(&mut self, code: &str) {
        use Within::{Backticks, Comment, DoubleQuotes, Parentheses, SingleQuotes};
        let mut is_escaped = false;
        for letter in code.chars() {
            let before = self.code.chars().next_back();
            self.code.push(letter);
            match (self.open.last(), letter) {
                _ if is_escaped => is_escaped = false,
                (Some(SingleQuotes), '\'')
                | (Some(DoubleQuotes), '"')
                | (Some(Parentheses), ')')
                | (Some(Backticks), '`')
                | (Some(Comment), '\n') => drop(self.open.pop()),
                (Some(SingleQuotes | Comment), _) => {}
                (_, '\\') => is_escaped = true,
                (_, '`') => self.open.push(Backticks),
                (_, '(') if before == Some('$') => self.open.push(Parentheses),
                (Some(DoubleQuotes), _) => {}
                (_, '(') => self.open.push(Parentheses),
                (_, '\'') => self.open.push(SingleQuotes),
                (_, '"') => self.open.push(DoubleQuotes),
                (_, '#') if before.is_none_or(char::is_whitespace) => self.open.push(Comment),
                (_, '<') if before == Some('<') => self.has_here_document = true,
                _ => {}
            }
        }
    }

    pub fn push_text(&mut self, text: &str) -> Result<()> {
        ensure!(
            !self.has_here_document,
            "a cell cannot be quoted after `<<`; set a variable to it above, as in answer={{{{column}}}}"
        );
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-./".contains(letter);
        if !text.is_empty() && text.chars().all(is_plain) {
            self.code += text;
            return Ok(());
        }
        self.values.push(text.replace('\'', r"'\''"));
        let number = self.values.len();
        self.code += &match self.open.last() {
            Some(Within::SingleQuotes) => format!("'\"$cell_{number}\"'"),
            Some(Within::DoubleQuotes) => format!("${{cell_{number}}}"),
            _ => format!("\"$cell_{number}\""),
        };
        Ok(())
    }

    pub fn finish(self) -> String {
        let numbered = (1..).zip(self.values);
        let assignments = numbered.map(|(number, value)| format!("cell_{number}='{value}'; "));
        assignments.chain([self.code]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_gets_the_text_in_any_quotes() {
        let places = [
            ("printf %s ", ""),
            ("printf %s '", "'"),
            ("printf %s \"", "\""),
            ("printf %s \"$(printf %s ", ")\""),
            ("printf %s \"$(printf %s '", "')\""),
            ("# it's a remark\nprintf %s ", ""),
            (": \\' \"it's\"; printf %s ", ""),
        ];
        let texts = [
            "tea",
            "",
            "a  b *",
            "it's \"so\"",
            "$(exit 3) `x` $HOME \\",
            "a\nb; exit 4",
        ];
        for (before, after) in places {
            for text in texts {
                let mut script = Script::default();
                script.push_code(before);
                script.push_text(text).unwrap();
                script.push_code(after);
                let script = script.finish();
                let ran = std::process::Command::new("sh")
                    .args(["-c", &script])
                    .output();
                assert_eq!(
                    String::from_utf8(ran.unwrap().stdout).unwrap(),
                    text,
                    "{script}"
                );
            }
        }
    }
}
