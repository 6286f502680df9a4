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

/// A path as the host takes it.
struct Place {
    path: String,
    /// It was absolute, and named nothing that the tools can reach.
    is_rerooted: bool,
}

impl Tree {
    fn place(&self, path: &str) -> Result<Place, String> {
        let (inside, is_absolute) = (contain(path), path.starts_with('/'));
        if (is_absolute || inside.is_none())
            && let Some(path) = self.host.locate(self.top, path)
        {
            return Ok(Place {
                path,
                is_rerooted: false,
            });
        }
        let path = inside
            .ok_or_else(|| format!("{path:?} is outside the folder that the tools work in"))?;
        Ok(Place {
            path,
            is_rerooted: is_absolute,
        })
    }

    pub fn read(&self, path: &str, offset: u64, length: u64) -> Result<Chunk, String> {
        let place = self.place(path)?;
        match (
            self.host.read(self.top, &place.path, offset, length),
            self.beneath,
        ) {
            (Err(FileError::NotFound), Some(root)) => {
                self.host.read(root, &place.path, offset, length)
            }
            (result, _) => result,
        }
        .map_err(|error| place.explain("read", path, error))
    }

    /// Gives a remark on where the file went, if that is not where the path says.
    pub fn write(&self, path: &str, content: &str) -> Result<String, String> {
        let place = self.place(path)?;
        self.host
            .write(self.top, &place.path, content)
            .map_err(|error| place.explain("write", path, error))?;
        Ok(place.remark())
    }

    pub fn entries(&self, path: &str) -> Result<Vec<Entry>, String> {
        let place = self.place(path)?;
        self.entries_at(&place.path)
            .map_err(|error| place.explain("list", path, error))
    }

    fn entries_at(&self, path: &str) -> Result<Vec<Entry>, FileError> {
        let top = self.host.entries(self.top, path);
        match (top, self.beneath.map(|root| self.host.entries(root, path))) {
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
        let place = self.place(folder)?;
        let first = self
            .entries_at(&place.path)
            .map_err(|error| place.explain("list", folder, error))?;
        let mut pending = vec![(String::new(), 0, first)];
        while let Some((prefix, depth, entries)) = pending.pop() {
            for entry in entries.into_iter().filter(|entry| {
                steps
                    .get(depth)
                    .is_none_or(|step| step.matches(&entry.name))
            }) {
                let path = format!("{prefix}{}", entry.name);
                if entry.is_dir && depth + 1 < max_depth {
                    let inner = format!("{}/{path}", place.path);
                    let inner = self
                        .entries_at(inner.trim_start_matches("./"))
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
fn contain(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name => parts.push(name),
        }
    }
    Some(if parts.is_empty() {
        ".".to_owned()
    } else {
        parts.join("/")
    })
}

impl Place {
    fn remark(&self) -> String {
        if self.is_rerooted {
            format!(
                " (outside the tools' reach, so taken as {} in the working folder)",
                self.path
            )
        } else {
            String::new()
        }
    }

    fn explain(&self, verb: &str, path: &str, error: FileError) -> String {
        let cause = match error {
            FileError::NotFound => "no such file or directory".to_owned(),
            FileError::Other(cause) => cause,
        };
        format!("cannot {verb} {path:?}: {cause}{}", self.remark())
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
            assert_eq!(contain(path).as_deref(), Some(inside));
        }
        for path in ["..", "/../a", "a/../../a"] {
            assert!(contain(path).is_none(), "{path}");
        }
    }
}
