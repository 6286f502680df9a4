//! What each vendor takes in a request, whatever the model. One thing that it refuses, such as a
//! single tool's schema, fails the whole call.

use crate::host::Vendor;

const HASH_DIGITS: usize = 8;

pub struct Rules {
    pub tool_name: NameRule,
    /// For the keys of a tool's arguments, but not for those of objects inside them.
    pub parameter_name: Option<NameRule>,
    /// The parts of a regular expression that its checker cannot read.
    pub unread_in_patterns: &'static [&'static str],
    /// The only keywords that a schema may have, if there is such a list.
    pub keywords: Option<&'static [&'static str]>,
    pub max_description_chars: usize,
}

/// JavaScript has these, and Python's `re` does not.
const JAVASCRIPT_ONLY: &[&str] = &[r"\p{", r"\P{", r"\u{", r"\k<", "(?<"];

const OPENAI: Rules = Rules {
    tool_name: STRICTEST,
    parameter_name: None,
    unread_in_patterns: JAVASCRIPT_ONLY,
    keywords: None,
    max_description_chars: usize::MAX,
};

const ANTHROPIC: Rules = Rules {
    tool_name: NameRule::new(128, "_-"),
    parameter_name: Some(NameRule::new(64, "_-.")),
    ..OPENAI
};

const GEMINI: Rules = Rules {
    tool_name: LOOSEST.opening_with_a_letter(),
    unread_in_patterns: &[],
    ..OPENAI
};

/// For a server that has refused a tool under its vendor's rules.
pub const PLAINEST: Rules = Rules {
    tool_name: STRICTEST.opening_with_a_letter(),
    parameter_name: Some(NameRule::new(64, "_").opening_with_a_letter()),
    unread_in_patterns: &[],
    keywords: Some(&[
        "type",
        "description",
        "properties",
        "required",
        "items",
        "enum",
    ]),
    max_description_chars: 1024,
};

/// The letters and the length that every vendor takes in a tool's name and in a call's id.
pub const STRICTEST: NameRule = NameRule::new(64, "_-");
/// Those that at least one does.
pub const LOOSEST: NameRule = NameRule::new(128, "_-.:");

/// Anthropic takes this many cache marks, and from each it looks this many blocks back for an entry.
pub const MAX_CACHE_MARKS: usize = 4;
pub const CACHE_LOOKBACK_BLOCKS: usize = 20;
/// The fewest tokens that it takes as a budget for thinking.
pub const MIN_THINKING_BUDGET: u64 = 1024;

impl Rules {
    pub fn of(vendor: Vendor) -> &'static Self {
        match vendor {
            Vendor::Openai => &OPENAI,
            Vendor::Anthropic => &ANTHROPIC,
            Vendor::Gemini => &GEMINI,
        }
    }
}

pub struct NameRule {
    max_length: usize,
    /// What a name may hold beside ASCII letters and digits.
    marks: &'static str,
    /// Whether it must begin with a letter or `_`.
    opens_with_letter: bool,
}

impl NameRule {
    const fn new(max_length: usize, marks: &'static str) -> Self {
        Self {
            max_length,
            marks,
            opens_with_letter: false,
        }
    }

    const fn opening_with_a_letter(self) -> Self {
        Self {
            opens_with_letter: true,
            ..self
        }
    }

    fn allows(&self, letter: char) -> bool {
        letter.is_ascii_alphanumeric() || self.marks.contains(letter)
    }

    pub fn admits(&self, name: &str) -> bool {
        (1..=self.max_length).contains(&name.len())
            && name.chars().all(|it| self.allows(it))
            && (!self.opens_with_letter || name.starts_with(is_opening))
    }

    pub fn verify(&self, name: &str, judge: &str) -> Result<(), String> {
        let (max_length, marks) = (self.max_length, self.marks);
        self.admits(name).then_some(()).ok_or_else(|| {
            format!(
                "{judge} refuses the tool name {name:?}; use at most {max_length} letters, digits \
                 and `{marks}`, with a letter first, in a subagent's `tool_name`"
            )
        })
    }

    /// A model may call a tool by any text at all.
    pub fn respell(&self, name: &str) -> String {
        let prefix = (!name.starts_with(is_opening)).then_some('_');
        let letters = name
            .chars()
            .map(|letter| if self.allows(letter) { letter } else { '_' });
        let letters = prefix.into_iter().chain(letters);
        letters.take(self.max_length).collect()
    }

    /// A name that it refuses is respelt, and ends in a hash that keeps it apart from others.
    pub fn mend(&self, name: &str) -> String {
        if self.admits(name) {
            return name.to_owned();
        }
        let mut respelt = self.respell(name);
        respelt.truncate(self.max_length - HASH_DIGITS - 1);
        format!("{respelt}_{}", short_hash(name))
    }
}

fn is_opening(first: char) -> bool {
    first.is_ascii_alphabetic() || first == '_'
}

pub fn short_hash(text: &str) -> String {
    let mut digits = sha1_smol::Sha1::from(text).digest().to_string();
    digits.truncate(HASH_DIGITS);
    digits
}
