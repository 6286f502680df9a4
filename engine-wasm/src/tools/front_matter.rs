//! The block between `---` lines at the top of a Markdown file, as people write it. Much of that
//! is not YAML, such as `description: Use when: asked`, so each key is read alone.

use serde::de::DeserializeOwned;

pub struct FrontMatter<'a> {
    block: &'a str,
    pub body: &'a str,
}

impl<'a> FrontMatter<'a> {
    /// A file with none is all body.
    pub fn of(text: &'a str) -> Self {
        let is_fence = |line: &str| line.trim_end() == "---";
        // A licence often stands above it.
        let after_comment = text
            .trim_start()
            .strip_prefix("<!--")
            .and_then(|rest| rest.split_once("-->"));
        let start = after_comment.map_or(text, |(_, rest)| rest).trim_start();
        let (opening, rest) = start.split_once('\n').unwrap_or_default();
        let inside = rest
            .split_inclusive('\n')
            .take_while(|line| !is_fence(line));
        let (block, after) = rest.split_at(inside.map(str::len).sum());
        // Text between two rules has no key.
        let is_prose = !block.trim().is_empty() && !block.contains(':');
        if !is_fence(opening) || after.is_empty() || is_prose {
            return Self {
                block: "",
                body: text,
            };
        }
        Self {
            block,
            body: after.split_once('\n').unwrap_or_default().1,
        }
    }

    pub fn is_unclosed(&self) -> bool {
        self.body.trim_start().starts_with("---")
            && self.body.matches("---").count() == 1
            && self.block.is_empty()
    }

    /// What follows `key:`, with the lines that continue it.
    fn spelling(&self, key: &str) -> Option<String> {
        let is_content =
            |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let first = self.block.lines().find(is_content)?;
        let margin = &first[..first.len() - first.trim_start().len()];
        let mut lines = self
            .block
            .lines()
            .map(|line| line.strip_prefix(margin).unwrap_or(line));
        let opening = lines.find_map(|line| {
            let (name, value) = line.split_once(':')?;
            (name
                .trim_end()
                .trim_matches(['"', '\''])
                .eq_ignore_ascii_case(key))
            .then_some(value)
        })?;
        let more = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '-']));
        Some(
            [opening]
                .into_iter()
                .chain(more)
                .flat_map(|line| [line, "\n"])
                .collect(),
        )
    }

    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let entry = crate::config::parse(&format!("key: {}", self.spelling(key)?)).ok()?;
        T::deserialize(entry.get("key")?).ok()
    }

    /// A value that is no YAML string means what it says. `None` if it is blank.
    pub fn text(&self, key: &str) -> Option<String> {
        let spelling = self.spelling(key)?;
        let words: Vec<_> = spelling.split_whitespace().collect();
        // To YAML, `issue #12` ends in a comment.
        let is_cut = !words.first()?.starts_with(['"', '\'', '|', '>'])
            && words
                .iter()
                .any(|word| word.len() > 1 && word.starts_with('#'));
        let text = self
            .value::<String>(key)
            .filter(|_| !is_cut)
            .unwrap_or_else(|| words.join(" "));
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_read_however_it_is_written() {
        for (spelling, description) in [
            ("Count. Use when: asked", "Count. Use when: asked"),
            ("[beta] Count\n  jars", "[beta] Count jars"),
            ("[jars]", "[jars]"),
            ("\"Jars\" counted", "\"Jars\" counted"),
            ("'It''s: jars'", "It's: jars"),
            (">\n  Count\n  jars", "Count jars"),
            ("2048", "2048"),
            ("Fix issue #12", "Fix issue #12"),
            ("Count # later", "Count"),
        ] {
            let text = format!(
                "<!-- MIT -->\n--- \nhint: [a] [b]\nDescription: {spelling}\nname: x\n---\nBody\n---\n"
            );
            let front = FrontMatter::of(&text);
            assert_eq!(
                (front.text("description").as_deref(), front.body),
                (Some(description), "Body\n---\n")
            );
        }
    }

    #[test]
    fn only_a_closed_block_and_its_top_keys_count() {
        assert_eq!(FrontMatter::of("---\nname: x\n").body, "---\nname: x\n");
        assert_eq!(
            FrontMatter::of("---\nmeta:\n  name: x\n---").text("name"),
            None
        );
    }
}
