//! A host path that bears on a trial, and how much of it does.

use std::path::Path;

use nexus_base::paths;
use serde::{Deserialize, Serialize};

use super::contents::Contents;

/// A host path, and what it held.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Its path, relative to the current folder, if it lay there.
    pub path: String,
    pub scope: Scope,
    #[serde(flatten)]
    pub contents: Contents,
}

/// How much of a path counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// A file's text, whatever its line ends.
    Text,
    /// What a config means.
    Config,
    File,
    Tree,
    /// Each skill beneath a folder.
    Skills,
    /// The files that lie directly in a folder.
    Entries,
    /// A program, with the files of its extension beside and beneath it, which it may import.
    Script,
    /// A program that has a folder of its own, with all of that but the packages installed there.
    Package,
}

impl Source {
    pub fn new(path: String, scope: Scope, contents: Contents) -> Self {
        Self {
            path,
            scope,
            contents,
        }
    }

    pub fn of_text(path: &str, text: &str) -> Self {
        Self::new(
            portable(path.as_ref()),
            Scope::Text,
            Contents::of_text(text),
        )
    }

    /// What a grant must cover for it to be read. `written` is how its config names it.
    pub fn reach(&self, written: &str) -> String {
        if self.scope == Scope::File {
            written.to_owned()
        } else {
            self.folder(written)
        }
    }

    /// What the paths of its files are relative to. `written` is how its config names it.
    pub(super) fn folder(&self, written: &str) -> String {
        match (self.scope, Path::new(written).parent()) {
            (Scope::File | Scope::Script | Scope::Package, Some(parent)) => {
                parent.display().to_string()
            }
            _ => written.to_owned(),
        }
    }
}

/// A path relative to the current folder if it lies there, so that it means the same in a clone.
pub fn portable(path: &Path) -> String {
    let (path, here) = (paths::resolve(path), paths::resolve("."));
    match path.strip_prefix(here) {
        Ok(inner) if inner == "" => ".".to_owned(),
        Ok(inner) => inner.display().to_string(),
        Err(_) => path.display().to_string(),
    }
}
