//! What a file or a folder held, and how that differs from what it holds.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nexus_base::{Change, Folder, Listing, fingerprint};
use nexus_contract::secrets::Secrets;
use serde::{Deserialize, Serialize};

use super::ignored::{Checkout, Standing};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    /// Their digest, which is empty if there is nothing at the path.
    digest: String,
    /// The files, without which it can tell that something changed, and not what.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    files: Option<Arc<Listing>>,
    #[serde(flatten)]
    git: Standing,
    #[serde(skip)]
    found: Option<Found>,
}

/// Where contents were read just now.
#[derive(Clone)]
struct Found {
    folder: PathBuf,
    /// What was passed over in it.
    hidden: Arc<[PathBuf]>,
    /// Whether new files may be named. Without a grant, a recording may learn only whether a folder has
    /// changed.
    may_name_new_files: bool,
    /// Git is asked once, when the first recording is stored.
    git: Arc<OnceLock<Standing>>,
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Contents {
    pub fn of_digest(digest: String) -> Self {
        Self {
            digest,
            ..Self::default()
        }
    }

    pub fn of_text(text: &str) -> Self {
        Self::of_digest(fingerprint::<12>(text))
    }

    pub fn of_files(files: Listing) -> Self {
        Self {
            digest: files.digest(),
            files: Some(files.into()),
            ..Self::default()
        }
    }

    /// Says where the files are, and which paths there were not listed.
    pub fn found_in(self, folder: PathBuf, hidden: Vec<PathBuf>) -> Self {
        let found = Found {
            folder,
            hidden: hidden.into(),
            may_name_new_files: true,
            git: Arc::default(),
        };
        Self {
            found: Some(found),
            ..self
        }
    }

    pub(super) fn withhold_new_names(&mut self) {
        self.found
            .iter_mut()
            .for_each(|found| found.may_name_new_files = false);
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn is_missing(&self) -> bool {
        self.digest.is_empty()
    }

    /// A copy with only the files whose paths `keeps` accepts.
    pub fn filtered(&self, keeps: impl Fn(&str) -> bool) -> Self {
        let Some(mut files) = self.files.as_deref().cloned() else {
            return self.clone();
        };
        files.retain(keeps);
        Self {
            found: self.found.clone(),
            git: self.git.clone(),
            ..Self::of_files(files)
        }
    }

    /// Adds what git knows, and takes keys out of the files' names. The digest stays, so unchanged files still match.
    pub(super) fn prepare_to_store(&mut self, secrets: &Secrets) {
        if let Some(Found { folder, git, .. }) = &self.found {
            let ask = || Checkout::of(folder).map_or_else(Standing::default, |it| it.standing());
            self.git = git.get_or_init(ask).scrubbed(secrets);
        }
        if let Some(files) = &mut self.files {
            *files = files
                .renamed(|path| secrets.scrub(path).into_owned())
                .into();
        }
    }

    pub(super) fn condense(&mut self) {
        (self.files, self.found) = (None, None);
    }

    /// A clause for each difference. A file's path starts with `place`, and the whole is called `name`.
    pub(super) fn differences(&self, now: &Self, place: &str, name: &str) -> Vec<String> {
        let (then, files, found) = match (&self.files, &now.files, &now.found) {
            _ if self == now => return Vec::new(),
            _ if now.is_missing() => return vec![format!("{name} is gone")],
            (Some(then), Some(files), Some(found)) => (then, files, found),
            _ => return vec![format!("{name} has changed")],
        };
        let mut changes: Vec<_> = then.changes(files).collect();
        changes.retain(|(path, _)| {
            !found
                .hidden
                .iter()
                .any(|hidden| Path::new(path).starts_with(hidden))
        });
        // A clone lacks what git ignores, and a build adds it.
        changes.retain(|(path, change)| *change != Change::Gone || !self.git.left_out(path));
        let one_sided = changes
            .iter()
            .filter(|(path, change)| *change != Change::Edited && !self.git.forced.contains(*path));
        let one_sided: Vec<_> = one_sided.map(|(path, _)| *path).collect();
        let ignored = Checkout::of(&found.folder)
            .map(|checkout| checkout.ignored(&one_sided))
            .unwrap_or_default();
        changes.retain(|(path, _)| !ignored.contains(*path));

        let folder = Folder::open(&found.folder).ok();
        let describe = |(index, (path, change)): (usize, (&str, Change))| {
            let change = match &folder {
                Some(folder) if change == Change::Edited && index < MAX_NAMED_DIFFERENCES => {
                    then.classify_edit(folder, path)
                }
                _ => change,
            };
            let how = match change {
                Change::New if !found.may_name_new_files => {
                    return format!(
                        "{} has a new file",
                        if place.is_empty() { name } else { place }
                    );
                }
                Change::New => "is new",
                Change::Gone => "is gone",
                Change::Edited => "has changed",
                Change::LineEnds => {
                    "differs only in its line ends (`* -text` in .gitattributes keeps git from changing them)"
                }
                Change::Mode => "differs only in its executable bit",
                Change::LineEndsAndMode => "differs only in its line ends and its executable bit",
            };
            format!("{} {how}", Path::new(place).join(path).display())
        };
        let mut clauses: Vec<_> = changes.into_iter().enumerate().map(describe).collect();
        clauses.dedup();
        clauses
    }
}

const MAX_NAMED_DIFFERENCES: usize = 5;

/// The first few differences, as one phrase.
pub fn listed(differences: &[String]) -> String {
    let (named, others) = differences.split_at(differences.len().min(MAX_NAMED_DIFFERENCES));
    match others.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}
