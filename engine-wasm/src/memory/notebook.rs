//! The notes that a run can see: those in the folders that it was granted, and its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use crate::host::{FileError, Host, Root};
use crate::tools::FrontMatter;

const MAX_KEY_CHARS: usize = 128;

#[derive(Clone, Serialize)]
pub struct Note {
    pub key: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    pub created: String,
    pub updated: String,
    pub source_session: String,
    #[serde(skip)]
    pub content: String,
}

#[derive(Default)]
pub struct Notebook {
    /// Host folders to read. The first to hold a key has its note.
    pub folders: Vec<String>,
    /// The first of those, if it may be written.
    pub store: Option<Root>,
    /// With no store, what this run has changed. `None` is a deletion.
    unsaved: RefCell<BTreeMap<String, Option<Note>>>,
}

pub fn clean_key(key: &str) -> String {
    let plain = |letter| {
        if matches!(letter, 'a'..='z' | '0'..='9' | '_' | '-') {
            letter
        } else {
            '_'
        }
    };
    key.trim()
        .to_lowercase()
        .chars()
        .map(plain)
        .take(MAX_KEY_CHARS)
        .collect()
}

/// Models and people write a number or a boolean as readily as a string.
pub fn tags_of(given: Map<String, Value>) -> BTreeMap<String, String> {
    let spelt = |value: Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    given
        .into_iter()
        .map(|(name, value)| (name, spelt(value)))
        .collect()
}

impl Notebook {
    pub fn get(&self, host: &dyn Host, key: &str) -> Option<Note> {
        if let Some(own) = self.unsaved.borrow().get(key) {
            return own.clone();
        }
        let text = self
            .folders
            .iter()
            .find_map(|folder| host.read_text(&format!("{folder}/{key}.md")).ok())?;
        let front = FrontMatter::of(&text);
        let field = |name| front.text(name).unwrap_or_default();
        Some(Note {
            key: key.to_owned(),
            tags: tags_of(front.value("tags").unwrap_or_default()),
            created: field("created"),
            updated: field("updated"),
            source_session: field("source_session"),
            content: front
                .body
                .strip_prefix('\n')
                .unwrap_or(front.body)
                .to_owned(),
        })
    }

    /// The names of the Markdown files in its folders, less their ending.
    fn stems(&self, host: &dyn Host) -> BTreeSet<String> {
        let folders = self
            .folders
            .iter()
            .filter_map(|folder| host.list_host_folder(folder).ok());
        let names = folders
            .flat_map(|folder| folder.entries)
            .map(|entry| entry.name);
        names
            .filter_map(|name| name.strip_suffix(".md").map(String::from))
            .collect()
    }

    /// The notes by key, and the stems of the files that are none.
    pub fn all(&self, host: &dyn Host) -> (Vec<Note>, Vec<String>) {
        let mut stems = self.stems(host);
        stems.extend(self.unsaved.borrow().keys().cloned());
        let (mut notes, mut others) = (Vec::new(), Vec::new());
        for stem in stems {
            let is_key = !stem.is_empty() && clean_key(&stem) == stem;
            match is_key.then(|| self.get(host, &stem)).flatten() {
                Some(note) => notes.push(note),
                None => others.push(stem),
            }
        }
        (notes, others)
    }

    pub fn put(&self, host: &dyn Host, note: Note) -> Result<(), String> {
        let Some(store) = self.store else {
            self.unsaved
                .borrow_mut()
                .insert(note.key.clone(), Some(note));
            return Ok(());
        };
        let front = serde_yaml::to_string(&note).map_err(|error| error.to_string())?;
        let text = format!("---\n{front}---\n\n{}", note.content);
        host.store(store, &format!("{}.md", note.key), Some(&text))
            .map_err(|error| explain(error, "its folder is gone"))
    }

    pub fn remove(&self, host: &dyn Host, key: &str) -> Result<(), String> {
        let Some(store) = self.store else {
            self.unsaved.borrow_mut().insert(key.to_owned(), None);
            return Ok(());
        };
        host.store(store, &format!("{key}.md"), None)
            .map_err(|error| {
                explain(
                    error,
                    "it is in the shared folder, which this agent only reads",
                )
            })
    }
}

fn explain(error: FileError, if_absent: &str) -> String {
    let cause = match &error {
        FileError::NotFound => if_absent,
        FileError::Other(cause) => cause,
    };
    format!("cannot change the note: {cause}")
}
