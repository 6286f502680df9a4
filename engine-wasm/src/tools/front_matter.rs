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
        let (opening, rest) = text.trim_start().split_once('\n').unwrap_or_default();
        let inside = rest
            .split_inclusive('\n')
            .take_while(|line| !is_fence(line));
        let (block, after) = rest.split_at(inside.map(str::len).sum());
        if !is_fence(opening) || after.is_empty() {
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
            (name.trim_end().trim_matches(['"', '\'']) == key).then_some(value)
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
        let as_written = || Some(Vec::from_iter(self.spelling(key)?.split_whitespace()).join(" "));
        let text = self.value::<String>(key).or_else(as_written)?;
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
        ] {
            let text = format!(
                "\n--- \nhint: [a] [b]\ndescription: {spelling}\nname: x\n---\nBody\n---\n"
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
