//! `nexus init`: a small suite that passes at once, and the CI job that grades it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nexus_base::{one_line, output, paths, scratch, staging};
use nexus_contract::json;
use nexus_host::Settings;
use nexus_image::Cache;
use nexus_trial::RECORDINGS_FOLDER;

use crate::case::Case;
use crate::runner::{self, RunOptions};
use crate::selection::Selection;
use crate::suite::SUITE_FILE;

const FILES: [(&str, &str); 3] = [
    (SUITE_FILE, include_str!("../starter/suite.yaml")),
    ("agent.yaml", include_str!("../starter/agent.yaml")),
    ("questions.csv", include_str!("../starter/questions.csv")),
];
const WORKFLOW: &str = include_str!("../starter/workflow.yml");
const WORKFLOW_FILE: &str = ".github/workflows/evals.yml";
/// A release's build is told where its files will be.
const RELEASE: Option<&str> = option_env!("NEXUS_RELEASE");
const REPORTS: &str = "**/tests/eval/reports/";
const KEEP_LINE_ENDS: &str = "# A changed line end would make a recording stale.\n* -text\n";
const DIFF_DRIVER: &str = "recordings/** diff=nexus linguist-generated\n";

/// Replaces nothing that is there.
pub fn init(folder: &Path, settings: Settings, cache: &Cache) -> Result<()> {
    for name in FILES
        .iter()
        .map(|(name, _)| name)
        .chain([&RECORDINGS_FOLDER])
    {
        let path = folder.join(name);
        ensure!(
            path.symlink_metadata().is_err(),
            "{} is there already; name a new folder",
            path.display()
        );
    }
    Case::refuse_cases_in(folder, &Default::default())?;
    let mut written = Vec::new();
    for (name, text) in FILES {
        written.push(append(folder.join(name), text)?);
    }
    let (real_path, attributes) = (paths::resolve(folder), folder.join(".gitattributes"));
    let top = top_of(&real_path);
    // In a folder that has other things, only the recordings are ours to rule on.
    let start = match attributes.exists() {
        true => "\n",
        false if top == real_path => "",
        false => KEEP_LINE_ENDS,
    };
    written.push(append(attributes, &[start, DIFF_DRIVER].concat())?);
    record(folder, settings, cache)?;
    written.push(folder.join(RECORDINGS_FOLDER));

    let top_from_here = top.strip_prefix(paths::resolve(".")).unwrap_or(&top);
    let (ignore, workflow) = (
        top_from_here.join(".gitignore"),
        top_from_here.join(WORKFLOW_FILE),
    );
    let ignored = fs::read(&ignore).unwrap_or_default();
    if !String::from_utf8_lossy(&ignored).contains(REPORTS) {
        let gap = if ignored.is_empty() { "" } else { "\n" };
        written.push(append(ignore, &format!("{gap}{REPORTS}\n"))?);
    }
    let mut text = String::new();
    if workflow.symlink_metadata().is_ok() {
        text += &format!(
            "left {} as it is; add this suite to it\n",
            workflow.display()
        );
    } else {
        let suite = Path::new(".").join(real_path.strip_prefix(&top)?);
        let release = RELEASE
            .filter(|it| !it.is_empty())
            .unwrap_or("${{ vars.NEXUS_RELEASE }}");
        let job = WORKFLOW
            .replace("@RELEASE@", release)
            .replace("@SUITE@", &json::to_text(&suite.to_string_lossy()));
        written.push(append(workflow, &job)?);
    }
    text.extend(
        written
            .iter()
            .map(|path| format!("wrote {}\n", one_line(&path.display().to_string()))),
    );
    let word = one_line(&shlex::try_quote(&folder.to_string_lossy())?);
    text += &format!(
        "\nGrade it, with no key:\n  nexus eval run --cases-dir {word}\nAfter a change to the rows or the agent, record what has changed:\n  nexus eval run --cases-dir {word} --only-stale\n"
    );
    Ok(output::stdout(text.as_bytes())?)
}

/// The top of the repository that holds the folder, or of the one that is likely to.
fn top_of(folder: &Path) -> PathBuf {
    let here = paths::resolve(".");
    let repository = folder.ancestors().find(|above| above.join(".git").exists());
    let likely = if folder.starts_with(&here) {
        &here
    } else {
        folder
    };
    repository.unwrap_or(likely).to_owned()
}

fn append(path: PathBuf, text: &str) -> Result<PathBuf> {
    staging::refuse_link(&path)?;
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        OpenOptions::new()
            .append(true)
            .create(true)
            .open(&path)?
            .write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn record(folder: &Path, settings: Settings, cache: &Cache) -> Result<()> {
    let reports = staging::staged().tempdir_in(scratch::temp_folder())?;
    let options = RunOptions {
        selection: Selection {
            cases_dir: Some(folder.to_owned()),
            ..Selection::default()
        },
        live: true,
        update: true,
        is_quiet: true,
        deterministic: true,
        timeout_multiplier: 1.0,
        report_dir: Some(reports.path().to_owned()),
        ..RunOptions::default()
    };
    ensure!(
        runner::run(&[options], settings, cache)?,
        "the suite is written, but it could not be recorded; `nexus eval run --cases-dir {} --only-stale` says why",
        folder.display()
    );
    Ok(())
}
