//! Puts a row's cells in place of each `{{column}}`. What a cell holds is never read again, as a
//! template or as YAML.

use std::path::{Component, Path};
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use nexus_grading::Meaning;
use regex::Regex;
use serde_yaml::Value;

use super::quoting::Script;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\{\{ *"\{\{" *\}\}|\{\{([^{}\n]+)\}\}"#).expect("the pattern is valid")
});

/// With an empty cell, these ask for nothing.
const OPTIONAL_KEYS: [&str; 3] = ["not_contains", "not_regex", "tolerance"];

enum Piece<'a> {
    Text(&'a str),
    Column(&'a str),
}

fn pieces(template: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut from) = (Vec::new(), 0);
    for found in PLACEHOLDER.captures_iter(template) {
        let whole = found.get_match();
        pieces.push(Piece::Text(&template[from..whole.start()]));
        pieces.push(match found.get(1) {
            Some(name) => Piece::Column(name.as_str().trim()),
            None => Piece::Text("{{"),
        });
        from = whole.end();
    }
    pieces.push(Piece::Text(&template[from..]));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    pieces
}

/// Adds each column that the tree names, once.
pub fn find_columns(tree: &Value, columns: &mut Vec<String>) -> Result<()> {
    match tree {
        Value::String(template) => {
            ensure!(
                !PLACEHOLDER.split(template).any(|text| text.contains("{{")),
                "{:?} has a {{{{ that no }}}} closes; for the braces themselves, write {{{{\"{{{{\"}}}}",
                nexus_base::clip(template)
            );
            for piece in pieces(template) {
                if let Piece::Column(name) = piece
                    && !columns.iter().any(|known| known == name)
                {
                    columns.push(name.to_owned());
                }
            }
        }
        Value::Sequence(items) => items.iter().try_for_each(|it| find_columns(it, columns))?,
        Value::Mapping(entries) => {
            for (key, value) in entries {
                if let Some(name) = key.as_mapping().and_then(|it| it.keys().next()?.as_str()) {
                    bail!("YAML takes a bare {{{{{name}}}}} for a mapping; put it in quotes");
                }
                find_columns(key, columns)?;
                find_columns(value, columns)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// One row's cells, in the order of the columns.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub columns: &'a [String],
    pub cells: &'a [String],
}

impl<'a> Cells<'a> {
    /// A plain path to a folder inside the suite's, or `None` if the row has none.
    pub fn folder_name(&self, key: &str, template: Option<&str>) -> Result<Option<String>> {
        let name = self.text(template.unwrap_or_default());
        if name.is_empty() {
            return Ok(None);
        }
        let parts = Path::new(&name)
            .components()
            .filter(|it| *it != Component::CurDir);
        let names = parts.map(|part| match part {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
        let names: Option<Vec<_>> = names.collect();
        let names = names
            .filter(|names| !names.is_empty())
            .ok_or_else(|| anyhow!("`{key}` is {name:?}; give a folder inside the suite's own"))?;
        Ok(Some(names.join("/")))
    }

    fn get(self, column: &str) -> &'a str {
        let mut named = self.columns.iter().zip(self.cells);
        let found = named.find(|(name, _)| *name == column);
        found.map_or("", |(_, cell)| cell)
    }

    pub fn text(self, template: &str) -> String {
        let filled = pieces(template).into_iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Column(name) => self.get(name),
        });
        filled.collect()
    }

    fn pattern(self, template: &str) -> Result<String> {
        let filled = pieces(template).into_iter().map(|piece| match piece {
            Piece::Text(pattern) => Ok(pattern.to_owned()),
            Piece::Column(name) => match self.get(name) {
                "" => {
                    bail!("the pattern {template} needs some text in `{name}`")
                }
                cell => Ok(regex::escape(cell)),
            },
        });
        filled.collect()
    }

    /// The lists of assertions, filled in.
    pub fn assertions(self, lists: &Value) -> Result<Value> {
        self.tree(lists, Meaning::Setting, None)
    }

    /// `setting` is the key of an assertion that the tree lies under.
    fn tree(self, tree: &Value, meaning: Meaning, setting: Option<&str>) -> Result<Value> {
        Ok(match tree {
            Value::String(template) => self.scalar(template, meaning, setting)?,
            Value::Sequence(items) => {
                // Rows differ in how many of a list's columns they use.
                let is_used = |item: &&Value| meaning != Meaning::Text || !self.is_empty(item);
                let used = items.iter().filter(is_used);
                let filled = used.map(|item| self.tree(item, meaning, setting));
                Value::Sequence(filled.collect::<Result<_>>()?)
            }
            Value::Mapping(entries) => {
                let used = entries
                    .iter()
                    .filter(|(key, value)| !self.is_unused(key, value, meaning));
                let filled = used.map(|(key, value)| {
                    let inner = match meaning {
                        Meaning::Setting => key.as_str(),
                        _ => setting,
                    };
                    let value = self.tree(value, meaning.under(key), inner)?;
                    Ok((self.tree(key, Meaning::Text, None)?, value))
                });
                Value::Mapping(filled.collect::<Result<_>>()?)
            }
            other => other.clone(),
        })
    }

    /// Whether the row's empty cells leave the key with nothing to ask for.
    fn is_unused(self, key: &Value, value: &Value, meaning: Meaning) -> bool {
        meaning.under(key) == Meaning::Text
            && match value.as_sequence() {
                Some(items) => !items.is_empty() && items.iter().all(|it| self.is_empty(it)),
                None => OPTIONAL_KEYS.iter().any(|it| key == it) && self.is_empty(value),
            }
    }

    fn is_empty(self, template: &Value) -> bool {
        template.as_str().and_then(|it| self.whole(it)) == Some("")
    }

    /// The cell, if the template is one placeholder and nothing else.
    fn whole(self, template: &str) -> Option<&'a str> {
        match pieces(template)[..] {
            [Piece::Column(name)] => Some(self.get(name)),
            _ => None,
        }
    }

    fn scalar(self, template: &str, meaning: Meaning, setting: Option<&str>) -> Result<Value> {
        Ok(match (setting, self.whole(template)) {
            (Some("run"), _) => self.command(template)?.into(),
            (Some("regex" | "not_regex" | "args_regex"), None) => self.pattern(template)?.into(),
            // A limit or a switch. Spreadsheets write `TRUE`.
            (Some(key), Some(cell)) if meaning == Meaning::Setting && key != "semantic" => {
                match serde_json::from_str(&cell.to_lowercase()) {
                    Ok(value @ (Value::Number(_) | Value::Bool(_))) => value,
                    _ => cell.into(),
                }
            }
            _ => self.text(template).into(),
        })
    }

    fn command(self, template: &str) -> Result<String> {
        let mut script = Script::default();
        for piece in pieces(template) {
            match piece {
                Piece::Text(code) => script.push_code(code),
                Piece::Column(name) => script.push_text(self.get(name))?,
            }
        }
        Ok(script.finish())
    }
}
