//! Checks that a batch is still the one that wrote an output, and finds what is left of it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use nexus_base::paths;
use nexus_contract::json;
use nexus_contract::tally::Tokens;
use nexus_trial::{Provenance, Reader, Source, provenance};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::input::{Input, InputLine};
use super::notes::{self, Detail, Header, Note, Totals};
use crate::checkpoint::Checkpoint;

const START_AGAIN: &str = "or remove the output to start again";

#[derive(Default)]
pub struct Progress {
    pub totals: Totals,
    /// Each request to run again, after its place in the output.
    pub again: Vec<(u64, InputLine)>,
    /// The responses that an earlier resume made again, by their places.
    pub replacements: BTreeMap<u64, String>,
    pub early: notes::EarlyResponses,
}

#[derive(Deserialize)]
struct Written {
    tokens: Tokens,
    error: Option<IgnoredAny>,
}

/// Matches an earlier output with the input. Only once all is found to match does it cut off a
/// half-written last line.
pub fn reconcile(
    responses: &Checkpoint,
    notes: &Checkpoint,
    input: &mut Input,
    now: &Header,
    reader: &Reader,
) -> Result<Progress> {
    let first = notes.whole_lines()?.next();
    let first =
        first.context("its .resume file is missing; remove the output to start again")??;
    let then: Header = serde_json::from_str(&first).context("its .resume file is malformed")?;
    ensure!(
        then.format <= notes::FORMAT,
        "a newer nexus wrote it; upgrade nexus"
    );
    ensure!(
        then.shard == now.shard,
        "it was written with --shard {}/{}",
        then.shard.0,
        then.shard.1
    );

    let of_command = then.provenance.iter().zip(&now.provenance);
    let mut differences: BTreeSet<_> = of_command
        .flat_map(|(then, now)| then.differences_on_resuming(now))
        .collect();
    let (mut progress, mut still_left_out) = (Progress::default(), BTreeMap::new());
    let mut early = BTreeMap::new();
    for line in notes.whole_lines()?.skip(1) {
        match Note::parse(line?.trim_end())? {
            Note::Detail(Detail::Files(then)) => differences.extend(changes_to(&then, reader)?),
            Note::Detail(Detail::Again {
                index,
                response,
                is_left_out,
            }) => {
                progress.replacements.insert(index, response);
                still_left_out.insert(index, is_left_out);
            }
            Note::Detail(Detail::Early(ready)) => {
                early.insert(ready.request, *ready);
            }
            Note::Answered { .. } | Note::Done => {}
        }
    }
    let mut seen = BTreeSet::new();
    let files = early.values().filter_map(|ready| ready.files.as_ref());
    for then in files.filter(|files| seen.insert(json::to_text(files))) {
        differences.extend(changes_to(then, reader)?);
    }
    ensure!(
        differences.is_empty(),
        "its responses would be of two runs, since {}; undo that, {START_AGAIN}",
        provenance::listed(&Vec::from_iter(differences))
    );

    let (mut written, mut response_bytes, mut note_bytes) =
        ((0..).zip(responses.whole_lines()?), 0, first.len());
    for line in notes.whole_lines()?.skip(1) {
        let line = line?;
        match Note::parse(line.trim_end())? {
            Note::Answered {
                request,
                is_left_out,
            } => {
                let Some((index, response)) = written.next() else {
                    break;
                };
                let response = response?;
                response_bytes += response.len();
                let response = progress.replacements.get(&index).unwrap_or(&response);
                let Written { tokens, error } = serde_json::from_str(response)
                    .with_context(|| format!("line {} is not a response", index + 1))?;
                let entry = input.next().transpose()?;
                let entry = entry.with_context(|| format!("the input has changed: it has fewer requests; restore the input, {START_AGAIN}"))?;
                ensure!(
                    hex::encode(entry.digest) == request,
                    "the input has changed at line {}; restore the input, {START_AGAIN}",
                    entry.line
                );
                if still_left_out.get(&index).copied().unwrap_or(is_left_out) {
                    progress.again.push((index, entry));
                } else {
                    early.remove(&(entry.line, entry.digest));
                    progress.totals.add(tokens, error.is_some());
                }
            }
            Note::Done => break,
            Note::Detail(_) => {}
        }
        note_bytes += line.len();
    }
    if let Some((index, _)) = written.next() {
        anyhow::bail!("its .resume file has no entry for line {}", index + 1);
    }
    let inputs = then.input.as_ref().zip(now.input.as_ref());
    ensure!(
        inputs.is_none_or(|(then, now)| then == now),
        "the input has changed after its first {} requests; restore the input, {START_AGAIN}",
        progress.totals.written + progress.again.len() as u64
    );
    responses.cut_to(response_bytes)?;
    notes.cut_to(note_bytes)?;
    progress.early = early;
    Ok(progress)
}

/// A harness may have removed the folders and the image of a request that is answered.
fn changes_to(then: &Provenance, reader: &Reader) -> Result<Vec<String>> {
    let again = |then: &Option<Source>| {
        then.as_ref()
            .map(|then| reader.fresh_source(then.path.as_ref()))
            .transpose()
    };
    let image = then.image.as_ref().and_then(|image| image.path.as_ref());
    let image = image.map(|name| reader.image(&paths::expand_home(name)));
    let places = Provenance {
        workspace: again(&then.workspace)?,
        tests: again(&then.tests)?,
        image: image.transpose()?.filter(|image| image.digest.is_some()),
        ..Provenance::default()
    };
    let named = reader.all_again(&then.named)?;
    let mut now = then.clone();
    now.named = named;
    Ok([then.differences_in_places(&places), then.differences(&now)].concat())
}
