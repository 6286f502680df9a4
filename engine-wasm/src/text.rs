//! Prompt text that remembers which of its parts are ours.
//!
//! A replay compares only what the user and the models supplied, so that a later release can
//! reword a prompt without breaking a recording.

use nexus_contract::events::{Author, PromptMessage};

#[derive(Clone, Debug, Default)]
pub struct Text {
    content: String,
    /// The parts that are not our wording, or `None` while the whole of `content` is given.
    given: Option<Vec<String>>,
}

impl Text {
    pub fn given(content: impl Into<String>) -> Self {
        Self {
            content: content.into(),
            given: None,
        }
    }

    pub fn ours(content: impl Into<String>) -> Self {
        Self {
            content: content.into(),
            given: Some(Vec::new()),
        }
    }

    /// A setting's text, or our default if it is empty.
    pub fn given_or(setting: String, default: &str) -> Self {
        if setting.is_empty() {
            Self::ours(default)
        } else {
            Self::given(setting)
        }
    }

    pub fn journaled_as(&self, role: Author) -> PromptMessage {
        PromptMessage {
            role,
            content: self.content.clone(),
            given: self.given.clone(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.content
    }

    pub fn is_empty(&self) -> bool {
        self.content.is_empty()
    }

    pub fn into_parts(self) -> (String, Option<Vec<String>>) {
        (self.content, self.given)
    }

    pub fn given_parts(&self) -> Vec<String> {
        self.clone().parts().clone()
    }

    /// Rewrites the text, and the given parts alike.
    pub fn edit(&mut self, change: impl Fn(&str) -> String) {
        for part in std::iter::once(&mut self.content).chain(self.given.iter_mut().flatten()) {
            *part = change(part);
        }
    }

    /// Starts listing the given parts, if that has not begun.
    fn parts(&mut self) -> &mut Vec<String> {
        self.given.get_or_insert_with(|| {
            Vec::from_iter((!self.content.is_empty()).then(|| self.content.clone()))
        })
    }

    fn quote(mut self, given: &str, spelling: &str) -> Self {
        if !given.is_empty() {
            self.parts().push(given.to_owned());
        }
        self.content.push_str(spelling);
        self
    }

    pub fn then_ours(mut self, wording: &str) -> Self {
        self.parts();
        self.content.push_str(wording);
        self
    }

    pub fn then_given(self, given: &str) -> Self {
        self.quote(given, given)
    }

    pub fn then(mut self, other: &Self) -> Self {
        match &other.given {
            None => self.then_given(&other.content),
            Some(given) => {
                self.parts().extend_from_slice(given);
                self.content.push_str(&other.content);
                self
            }
        }
    }

    /// Appends `other` after a blank line, unless either side is empty.
    pub fn paragraph(self, other: &Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (_, true) => self,
            (true, false) => other.clone(),
            (false, false) => self.then_ours("\n\n").then(other),
        }
    }

    /// Given text that cannot close the element around it.
    pub fn cdata(given: &str) -> Self {
        Self::ours("<![CDATA[")
            .quote(given, &given.replace("]]>", "]]]]><![CDATA[>"))
            .then_ours("]]>")
    }

    /// An element whose tags sit on their own lines. Attribute values count as given.
    pub fn element(tag: &str, attributes: &[(&str, &str)], body: &Self) -> Self {
        let mut text = Self::ours(format!("<{tag}"));
        for (name, value) in attributes {
            text = text
                .then_ours(&format!(" {name}=\""))
                .quote(value, &attribute(value))
                .then_ours("\"");
        }
        text.then_ours(">\n")
            .then(body)
            .then_ours(&format!("\n</{tag}>"))
    }

    /// Wraps the text in an element, unless it is empty.
    pub fn within(self, tag: &str) -> Self {
        if self.is_empty() {
            self
        } else {
            Self::element(tag, &[], &self)
        }
    }

    pub fn lines(lines: impl IntoIterator<Item = Self>) -> Self {
        lines
            .into_iter()
            .reduce(|text, line| text.then_ours("\n").then(&line))
            .unwrap_or_default()
    }

    /// Fills `{name}` placeholders in one pass, so a value is never taken for a placeholder.
    pub fn fill(template: &Self, values: &[(&str, &Self)]) -> Self {
        let literal = |part: &str| Self {
            content: part.to_owned(),
            given: template.given.as_ref().map(|_| Vec::new()),
        };
        let (mut text, mut rest) = (Self::default(), template.as_str());
        while let Some((at, name, value)) = values
            .iter()
            .filter_map(|(name, value)| Some((rest.find(name)?, name, value)))
            .min_by_key(|found| found.0)
        {
            text = text.then(&literal(&rest[..at])).then(value);
            rest = &rest[at + name.len()..];
        }
        text.then(&literal(rest))
    }
}

/// Escaped, to stand between double quotes in a tag.
pub fn attribute(value: &str) -> String {
    value
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: u64,
    pub chars: u64,
}

impl Size {
    pub fn of(text: &str) -> Self {
        Self {
            bytes: text.len() as u64,
            chars: text.chars().count() as u64,
        }
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            chars: self.chars + other.chars,
        }
    }
}

impl std::ops::Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes - other.bytes,
            chars: self.chars - other.chars,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn given_parts_leave_out_our_wording() {
        let text = Text::given("Be brief.").paragraph(&Text::element(
            "step",
            &[("n", "\"1\"")],
            &Text::cdata("a]]>b"),
        ));
        let (content, given) = text.into_parts();
        assert_eq!(
            content,
            "Be brief.\n\n<step n=\"&quot;1&quot;\">\n<![CDATA[a]]]]><![CDATA[>b]]>\n</step>"
        );
        assert_eq!(given.unwrap(), ["Be brief.", "\"1\"", "a]]>b"]);
    }

    #[test]
    fn a_value_is_not_a_placeholder() {
        let values = [("{a}", &Text::given("{b}")), ("{b}", &Text::given("two"))];
        assert_eq!(
            Text::fill(&Text::ours("{b} {a} {c}"), &values).as_str(),
            "two {b} {c}"
        );
    }
}
