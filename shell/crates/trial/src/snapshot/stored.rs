//! Snapshots in a folder of recordings. Each trial's `snapshot.json` names archives by their digests,
//! and all the trials of a case share one folder of those.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nexus_base::{Cause, Folder, Scratch, over, paths, staging};
use nexus_contract::secrets::Secrets;
use nexus_environment::snapshot::Layer;
use nexus_grants::SNAPSHOTS_FOLDER;
use nexus_image::{Digest, Hashing};
use serde::{Deserialize, Serialize};

use super::recorded_tests;
use super::taken::Snapshot;
use crate::keys;

const FILE: &str = "snapshot.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct SnapshotIndex {
    format: u32,
    /// Whether the trial passed, and what ended it. Only a case needs this, since its grade is not stored elsewhere.
    pub passed: bool,
    pub cause: Option<Cause>,
    /// A digest of a task's settings, less those of its grading.
    pub settings: Option<String>,
    /// The archive of the tests that gave that grade.
    tests: Stored<Digest>,
    steps: Vec<Stored<StoredSnapshot>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored<T> {
    Stored(T),
    /// Why it was not.
    Missing(String),
}

#[derive(Serialize, Deserialize)]
struct StoredSnapshot {
    had_processes: bool,
    layers: BTreeMap<String, StoredLayer>,
}

#[derive(Serialize, Deserialize)]
struct StoredLayer {
    digest: Digest,
    times: Vec<i64>,
}

/// An index with the archives that it names, ready to be written.
pub struct NewSnapshots {
    index: SnapshotIndex,
    archives: BTreeMap<Digest, File>,
}

/// The tests that graded a trial.
pub struct Tests<'a> {
    pub case: &'a Folder,
    /// The files and folders there that they are.
    pub parts: &'a [String],
    pub passed: bool,
    pub cause: Option<Cause>,
}

/// What may be stored.
pub struct Terms {
    pub max_bytes: u64,
    pub secrets: Secrets,
}

impl<T> Stored<T> {
    fn of(result: Result<T>) -> Self {
        result.map_or_else(|error| Self::Missing(format!("{error:#}")), Self::Stored)
    }

    fn get(&self) -> Result<&T, &str> {
        match self {
            Self::Stored(it) => Ok(it),
            Self::Missing(cause) => Err(cause),
        }
    }
}

impl NewSnapshots {
    pub fn new<'a>(
        snapshots: impl Iterator<Item = &'a Result<Arc<Snapshot>, String>>,
        settings: Option<String>,
        tests: &Tests,
        terms: &Terms,
    ) -> Self {
        let mut archives = BTreeMap::new();
        let store = |snapshot: &Result<Arc<Snapshot>, String>| {
            let snapshot = snapshot.as_ref().map_err(|cause| anyhow!("{cause}"))?;
            let (mut layers, mut own) = (BTreeMap::new(), BTreeMap::new());
            for (service, Layer { archive, times }) in &snapshot.layers {
                let (digest, times) =
                    (admit(archive, terms, "what its agent left")?, times.clone());
                own.insert(digest.clone(), archive.try_clone()?);
                layers.insert(service.clone(), StoredLayer { digest, times });
            }
            archives.append(&mut own);
            let had_processes = snapshot.had_processes;
            Ok(StoredSnapshot {
                had_processes,
                layers,
            })
        };
        let index = SnapshotIndex {
            format: FORMAT,
            passed: tests.passed,
            cause: tests.cause,
            settings,
            tests: Stored::Missing(String::new()),
            steps: snapshots.map(store).map(Stored::of).collect(),
        };
        Self { index, archives }.with_tests(tests, terms)
    }

    /// The same snapshots, as other tests have graded them.
    pub fn regraded(index: SnapshotIndex, tests: &Tests, terms: &Terms) -> Self {
        let archives = BTreeMap::new();
        Self { index, archives }.with_tests(tests, terms)
    }

    fn with_tests(mut self, tests: &Tests, terms: &Terms) -> Self {
        let store = |archive: File| {
            let digest = admit(&archive, terms, "its tests")?;
            self.archives.insert(digest.clone(), archive);
            Ok(digest)
        };
        (self.index.passed, self.index.cause) = (tests.passed, tests.cause);
        self.index.tests = Stored::of(
            recorded_tests::pack(tests.case, tests.parts, terms.max_bytes).and_then(store),
        );
        self
    }

    /// Why the trial could not be regraded, if it could not.
    pub fn lack(&self) -> Option<&str> {
        self.index.lack()
    }

    /// Writes the index into a trial's folder, and the archives into its case's. The caller holds
    /// [`share`] until the trial is in its place.
    pub fn write(&self, trial: &Path, case: &Path) -> Result<()> {
        let pool = case.join(SNAPSHOTS_FOLDER);
        staging::refuse_link(&pool)?;
        fs::create_dir_all(&pool)?;
        for (digest, mut archive) in &self.archives {
            let (path, mode) = (pool.join(name_of(digest)), Permissions::from_mode(0o666));
            archive.rewind()?;
            staging::replace_file_with(&path, mode, |mut file| {
                Ok(io::copy(&mut archive, &mut file).map(drop)?)
            })?;
        }
        staging::replace_file(
            &trial.join(FILE),
            &(serde_json::to_string(&self.index)? + "\n"),
        )
    }
}

/// Gives an archive's digest, unless it holds a key.
fn admit(mut archive: &File, terms: &Terms, what: &str) -> Result<Digest> {
    let refuse = |_| Err(io::Error::other(format!("there is a key in {what}")));
    keys::find(archive, &terms.secrets, refuse)?;
    archive.rewind()?;
    Ok(digest_of(archive)?)
}

fn digest_of(archive: &File) -> io::Result<Digest> {
    Hashing::new(BufReader::with_capacity(256 << 10, archive)).finish()
}

fn name_of(digest: &Digest) -> String {
    format!("{}.tar", digest.hex())
}

impl SnapshotIndex {
    /// That of a trial which can be regraded. The error says why this one cannot.
    pub fn load(trial: &Folder) -> Result<Self> {
        if !trial.has(FILE) {
            bail!("it was recorded with no snapshot; record it again");
        }
        let index = Self::read(trial)?;
        if let Some(cause) = index.lack() {
            return Err(Cause::BrokenMachine.error(format!("it has no snapshot, since {cause}")));
        }
        Ok(index)
    }

    pub fn read(trial: &Folder) -> Result<Self> {
        let index: Self = trial.json(FILE)?;
        let path = trial.path().join(FILE);
        ensure!(
            index.format <= FORMAT,
            "a newer nexus wrote {}; upgrade nexus",
            path.display()
        );
        Ok(index)
    }

    fn lack(&self) -> Option<&str> {
        self.steps.iter().find_map(|step| step.get().err())
    }

    fn digests(&self) -> impl Iterator<Item = &Digest> {
        let layers = self
            .steps
            .iter()
            .flat_map(Stored::get)
            .flat_map(|it| it.layers.values());
        layers.map(|it| &it.digest).chain(self.tests.get())
    }

    pub fn last_step(&self) -> usize {
        self.steps.len().saturating_sub(1)
    }

    /// A step's snapshot. `case` is the folder of the case's recordings.
    pub fn snapshot(&self, step: usize, case: &Folder, max_bytes: u64) -> Result<Snapshot> {
        let stored = self.steps.get(step).and_then(|it| it.get().ok());
        let stored = stored.with_context(|| format!("it has no snapshot of step {}", step + 1))?;
        let mut snapshot = Snapshot {
            had_processes: stored.had_processes,
            ..Snapshot::default()
        };
        for (service, StoredLayer { digest, times }) in &stored.layers {
            let archive = open(case, digest, (snapshot.bytes(), max_bytes))?;
            let times = times.clone();
            snapshot
                .layers
                .insert(service.clone(), Layer { archive, times });
        }
        Ok(snapshot)
    }

    /// Unpacks the recorded tests, which are laid out as in their case.
    pub fn tests(&self, case: &Folder, max_bytes: u64) -> Result<Scratch> {
        let digest = self
            .tests
            .get()
            .map_err(|cause| anyhow!("its tests were not stored, since {cause}"))?;
        // The limit is on the files, and the archive has their headers too.
        recorded_tests::unpack(open(case, digest, (0, max_bytes.saturating_mul(2)))?)
    }
}

fn open(case: &Folder, digest: &Digest, (taken, max_bytes): (u64, u64)) -> Result<File> {
    let pool = case.join(SNAPSHOTS_FOLDER);
    let mut archive = pool.file(name_of(digest), usize::MAX)?;
    ensure!(
        taken + archive.metadata()?.len() <= max_bytes,
        "its snapshot is {}; raise --max-snapshot",
        over(max_bytes as usize)
    );
    ensure!(
        digest_of(&archive)? == *digest,
        "{} is damaged, since its digest is not its name; record the trial again",
        pool.path().join(name_of(digest)).display()
    );
    archive.rewind()?;
    Ok(archive)
}

/// A lock that keeps [`sweep`] from a case's archives. Some network file systems have no locks.
pub fn share(case: &Path) -> Option<File> {
    fs::create_dir_all(case).ok()?;
    File::open(case)
        .ok()
        .filter(|folder| folder.lock_shared().is_ok())
}

/// Removes the archives that no trial of the case names, unless another process is storing one.
pub fn sweep(case: &Path) -> Result<()> {
    let (pool, lock) = (case.join(SNAPSHOTS_FOLDER), File::open(case)?);
    staging::refuse_link(&pool)?;
    lock.try_lock()?;
    let mut named = BTreeSet::new();
    for home in folders_in(case)? {
        for trial in folders_in(&home)? {
            let trial = Folder::open(&trial)?;
            if trial.has(FILE) {
                named.extend(SnapshotIndex::read(&trial)?.digests().map(name_of));
            }
        }
    }
    let unnamed =
        paths::entries(&pool).filter(|it| !named.contains(&*it.file_name().to_string_lossy()));
    Ok(unnamed.map(|it| it.path()).try_for_each(fs::remove_file)?)
}

fn folders_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder
        .read_dir()?
        .map(|it| Ok(it?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| !path.is_file());
    Ok(paths)
}
