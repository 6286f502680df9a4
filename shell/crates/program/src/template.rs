//! A word of a description, with its placeholders.

use nexus_contract::text::suggestion;
use serde::{Deserialize, Serialize};

const PLACEHOLDERS: [(&str, Placeholder); 6] = [
    ("base_url", Placeholder::BaseUrl),
    ("instruction", Placeholder::Instruction),
    ("model", Placeholder::Model),
    ("state", Placeholder::State),
    ("token", Placeholder::Token),
    ("vendor", Placeholder::Vendor),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Placeholder {
    BaseUrl,
    Instruction,
    Model,
    State,
    Token,
    Vendor,
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Template {
    #[serde(skip)]
    pub written: String,
    /// Each placeholder with the text before it, and then the rest.
    parts: Vec<(String, Option<Placeholder>)>,
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if written.contains('\0') {
            return Err("it holds a nul, which no program can be given".to_owned());
        }
        let (mut parts, mut rest) = (Vec::new(), written.as_str());
        while let Some((before, after)) = rest.split_once("{{") {
            if let Some(after) = after.strip_prefix("{{") {
                parts.push((format!("{before}{{{{"), None));
                rest = after;
                continue;
            }
            let (name, after) = after.split_once("}}").unwrap_or((after, ""));
            let Some((_, placeholder)) =
                PLACEHOLDERS.iter().find(|(known, _)| *known == name.trim())
            else {
                let (name, known) = (
                    nexus_base::clip(name.trim()),
                    PLACEHOLDERS.map(|(known, _)| known),
                );
                return Err(format!(
                    "there is no placeholder `{name}`{} ({{{{{{{{ stands for {{{{)",
                    suggestion(&name, known)
                ));
            };
            parts.push((before.to_owned(), Some(*placeholder)));
            rest = after;
        }
        parts.push((rest.to_owned(), None));
        Ok(Self { written, parts })
    }
}

impl Template {
    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.parts.iter().any(|(_, it)| *it == Some(placeholder))
    }

    /// A value is put in as it is, even if it reads as a placeholder.
    pub fn fill<'a>(&'a self, value_of: impl Fn(Placeholder) -> &'a str) -> String {
        let parts = self.parts.iter();
        parts
            .flat_map(|(text, placeholder)| [text.as_str(), placeholder.map_or("", &value_of)])
            .collect()
    }
}
