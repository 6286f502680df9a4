//! A folder of recordings, each named `<digest>-<time>-<session>`, so the newest sorts last. A
//! request's second and later runs in one batch end in `-repeat<n>`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use nexus_base::{Cause, Deadline, Failure, Folder, Warnings, lock, paths, staging};
use nexus_host::{FinishedRun, unreadable};
use nexus_record::RunInput;
use nexus_record::bundle::{Bundle, JOURNAL_FOLDER};
use nexus_record::journal::Header;

use super::miss::Catalogue;
use crate::provenance::{self, ImageId, Provenance};
use crate::record::TrialRecord;
use crate::stored;

const REPEAT: &str = "-repeat";

pub struct RecordingStore {
    folder: PathBuf,
    /// Listed once, so that a batch does not list the folder for every request.
    names: Mutex<BTreeSet<String>>,
    catalogue: Catalogue,
}

/// Which of a batch's identical requests one is.
#[derive(Clone, Copy)]
pub struct Repeat {
    /// Its number, from 1.
    pub number: usize,
    /// How many the batch has, if its input can be read ahead.
    pub total: Option<usize>,
}

impl RecordingStore {
    pub fn open(folder: PathBuf) -> Self {
        let store = Self {
            folder,
            names: Mutex::default(),
            catalogue: Catalogue::default(),
        };
        store.relist();
        store
    }

    fn names(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.names)
    }

    fn relist(&self) {
        let entries = paths::entries(&self.folder);
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
        self.names().extend(names);
    }

    /// The oldest comes first.
    fn names_of(&self, digest: &str) -> Vec<String> {
        self.names()
            .range(format!("{digest}-")..format!("{digest}."))
            .cloned()
            .collect()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn require_writable(&self) -> anyhow::Result<()> {
        staging::require_writable(&self.folder)
    }

    /// Stores a run. `ending` is why the run failed, if it did.
    pub fn record(
        &self,
        (record, run, ending): (&TrialRecord, &FinishedRun, Option<Cause>),
        provenance: &Provenance,
        repeat: Option<Repeat>,
    ) -> anyhow::Result<()> {
        let input = &run.input;
        let (digest, number) = (input.digest(), repeat.map_or(1, |repeat| repeat.number));
        let is_left_out = ending.is_some_and(Cause::is_left_out);
        if is_left_out {
            self.relist();
        }
        if let Some(older) = self.choose(&self.names_of(&digest), provenance, repeat) {
            let mut warnings = Warnings::new(input.label.as_deref());
            let path = self.folder.join(older);
            if is_left_out && self.is_graded(older) {
                warnings.write(&format!(
                    "this run says nothing of the agent, so it is not recorded, and {} stands",
                    path.display()
                ));
                return Ok(());
            }
            if number_of(older) == number {
                warnings.write(&format!("this request was already recorded, as {}; that is kept, and replays use the newest", path.display()));
            }
        }
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%6fZ");
        let suffix = if number > 1 {
            format!("{REPEAT}{number}")
        } else {
            String::new()
        };
        let name = format!("{digest}-{time}-{}{suffix}", &run.folder.id[..4]);
        staging::replace_folder(&self.folder.join(&name), |bundle| {
            stored::write_run(record, provenance, &name, bundle)
        })?;
        self.names().insert(name);
        Ok(())
    }

    /// The recording that answers a request. `named` has the workspace, the tests and the image that
    /// the request and the flags name.
    pub fn find(
        &self,
        input: &RunInput,
        named: &Provenance,
        repeat: Option<Repeat>,
        deadline: Deadline,
    ) -> Result<Bundle, Failure> {
        let folder = self.folder.display();
        let miss = |why| Failure::new(Cause::Replay, format!("replay miss: {folder} has {why}"));
        let digest = input.digest();
        let mut names = self.names_of(&digest);
        if names.is_empty() {
            self.relist();
            names = self.names_of(&digest);
        }
        let Some(newest) = names.last().cloned() else {
            let all = || Vec::from_iter(self.names().iter().cloned());
            return Err(miss(self.catalogue.explain_miss(
                &self.folder,
                all,
                input,
                deadline,
            )));
        };
        let fits = |name: &String| self.differences(name, named).is_empty();
        match (self.choose(&names, named, repeat), repeat) {
            (Some(name), _) => {
                Bundle::open(&self.folder.join(name)).map_err(|error| unreadable(&error))
            }
            (None, Some(Repeat { number, .. })) if names.iter().any(fits) => Err(miss(format!(
                "no recording of run {number} of this request, which the batch repeats; record the whole batch"
            ))),
            (None, _) => {
                let differences = names
                    .iter()
                    .rev()
                    .map(|name| (name, self.differences(name, named)));
                let (name, differences) = differences
                    .min_by_key(|(_, found)| found.len())
                    .unwrap_or((&newest, Vec::new()));
                Err(miss(format!(
                    "no recording of this request with this workspace, image and tests. Since {name}, {}; record it again",
                    provenance::listed(&differences)
                )))
            }
        }
    }

    /// Which of one request's recordings answers it. The oldest of `names` comes first.
    fn choose<'a>(
        &self,
        names: &'a [String],
        named: &Provenance,
        repeat: Option<Repeat>,
    ) -> Option<&'a String> {
        let fits = |name: &&String| self.differences(name, named).is_empty();
        let are_numbered = names.iter().any(|name| number_of(name) > 1);
        match repeat {
            Some(Repeat { number, .. }) if are_numbered => names
                .iter()
                .rev()
                .filter(|name| number_of(name) == number)
                .find(fits),
            // A repeat's error must not stand in front of a graded run.
            None
            | Some(Repeat {
                number: 1,
                total: None | Some(1),
            }) => names
                .iter()
                .rev()
                .filter(fits)
                .find(|name| number_of(name) == 1 || self.is_graded(name)),
            // Separate runs made these, and the newest of them answer the repeats.
            Some(Repeat { number, total }) => {
                let fitting: Vec<_> = names.iter().filter(fits).collect();
                let index = match total {
                    Some(total) => Some(fitting.len().saturating_sub(total) + number - 1),
                    None => fitting.len().checked_sub(number),
                };
                fitting.get(index?).copied()
            }
        }
    }

    fn is_graded(&self, name: &str) -> bool {
        Bundle::open(&self.folder.join(name)).is_ok_and(|bundle| bundle.is_graded())
    }

    /// How a recording differs in what is `named`. What it does not know of itself counts as the same.
    fn differences(&self, name: &str, named: &Provenance) -> Vec<String> {
        if named.workspace.is_none() && named.tests.is_none() && named.image.is_none() {
            return Vec::new();
        }
        let Ok(bundle) = Folder::open(&self.folder.join(name)) else {
            return Vec::new();
        };
        match Provenance::load(&bundle) {
            Ok(Some(then)) => then.differences_in_places(named),
            Ok(None) => {
                let header = Header::load(&bundle.join(JOURNAL_FOLDER)).ok();
                let image = header.as_ref().and_then(ImageId::of_header);
                let then = Provenance {
                    image,
                    ..Provenance::default()
                };
                then.differences_in_places(&Provenance {
                    image: named.image.clone(),
                    ..Provenance::default()
                })
            }
            Err(error) => vec![format!("{error:#}")],
        }
    }
}

fn number_of(name: &str) -> usize {
    name.rsplit_once(REPEAT)
        .and_then(|(_, number)| number.parse().ok())
        .unwrap_or(1)
}
