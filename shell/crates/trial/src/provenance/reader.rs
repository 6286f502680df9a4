//! Reads the host's files as they are now, for a new provenance or to compare an old one with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nexus_base::{
    Deadline, Failure, Folder, Listing, MAX_ENTRIES, OnceMap, fingerprint, paths, scratch,
};
use nexus_contract::secrets::REDACTED;
use nexus_grants::{Grants, HiddenPaths};
use nexus_host::{FinishedRun, Settings, run};
use nexus_image::Cache;
use nexus_record::journal::Line;
use nexus_record::wire::MAX_CONFIG_BYTES;

use super::contents::Contents;
use super::named;
use super::source::{Scope, Source, portable};
use super::value::{ImageId, Provenance};

const MAX_SEARCHED_FOLDERS: usize = 2000;
const NORMALISE_TIMEOUT: Duration = Duration::from_secs(60);

/// The reader of the host's files. It reads each path once, however many trials share it.
pub struct Reader {
    grants: Arc<Grants>,
    cache: Cache,
    /// What changes with no edit by anyone: the commands' own outputs.
    unlisted: HiddenPaths,
    contents: OnceMap<(PathBuf, Scope), Contents>,
    digests: OnceMap<PathBuf, String>,
    images: OnceMap<PathBuf, Option<String>>,
}

impl Reader {
    pub fn new(settings: &Settings, cache: &Cache) -> Self {
        let mut unlisted = settings.container.hidden.clone();
        let own = [cache.path(), &scratch::temp_folder()].map(paths::resolve);
        unlisted.hide(
            own.into_iter()
                .chain(settings.keep.folder().map(Path::to_owned)),
        );
        Self {
            grants: Arc::clone(&settings.grants),
            cache: cache.clone(),
            unlisted,
            contents: OnceMap::default(),
            digests: OnceMap::default(),
            images: OnceMap::default(),
        }
    }

    /// All that a command line says of its trials.
    pub fn of_command(&self, settings: &Settings) -> Result<Provenance> {
        let workspace = settings
            .container
            .workspace
            .as_ref()
            .map(|workspace| self.source(workspace.path(), Scope::Tree));
        Ok(Provenance {
            workspace: workspace.transpose().context("--workspace")?,
            image: self.image_of(settings)?,
            ..Provenance::of_flags(settings)
        })
    }

    /// The one that the settings name.
    pub fn image_of(&self, settings: &Settings) -> Result<Option<ImageId>> {
        let id = |name: &PathBuf| match &settings.container.image {
            Some(image) => Ok(ImageId {
                path: Some(portable(name)),
                ..ImageId::of(image)
            }),
            None => self.image(name),
        };
        settings.image_name.as_ref().map(id).transpose()
    }

    pub fn image(&self, name: &Path) -> Result<ImageId> {
        let digest = self.images.get(paths::resolve(name), || {
            nexus_image::identify(name, &self.cache)
        });
        Ok(ImageId {
            path: Some(portable(name)),
            digest: digest.with_context(|| format!("the image {}", name.display()))?,
            ..ImageId::default()
        })
    }

    /// A digest of what a config means. `None` if it does not parse.
    pub fn config(text: &str) -> Result<Option<String>, Failure> {
        let normal = run::normalise(text, Deadline::despite_signals(NORMALISE_TIMEOUT))?;
        Ok(normal.map(|normal| fingerprint::<12>(&normal)))
    }

    /// The files that a run's config named. One that cannot be read now counts as changed later.
    pub fn named_in(&self, lines: &[Line], run: &FinishedRun) -> BTreeMap<String, Source> {
        let read = |path: &str, scope| {
            let unreadable = Contents::of_digest("unreadable".to_owned());
            let unread = Source::new(portable(path.as_ref()), scope, unreadable);
            self.source(&self.grants.locate(path), scope)
                .unwrap_or(unread)
        };
        let texts = named::texts(lines).into_iter().map(|(path, text)| {
            // The journal has what the run saw, unless a key was taken out.
            let source = if text.contains(REDACTED) {
                read(&path, Scope::Text)
            } else {
                Source::of_text(&path, &text)
            };
            (path, source)
        });
        let places = named::places(lines, &run.search_paths, &self.grants).into_iter();
        texts
            .chain(places.map(|(path, scope)| (path.clone(), read(&path, scope))))
            .collect()
    }

    pub fn source(&self, path: &Path, scope: Scope) -> Result<Source> {
        let resolved = paths::resolve(path);
        let contents = self
            .contents
            .get((resolved.clone(), scope), || self.read(&resolved, scope))?;
        Ok(Source::new(portable(path), scope, contents))
    }

    /// Reads a request's own folder, which its harness may fill anew for the next.
    pub fn fresh_source(&self, path: &Path) -> Result<Source> {
        let contents = self.read(&paths::resolve(path), Scope::Tree)?;
        Ok(Source::new(portable(path), Scope::Tree, contents))
    }

    /// Reads such a folder once, and keeps only its digest, since a batch may have many.
    pub fn condensed_source(&self, path: &Path) -> Result<Source> {
        let digest = || Ok(self.fresh_source(path)?.contents.digest().to_owned());
        let contents = Contents::of_digest(self.digests.get(paths::resolve(path), digest)?);
        Ok(Source::new(portable(path), Scope::Tree, contents))
    }

    /// What lies at a recorded path now, or `None` if that may not be looked at. The paths in a
    /// recording are as untrusted as those in a config. `written` is tried first.
    pub fn again(&self, written: &str, then: &Source, cases_dir: &Path) -> Result<Option<Source>> {
        let reach = |path: &Path| match (then.scope, path.parent()) {
            (Scope::Script | Scope::Package, Some(folder)) => folder.to_owned(),
            _ => path.to_owned(),
        };
        let is_granted = |path: &Path| {
            self.grants.may_read(&reach(path).to_string_lossy())
                || reach(path).starts_with(cases_dir)
        };
        let here = paths::resolve(".");
        let mut candidates = vec![self.grants.locate(written), paths::resolve(&then.path)];
        candidates.retain(|path| is_granted(path) || reach(path).starts_with(&here));
        let Some(path) = candidates
            .iter()
            .find(|path| path.exists())
            .or(candidates.last())
        else {
            return Ok(None);
        };
        let mut now = self.source(path, then.scope)?;
        if !is_granted(path) {
            now.contents.withhold_new_names();
        }
        Ok(Some(now))
    }

    /// What lies now at the paths of one of the operator's own files, such as a run that is being resumed.
    pub fn all_again(&self, then: &BTreeMap<String, Source>) -> Result<BTreeMap<String, Source>> {
        let again = |(written, then): (&String, &Source)| {
            Ok((
                written.clone(),
                self.source(&self.grants.locate(written), then.scope)?,
            ))
        };
        then.iter().map(again).collect()
    }

    fn read(&self, path: &Path, scope: Scope) -> Result<Contents> {
        let parent = path.parent().unwrap_or(path);
        let name = Path::new(path.file_name().unwrap_or_default());
        let top = match scope {
            Scope::Text => {
                return Ok(text_of(path)
                    .map(|text| Contents::of_text(&text))
                    .unwrap_or_default());
            }
            Scope::Config => {
                let digest = text_of(path).map(|text| Self::config(&text)).transpose()?;
                return Ok(digest
                    .flatten()
                    .map(Contents::of_digest)
                    .unwrap_or_default());
            }
            Scope::File | Scope::Script | Scope::Package if path.is_file() => parent,
            Scope::Tree | Scope::Skills | Scope::Entries if path.is_dir() => path,
            _ => return Ok(Contents::default()),
        };
        let folder = Folder::open(top)?;
        let mut unlisted = self.unlisted.clone();
        if matches!(scope, Scope::Tree | Scope::Script | Scope::Package) {
            unlisted.hide_outputs_in(top, MAX_ENTRIES);
        }
        let mut hidden = unlisted.inside(top);
        let files = |inner: PathBuf| {
            let names = folder.join(&inner).names().into_iter();
            let paths = names.map(move |name| inner.join(name));
            paths.filter(|file| top.join(file).is_file() && !top.join(file).is_symlink())
        };
        let sources = || {
            let all = source_folders(&folder, &hidden).into_iter().flat_map(files);
            all.filter(|file| !hidden.contains(file))
        };
        let parts: Vec<_> = match scope {
            Scope::Skills => skills_in(&folder),
            Scope::Entries => files(PathBuf::new()).collect(),
            Scope::File => vec![name.to_owned()],
            Scope::Script => sources()
                .filter(|file| file.extension() == name.extension())
                .collect(),
            Scope::Package => sources().collect(),
            Scope::Text | Scope::Config | Scope::Tree => vec![PathBuf::new()],
        };
        if matches!(scope, Scope::Skills | Scope::Tree) {
            hidden.extend(parts.iter().map(|part| part.join(".git")));
        }
        let files = Listing::of(&folder, &parts, &hidden)?;
        Ok(Contents::of_files(files).found_in(top.to_owned(), hidden))
    }
}

pub fn text_of(path: &Path) -> Option<String> {
    Folder::open(path.parent()?)
        .ok()?
        .text(path.file_name()?, MAX_CONFIG_BYTES)
        .ok()
}

/// This folder and those beneath it, less dot folders and installed packages.
fn source_folders(top: &Folder, hidden: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    for next in 0..MAX_SEARCHED_FOLDERS {
        let Some(folder) = folders.get(next).cloned() else {
            break;
        };
        let names = top.join(&folder).subfolders().into_iter();
        let own = names.filter(|name| {
            !name.starts_with('.') && !["__pycache__", "node_modules"].contains(&name.as_str())
        });
        let inner = own.map(|name| folder.join(name));
        folders.extend(
            inner.filter(|inner| !hidden.contains(inner) && !top.has(inner.join("pyvenv.cfg"))),
        );
    }
    folders
}

/// The folder of each skill beneath this one.
fn skills_in(top: &Folder) -> Vec<PathBuf> {
    let (mut folders, mut skills) = (vec![PathBuf::new()], Vec::new());
    for next in 0..MAX_SEARCHED_FOLDERS {
        let Some(folder) = folders.get(next).cloned() else {
            break;
        };
        if top.has(folder.join("SKILL.md")) || top.has(folder.join("skill.md")) {
            skills.push(folder);
        } else {
            let inner = top.join(&folder).subfolders();
            folders.extend(inner.iter().map(|name| folder.join(name)));
        }
    }
    skills
}
