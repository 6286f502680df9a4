//! The names that each vendor lets a tool have.

use crate::host::Vendor;

/// What every vendor takes.
pub const STRICTEST: NameRule = NameRule::of(Vendor::Openai);
/// What at least one does.
pub const LOOSEST: NameRule = NameRule::of(Vendor::Gemini);

pub struct NameRule {
    pub max_length: usize,
    /// What a name may hold beside ASCII letters and digits.
    marks: &'static str,
}

impl NameRule {
    pub const fn of(vendor: Vendor) -> Self {
        let (max_length, marks) = match vendor {
            Vendor::Openai => (64, "_-"),
            Vendor::Anthropic => (128, "_-"),
            Vendor::Gemini => (128, "_-.:"),
        };
        Self { max_length, marks }
    }

    fn allows(&self, letter: char) -> bool {
        letter.is_ascii_alphanumeric() || self.marks.contains(letter)
    }

    pub fn admits(&self, name: &str) -> bool {
        (1..=self.max_length).contains(&name.len()) && name.chars().all(|it| self.allows(it))
    }

    pub fn verify(&self, name: &str, judge: &str) -> Result<(), String> {
        let Self { max_length, marks } = self;
        if self.admits(name) {
            return Ok(());
        }
        Err(format!(
            "{judge} refuses the tool name {name:?}; use at most {max_length} letters, digits \
             and `{marks}`, in the request's `tools` or a subagent's `tool_name`"
        ))
    }

    /// A model may call a tool by any text at all.
    pub fn respell(&self, name: &str) -> String {
        let is_opening = |first: char| first.is_ascii_alphabetic() || first == '_';
        let prefix = (!name.starts_with(is_opening)).then_some('_');
        let letters = name
            .chars()
            .map(|letter| if self.allows(letter) { letter } else { '_' });
        let letters = prefix.into_iter().chain(letters);
        letters.take(self.max_length).collect()
    }
}
