//! Finds what earlier commands left in a folder: reports, recordings, kept sessions and a batch's
//! responses. They are known by their files, so those that came with a clone count too.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Concealment;

/// A folder that has all the files of one row is an output.
const MARKS: [&[&str]; 4] = [
    &["summary.txt", "report.json"],
    &["journal/header.json", "journal/events.jsonl"],
    &["trial.json", "../epochs"],
    &["epochs", "1.error"],
];
const CASE_FILES: [&str; 2] = ["case.yaml", "task.toml"];
const NOT_SEARCHED: [&str; 3] = ["/dev", "/proc", "/sys"];

/// By name, whether each entry is a folder.
type Entries = BTreeMap<OsString, bool>;

/// Looks at the entries that lie nearest to the top first.
pub fn find(top: &Path, hidden: &Concealment, max_entries: usize) -> Vec<PathBuf> {
    let (mut folders, mut found, mut seen) = (VecDeque::from([top.to_owned()]), Vec::new(), 0);
    let mut sizes = BTreeMap::new();
    while let Some(folder) = folders.pop_front()
        && seen < max_entries
    {
        let listed = folder.read_dir().into_iter().flatten().flatten();
        let entries: Entries = listed
            .take(max_entries)
            .map(|entry| {
                (
                    entry.file_name(),
                    entry.file_type().is_ok_and(|kind| kind.is_dir()),
                )
            })
            .collect();
        seen += entries.len();
        if folder != top && is_output(&folder, &entries, hidden) {
            found.push(folder);
            continue;
        }
        for (name, is_folder) in &entries {
            let answers = name.to_str().and_then(|name| name.strip_suffix(".resume"));
            if let Some(answers) =
                answers.filter(|_| starts_with(&folder.join(name), br#"{"format":"#))
            {
                found.extend([folder.join(answers), folder.join(name)]);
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
    with_folders_of_outputs(found, sizes, top)
}

fn is_output(folder: &Path, entries: &Entries, hidden: &Concealment) -> bool {
    let has = |name: &str| entries.contains_key(Path::new(name).iter().next().unwrap_or_default());
    let is_marked =
        |files: &&[&str]| has(files[0]) && files.iter().all(|file| folder.join(file).exists());
    // As in another checkout of the repository that holds the suite.
    let is_copy_of_a_case = |file: &str| {
        let own = || Some(hidden.suite.as_ref()?.join(folder.file_name()?).join(file));
        has(file) && own().is_some_and(|own| own.exists())
    };
    MARKS.iter().any(is_marked)
        || has("trials.jsonl") && starts_with(&folder.join("trials.jsonl"), br#"{"cases_dir":"#)
        || CASE_FILES.into_iter().any(is_copy_of_a_case)
}

fn starts_with(file: &Path, start: &[u8]) -> bool {
    let mut bytes = vec![0; start.len()];
    let read = |mut file: File| file.read_exact(&mut bytes);
    file.is_file() && File::open(file).and_then(read).is_ok() && bytes == start
}

/// Adds each folder that holds outputs alone, so that it is hidden as one. `sizes` has the number
/// of entries in each folder.
fn with_folders_of_outputs(
    mut found: Vec<PathBuf>,
    mut sizes: BTreeMap<PathBuf, usize>,
    top: &Path,
) -> Vec<PathBuf> {
    let mut next = 0;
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
            0 if parent == top => return Vec::new(),
            0 => found.push(parent),
            _ => {}
        }
    }
    found
}
