//! The folder that the file tools see. It may be two: the session laid over a read-only `base_dir`.

use std::collections::BTreeMap;
use std::rc::Rc;

use ::glob::{MatchOptions, Pattern};

use crate::glob;
use crate::host::{Chunk, Entry, FileError, Host, Root};

pub struct Tree {
    pub host: Rc<dyn Host>,
    /// Takes the writes, and hides what lies beneath.
    pub top: Root,
    pub beneath: Option<Root>,
}

impl Tree {
    pub fn read(&self, path: &str, offset: u64, length: u64) -> Result<Chunk, String> {
        let inside = contain(path)?;
        match (
            self.host.read(self.top, &inside, offset, length),
            self.beneath,
        ) {
            (Err(FileError::NotFound), Some(root)) => self.host.read(root, &inside, offset, length),
            (result, _) => result,
        }
        .map_err(|error| explain("read", path, error))
    }

    pub fn write(&self, path: &str, content: &str) -> Result<(), String> {
        self.host
            .write(self.top, &contain(path)?, content)
            .map_err(|error| explain("write", path, error))
    }

    pub fn entries(&self, path: &str) -> Result<Vec<Entry>, String> {
        let inside = contain(path)?;
        let top = self.host.entries(self.top, &inside);
        match (
            top,
            self.beneath.map(|root| self.host.entries(root, &inside)),
        ) {
            (Ok(top), Some(Ok(beneath))) => {
                let by_name: BTreeMap<_, _> = beneath
                    .into_iter()
                    .chain(top)
                    .map(|entry| (entry.name.clone(), entry))
                    .collect();
                Ok(by_name.into_values().collect())
            }
            (Err(FileError::NotFound), Some(beneath)) => beneath,
            (top, _) => top,
        }
        .map_err(|error| explain("list", path, error))
    }

    /// The sorted paths under `folder` that match. `**` spans folders; links are not followed.
    pub fn glob(&self, folder: &str, pattern: &str) -> Result<Vec<String>, String> {
        let parts: Vec<_> = pattern
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .map(glob_syntax)
            .collect();
        if parts.iter().any(|part| part == "..") {
            return Err(format!(
                "the pattern {pattern:?} leads outside the folder; remove `..`"
            ));
        }
        let compile = |text: &str| {
            Pattern::new(text).map_err(|error| format!("bad pattern {pattern:?}: {}", error.msg))
        };
        let whole = compile(&parts.join("/"))?;
        let steps = parts
            .iter()
            .take_while(|part| *part != "**")
            .map(|part| compile(part))
            .collect::<Result<Vec<_>, _>>()?;
        let max_depth = if steps.len() < parts.len() {
            usize::MAX
        } else {
            parts.len()
        };
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };

        let mut found = Vec::new();
        let mut pending = vec![(String::new(), 0, self.entries(folder)?)];
        while let Some((prefix, depth, entries)) = pending.pop() {
            for entry in entries.into_iter().filter(|entry| {
                steps
                    .get(depth)
                    .is_none_or(|step| step.matches(&entry.name))
            }) {
                let path = format!("{prefix}{}", entry.name);
                if entry.is_dir && depth + 1 < max_depth {
                    let inner = self
                        .entries(&format!("{folder}/{path}"))
                        .unwrap_or_default();
                    pending.push((format!("{path}/"), depth + 1, inner));
                }
                found.extend(whole.matches_with(&path, options).then_some(path));
            }
        }
        found.sort();
        Ok(found)
    }
}

/// Only a part that is nothing but `**` spans folders.
fn glob_syntax(part: &str) -> String {
    if part.len() > 1 && part.chars().all(|letter| letter == '*') {
        "**".to_owned()
    } else {
        glob::name_syntax(part)
    }
}

/// Resolves `.` and `..` by spelling alone. An absolute path starts at the root.
fn contain(path: &str) -> Result<String, String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(|| {
                    format!("{path:?} is outside the folder that the tools work in")
                })?;
            }
            name => parts.push(name),
        }
    }
    Ok(if parts.is_empty() {
        ".".to_owned()
    } else {
        parts.join("/")
    })
}

fn explain(verb: &str, path: &str, error: FileError) -> String {
    match error {
        FileError::NotFound => format!("cannot {verb} {path:?}: no such file or directory"),
        FileError::Other(cause) => format!("cannot {verb} {path:?}: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside() {
        for (path, inside) in [
            ("", "."),
            ("/a//b/", "a/b"),
            ("a/../b/./c", "b/c"),
            ("..a", "..a"),
        ] {
            assert_eq!(contain(path).as_deref(), Ok(inside));
        }
        for path in ["..", "/../a", "a/../../a"] {
            assert!(contain(path).is_err(), "{path}");
        }
    }
}
