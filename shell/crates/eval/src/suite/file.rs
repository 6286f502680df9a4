//! `suite.yaml`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Folder, SMALL_FILE};
use nexus_contract::text::suggestion;
use nexus_grading::parse_as_written;
use serde::de::DeserializeOwned;
use serde_yaml::{Mapping, Value};

use super::template;

pub const SUITE_FILE: &str = "suite.yaml";
pub const WORKSPACE_KEY: &str = "workspace";
pub const TESTS_KEY: &str = "tests";
const KEYS: [&str; 11] = [
    "agent",
    "dataset",
    "description",
    "deterministic",
    "id",
    "input",
    "judge",
    "semantic",
    "tags",
    TESTS_KEY,
    WORKSPACE_KEY,
];

/// Each text but the first three is a template.
pub struct SuiteFile {
    pub agent: Option<PathBuf>,
    pub dataset: PathBuf,
    pub judge: Option<String>,
    pub id: Option<String>,
    pub description: Option<String>,
    pub inputs: Vec<String>,
    pub tags: Vec<String>,
    pub workspace: Option<String>,
    pub tests: Option<String>,
    /// A mapping with `deterministic` and `semantic`.
    pub assertions: Value,
    /// Those that the templates name.
    pub columns: Vec<String>,
}

impl SuiteFile {
    pub fn read(folder: &Folder) -> Result<Self> {
        let path = folder.path().join(SUITE_FILE);
        let tree = parse_as_written(&folder.text(SUITE_FILE, SMALL_FILE)?, &path)?;
        Self::of_tree(tree).with_context(|| path.display().to_string())
    }

    fn of_tree(tree: Value) -> Result<Self> {
        let mut columns = Vec::new();
        template::find_columns(&tree, &mut columns)?;
        let Value::Mapping(mut keys) = tree else {
            bail!("it must be a mapping with `agent`, `dataset`, `input` and assertions");
        };
        let mut names = keys.keys().map(|key| key.as_str().unwrap_or("?"));
        if let Some(key) = names.find(|key| !KEYS.contains(key)) {
            bail!("there is no key `{key}`{}", suggestion(key, KEYS));
        }
        let keys = &mut keys;
        let file = Self {
            agent: take(keys, "agent")?,
            dataset: take(keys, "dataset")?
                .context("it needs a `dataset`: a .csv, .tsv or .jsonl file")?,
            judge: take(keys, "judge")?,
            id: take(keys, "id")?,
            description: take(keys, "description")?,
            inputs: take_list(keys, "input")?,
            tags: take_list(keys, "tags")?,
            workspace: take(keys, WORKSPACE_KEY)?,
            tests: take(keys, TESTS_KEY)?,
            assertions: Value::Mapping(std::mem::take(keys)),
            columns,
        };
        ensure!(
            !file.inputs.is_empty(),
            "it needs an `input`, such as \"{{{{question}}}}\""
        );
        ensure!(
            !file.columns.is_empty(),
            "it names no column, so all its rows would be alike; name one as in input: \"{{{{question}}}}\""
        );
        Ok(file)
    }
}

fn take<T: DeserializeOwned>(keys: &mut Mapping, key: &str) -> Result<Option<T>> {
    let value = keys.remove(key).unwrap_or_default();
    serde_yaml::from_value(value).with_context(|| match key {
        TESTS_KEY => format!("`{key}` takes the name of a folder; cases go in the `dataset`"),
        _ => format!("`{key}` takes text; put it in quotes"),
    })
}

/// One text stands for a list of it.
fn take_list(keys: &mut Mapping, key: &str) -> Result<Vec<String>> {
    if keys.get(key).is_some_and(Value::is_sequence) {
        return Ok(take(keys, key)?.unwrap_or_default());
    }
    Ok(Vec::from_iter(take::<String>(keys, key)?))
}
