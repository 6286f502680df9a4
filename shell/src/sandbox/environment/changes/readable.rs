//! The changes as a short unified diff, for people to read.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::version::{Version, as_text};
use super::{Environment, Sides};
use crate::deadline::Deadline;

const MAX_DIFF_BYTES: usize = 256 << 10;
/// So that one generated file does not crowd out the rest.
const MAX_BYTES_PER_FILE: usize = 32 << 10;
const MAX_COMPARED_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

impl Environment {
    /// Empty if nothing changed.
    pub fn readable_changes(&mut self) -> String {
        let (deadline, mut diff) = (Deadline::after(PATIENCE), String::new());
        let saw_all = self.visit_changes(deadline, &mut |path, files| {
            if diff.len() > MAX_DIFF_BYTES {
                return ControlFlow::Break(());
            }
            diff += &describe(path, &files, deadline);
            ControlFlow::Continue(())
        });
        if !saw_all {
            diff += "[… the rest of the workspace was not compared]\n";
        }
        self.policy.secrets().scrub(&diff).into_owned()
    }
}

fn describe(path: &Path, files: &Sides<Version>, deadline: Deadline) -> String {
    let mut body = match files
        .each_ref()
        .map(|file| file.as_ref().map_or(Some(String::new()), text))
    {
        [Some(old), Some(new)] => {
            let mut differ = TextDiff::configure();
            differ.timeout(deadline.time_left());
            differ.diff_lines(&old, &new).unified_diff().to_string()
        }
        _ => "[not text, or over 1 MiB]\n".to_owned(),
    };
    if let [Some(old), Some(new)] = files
        .each_ref()
        .map(|file| file.as_ref().map(Version::mode))
        && old != new
    {
        body.insert_str(0, &format!("[the mode was {old:o}, and is {new:o}]\n"));
    }
    if body.len() > MAX_BYTES_PER_FILE {
        body.truncate(body.floor_char_boundary(MAX_BYTES_PER_FILE));
        body += "\n[… the rest of this file is left out]\n";
    }
    let name = nexus_contract::text::single_line(&path.to_string_lossy());
    let [old, new] = [(0, "a"), (1, "b")].map(|(side, prefix)| match files[side] {
        Some(_) => format!("{prefix}/{name}"),
        None => "/dev/null".to_owned(),
    });
    format!("--- {old}\n+++ {new}\n{body}")
}

fn text(file: &Version) -> Option<String> {
    let content = file.content(MAX_COMPARED_BYTES)?;
    let text = as_text(&content)?;
    Some(if file.is_link() {
        format!("a link to {text}\n")
    } else {
        text.to_owned()
    })
}
