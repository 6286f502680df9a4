//! Finds what earlier commands left in a folder: reports, pages, recordings, kept sessions and a
//! batch's responses. They are known by their files, so those that came with a clone count too.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::{DirEntry, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use nexus_base::paths;

use super::set::HiddenPaths;

/// A folder that has all the files of one row is an output.
const MARKS: [&[&str]; 6] = [
    &["journal/events.jsonl", "metadata", "files"],
    &["journal/header.json", "journal/events.jsonl"],
    &["trial.json", "../epochs"],
    &["epochs", "1.error"],
    &["epochs", "1/trial.json"],
    &["epochs", "1/journal/header.json"],
];
/// Where a case's recordings keep what their agents left, and the tests.
pub const SNAPSHOTS_FOLDER: &str = "_nexus-snapshots";
/// How a report, a comparison and a run's log start, less their spacing.
const REPORT: &str = r#"{"schema_version":"1","generated_at":"#;
const RUN_LOG: &str = r#"{"cases_dir":"#;
/// A file that has one of these extensions is an output if its start has that text.
const SIGNS: [(&str, &str); 10] = [
    ("html", "nexuseval</title>"),
    ("json", REPORT),
    ("json", r#""agent":{"name":"nexus""#),
    ("json", r#""extra":{"runner":"nexus"}"#),
    ("jsonl", r#"{"schema":1,"session_id":""#),
    ("jsonl", r#"{"schema":2,"session_id":""#),
    ("jsonl", r#"{"nexus_recording":"#),
    ("md", "<!--nexuseval-->"),
    ("resume", r#","shard":["#),
    ("xml", r#"<testsuitesname="nexuseval""#),
];
const START_BYTES: u64 = 512;
/// What opening a file costs, counted in listed entries.
const ENTRIES_PER_OPENING: usize = 100;
const CASE_FILES: [&str; 2] = ["case.yaml", "task.toml"];
const NOT_SEARCHED: [&str; 3] = ["/dev", "/proc", "/sys"];

/// By name, whether each entry is a folder.
type Entries = BTreeMap<OsString, bool>;

/// Looks at the entries that lie nearest to the top first.
fn find(top: &Path, hidden: &HiddenPaths, max_entries: usize) -> Vec<PathBuf> {
    let (mut folders, mut found, mut seen) = (VecDeque::from([top.to_owned()]), Vec::new(), 0);
    let (mut sizes, mut openings) = (BTreeMap::new(), 0..max_entries / ENTRIES_PER_OPENING);
    while let Some(folder) = folders.pop_front()
        && seen < max_entries
    {
        let listed = paths::entries(&folder);
        let described = |it: DirEntry| (it.file_name(), it.file_type().is_ok_and(|it| it.is_dir()));
        let entries: Entries = listed.take(max_entries).map(described).collect();
        seen += entries.len();
        if folder != top && is_output(&folder, &entries, hidden) {
            found.push(folder);
            continue;
        }
        for (name, is_folder) in &entries {
            let extension = Path::new(name)
                .extension()
                .filter(|_| !is_folder)
                .unwrap_or_default();
            let signs = SIGNS.iter().filter(|(known, _)| extension == *known);
            let signs: Vec<_> = signs.map(|(_, sign)| sign).collect();
            let is_notes = extension == "resume";
            if !signs.is_empty() && (is_notes || openings.next().is_some()) {
                let path = folder.join(name);
                let start = start_of(&path);
                if signs.iter().any(|sign| start.contains(**sign)) {
                    let answers = is_notes.then(|| path.with_extension(""));
                    found.extend([path].into_iter().chain(answers));
                }
            } else if *is_folder && name != ".git" {
                let path = folder.join(name);
                let is_own_case = || {
                    hidden.suite.as_ref() == Some(&folder)
                        && CASE_FILES.iter().any(|file| path.join(file).exists())
                };
                let is_known =
                    hidden.contains(&path) || hidden.suite.as_ref() == Some(&path) || is_own_case();
                if !is_known && !NOT_SEARCHED.iter().any(|other| path == Path::new(other)) {
                    folders.push_back(path);
                }
            }
        }
        sizes.insert(folder, entries.len());
    }
    found.sort();
    found.dedup();
    with_folders_of_outputs(found, sizes, top)
}

fn is_output(folder: &Path, entries: &Entries, hidden: &HiddenPaths) -> bool {
    let has = |name: &str| entries.contains_key(Path::new(name).iter().next().unwrap_or_default());
    let is_marked =
        |files: &&[&str]| has(files[0]) && files.iter().all(|file| folder.join(file).exists());
    // As in another checkout of the repository that holds the suite.
    let is_copy_of_a_case = |file: &str| {
        let own = || Some(hidden.suite.as_ref()?.join(folder.file_name()?).join(file));
        has(file) && own().is_some_and(|own| own.exists())
    };
    MARKS.iter().any(is_marked)
        || folder.ends_with(SNAPSHOTS_FOLDER)
        || has("summary.txt") && start_of(&folder.join("report.json")).starts_with(REPORT)
        || has("trials.jsonl") && start_of(&folder.join("trials.jsonl")).starts_with(RUN_LOG)
        || CASE_FILES.into_iter().any(is_copy_of_a_case)
}

/// Less its spacing. Empty unless it is a file that can be read.
fn start_of(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file()
        && let Ok(file) = File::open(path)
    {
        drop(file.take(START_BYTES).read_to_end(&mut bytes));
    }
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Adds each folder that holds outputs alone, so that it is hidden as one. `sizes` has the number
/// of entries in each folder.
fn with_folders_of_outputs(
    mut found: Vec<PathBuf>,
    mut sizes: BTreeMap<PathBuf, usize>,
    top: &Path,
) -> Vec<PathBuf> {
    let (mut next, outputs) = (0, found.len());
    while let Some(parent) = found
        .get(next)
        .and_then(|path| path.parent())
        .map(Path::to_owned)
    {
        next += 1;
        let others = sizes.entry(parent.clone()).or_insert(usize::MAX);
        *others = others.saturating_sub(1);
        match others {
            // The operator has named a folder of outputs itself.
            0 if parent == top && next <= outputs => return Vec::new(),
            0 if parent != top => found.push(parent),
            _ => {}
        }
    }
    found
}

impl HiddenPaths {
    /// Hides what earlier commands left in the folder, as far as its nearest `max_entries` show.
    pub fn hide_outputs_in(&mut self, folder: &Path, max_entries: usize) {
        self.hide(find(folder, self, max_entries));
    }
}
