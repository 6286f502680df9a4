//! The folder that the file tools see. It may be two: the session laid over a read-only `base_dir`.

use std::collections::BTreeMap;

use crate::host::{Chunk, Edit, Edited, Entry, FileError, Found, Host, Layers, Query, Root};

#[derive(Clone, Copy)]
pub struct Tree<'a> {
    host: &'a dyn Host,
    top: Root,
    beneath: Option<Root>,
}

/// A path as the host takes it.
struct Place {
    path: String,
    /// Whether it was absolute, and named nothing that the tools can reach.
    is_rerooted: bool,
}

impl<'a> Tree<'a> {
    pub fn new(host: &'a dyn Host, Layers { top, beneath }: Layers) -> Self {
        Self { host, top, beneath }
    }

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

    /// Does something to the file in the layer that has it.
    pub fn with_file<T>(
        &self,
        path: &str,
        action: impl Fn(&dyn Host, Root, &str) -> Result<T, FileError>,
    ) -> Result<T, String> {
        let place = self.place(path)?;
        match (action(self.host, self.top, &place.path), self.beneath) {
            (Err(FileError::NotFound), Some(root)) => action(self.host, root, &place.path),
            (result, _) => result,
        }
        .map_err(|error| place.explain("read", path, error))
    }

    pub fn read(&self, path: &str, offset: u64, length: u64) -> Result<Chunk, String> {
        self.with_file(path, |host, root, path| {
            host.read(root, path, offset, length)
        })
    }

    /// Gives a remark too, as [`Self::write`] does.
    pub fn replace(
        &self,
        path: &str,
        old_text: &str,
        new_text: &str,
        all: bool,
    ) -> Result<(Edited, String), String> {
        let place = self.place(path)?;
        let edited = self.host.replace(&Edit {
            root: self.top,
            beneath: self.beneath,
            path: place.path.clone(),
            old_text: old_text.to_owned(),
            new_text: new_text.to_owned(),
            all,
        });
        Ok((
            edited.map_err(|error| place.explain("edit", path, error))?,
            place.remark(),
        ))
    }

    pub fn search(&self, path: &str, query: &Query, timeout_ms: u64) -> Result<Found, String> {
        let place = self.place(path)?;
        let Self { host, top, beneath } = *self;
        let layers = Layers { top, beneath };
        let search = |root| host.search(root, layers, &place.path, query, timeout_ms);
        match (search(top), beneath.map(search)) {
            (Ok(mut top), Some(Ok(beneath))) => {
                let shows = |path: &str| {
                    matches!(
                        self.host.read(self.top, path, 0, 0),
                        Err(FileError::NotFound)
                    )
                };
                top.files
                    .extend(beneath.files.into_iter().filter(|(path, _)| shows(path)));
                top.files.sort_by(|a, b| a.0.cmp(&b.0));
                top.searched += beneath.searched;
                top.not_text += beneath.not_text;
                top.ignored += beneath.ignored;
                top.unread += beneath.unread;
                top.is_complete &= beneath.is_complete;
                Ok(top)
            }
            (Err(FileError::NotFound), Some(beneath)) => beneath,
            (top, _) => top,
        }
        .map_err(|error| place.explain("search", path, error))
    }

    /// Gives a remark on where the file went, if that is not where the path says.
    pub fn write(&self, path: &str, content: &str) -> Result<String, String> {
        if path.ends_with('/') {
            return Err(format!(
                "{path:?} names a folder; writing a file makes those above it"
            ));
        }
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

    /// Visits all beneath a folder, each by its path from there. `visit` says whether to go into
    /// one. Links are not followed.
    pub fn walk(&self, folder: &str, mut visit: impl FnMut(&str) -> bool) -> Result<(), String> {
        let place = self.place(folder)?;
        let first = self
            .entries_at(&place.path)
            .map_err(|error| place.explain("list", folder, error))?;
        let mut pending = vec![(String::new(), first)];
        while let Some((prefix, entries)) = pending.pop() {
            for entry in entries {
                let path = format!("{prefix}{}", entry.name);
                if visit(&path) && entry.is_dir {
                    let inner = format!("{}/{path}", place.path);
                    let inner = self
                        .entries_at(inner.trim_start_matches("./"))
                        .unwrap_or_default();
                    pending.push((path + "/", inner));
                }
            }
        }
        Ok(())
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
