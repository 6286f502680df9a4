//! `nexus eval diff`: how recordings differ in their prompts, calls and answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{output, stderr};
use nexus_grading::Checks;
use nexus_record::journal::Journal;
use nexus_trial::CaseRecording;
use similar::TextDiff;

use crate::behaviour::Behaviour;
use crate::recordings::Stored;

/// After this, a diff is right but may be longer than it need be.
const TO_SHORTEN: Duration = Duration::from_secs(5);

/// Says whether they are alike. Git wants to hear of no difference, so with its arguments they are.
pub fn diff(paths: &[PathBuf]) -> Result<bool> {
    match paths {
        // Git's `textconv`.
        [only] if only.is_file() => output::stdout(as_git_shows(only).as_bytes())?,
        [only] => {
            for (name, text) in texts_at(only)? {
                output::stdout(format!("== {}\n{text}", shown(only, &name)).as_bytes())?;
            }
        }
        [a, b] => return of_two(a, b),
        // Git's `command`, which has two more arguments for a file that was renamed.
        [name, old, _, _, new, _, _, rest @ ..] if matches!(rest.len(), 0 | 2) => {
            let names = [("a", name), ("b", rest.first().unwrap_or(name))];
            let names = names.map(|(side, name)| shown(side.as_ref(), name));
            print(&names, [&as_git_shows(old), &as_git_shows(new)])?;
        }
        _ => bail!("give two recordings, or two folders of them"),
    }
    Ok(true)
}

fn of_two(a: &Path, b: &Path) -> Result<bool> {
    let (old, new) = (texts_at(a)?, texts_at(b)?);
    let mut are_alike = true;
    for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let texts = [&old, &new].map(|side| side.get(name).map_or("", String::as_str));
        are_alike &= texts[0] == texts[1];
        print(&[a, b].map(|top| shown(top, name)), texts)?;
    }
    Ok(are_alike)
}

fn shown(top: &Path, name: &Path) -> String {
    let path = PathBuf::from_iter(top.components().chain(name.components()));
    stderr::one_line(&path.display().to_string())
}

fn print([a, b]: &[String; 2], [old, new]: [&str; 2]) -> Result<()> {
    let diff = TextDiff::configure()
        .timeout(TO_SHORTEN)
        .diff_lines(old, new);
    Ok(output::stdout(
        diff.unified_diff().header(a, b).to_string().as_bytes(),
    )?)
}

/// Each recording's behaviour, by its path beneath this one.
fn texts_at(top: &Path) -> Result<BTreeMap<PathBuf, String>> {
    if top.is_file() {
        return Ok([(PathBuf::new(), text_of_file(top)?)].into());
    }
    let found = Stored::all_at(top)?;
    ensure!(
        !found.is_empty(),
        "there is no recording in {}",
        top.display()
    );
    let named = found.iter().map(|stored| {
        let path = stored.path();
        Ok((
            path.strip_prefix(top).unwrap_or(&path).to_owned(),
            text_of(stored)?,
        ))
    });
    named.collect()
}

fn text_of(stored: &Stored) -> Result<String> {
    let runs = stored.runs()?.into_iter();
    Ok(runs
        .map(|run| {
            Behaviour::of(&run.journal.lines, &run.checks)
                .with_verdicts(&run.checks)
                .to_string()
        })
        .collect())
}

/// A recording in one file, or a journal's events, which git hands over with no folder.
fn text_of_file(path: &Path) -> Result<String> {
    let open = || File::open(path).with_context(|| format!("cannot read {}", path.display()));
    if CaseRecording::is_file(open()?) {
        return text_of(&Stored::File(path.to_owned()));
    }
    let lines = Journal::read_events(&mut open()?, path)?;
    Ok(Behaviour::of(&lines, &Checks::default()).to_string())
}

/// An error would end the whole of `git log`, so a file that is no recording is shown as it is.
fn as_git_shows(path: &Path) -> String {
    text_of_file(path).unwrap_or_else(|_| {
        let bytes = std::fs::read(path).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .lines()
            .map(|line| stderr::inert(line) + "\n")
            .collect()
    })
}
