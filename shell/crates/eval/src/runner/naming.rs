//! What a variant is called, in the paths of its recordings.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use nexus_base::{paths, text};
use nexus_program::is_bundled;
use nexus_record::wire::MAX_CONFIG_BYTES;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::agent::DEFAULT_NAME;
use super::options::RunOptions;
use crate::case::Case;

const NOT_IN_A_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The model's name with its `@`, or nothing.
pub fn model_suffix(model: Option<&str>) -> String {
    let suffix = model.map(|model| format!("@{}", utf8_percent_encode(model, NOT_IN_A_NAME)));
    suffix.unwrap_or_default()
}

/// The real path of the given agent, unless that is the suite's or the case's own. A bundled program
/// has only its name.
pub fn other_agent(options: &RunOptions, case: &Case) -> Option<PathBuf> {
    let given = options.agent.as_ref()?;
    if options.is_program && is_bundled(given) {
        return Some(given.clone());
    }
    let path = paths::resolve(given);
    (!case.has_agent(&path)).then_some(path)
}

/// The path from the nearest folder that holds the case too, so it holds in a clone.
fn tail(agent: &Path, case: &Case) -> PathBuf {
    let folders = agent.parent().into_iter().flatten().zip(&case.real_path);
    let shared = folders.take_while(|(one, other)| one == other).count();
    agent.iter().skip(shared).collect()
}

pub fn variant_name(options: &RunOptions, case: &Case) -> String {
    let name = other_agent(options, case).map_or(DEFAULT_NAME.to_owned(), |agent| {
        let encoded =
            |name: &OsStr| utf8_percent_encode(&name.to_string_lossy(), NOT_IN_A_NAME).to_string();
        let name = Vec::from_iter(tail(&agent, case).iter().map(encoded)).join("+");
        let stem = name.strip_suffix(".yaml").filter(|it| *it != DEFAULT_NAME);
        let name = stem.unwrap_or(&name);
        name.strip_prefix('.')
            .map_or(name.to_owned(), |rest| format!("%2E{rest}"))
    });
    name + &model_suffix(options.model.as_deref())
}

/// Two variants of one name would overwrite each other's recordings.
pub fn refuse_namesakes(variants: &[RunOptions], cases: &[&Case]) -> Result<()> {
    let by_folder = cases.chunk_by(|one, other| one.real_path == other.real_path);
    for case in by_folder.flat_map(<[_]>::first) {
        let mut seen = BTreeSet::new();
        for options in variants {
            let name = variant_name(options, case);
            ensure!(
                seen.insert(name.to_lowercase()),
                "two of the variants would both be recorded as {name}; give each --agent and --model once, and the agents' files different names"
            );
            let written =
                other_agent(options, case).filter(|_| options.updates_cases() && !case.is_task);
            if let Some(agent) = written.filter(|it| it.is_absolute())
                && let Some(other) = namesake(&agent, case)
            {
                bail!(
                    "{} and {} would both be recorded as {name}; rename one",
                    agent.display(),
                    other.display()
                );
            }
        }
    }
    Ok(())
}

/// Another agent with the same path from another of the folders that hold the case.
fn namesake(agent: &Path, case: &Case) -> Option<PathBuf> {
    let (tail, config) = (tail(agent, case), |path: &Path| {
        text::read_file(path, MAX_CONFIG_BYTES).ok()
    });
    let mut others = case.real_path.ancestors().map(|above| above.join(&tail));
    others.find(|other| other.is_file() && !case.has_agent(other) && config(other) != config(agent))
}
