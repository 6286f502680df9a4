//! The output file, and beside it `<out>.resume`, which ties each response to its request.
//!
//! A note is written before its response, so after a kill the responses are the record of what is
//! finished, and none lacks its note.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nexus_base::fingerprint;
use nexus_contract::json;
use nexus_trial::{Provenance, Reader};

use super::input::{Input, InputLine};
use super::notes::{self, Detail, Header, Note, Ready, Totals};
use super::resuming::{self, Progress};
use crate::checkpoint::Checkpoint;

pub struct OutFile {
    responses: Checkpoint,
    pub notes: Arc<Checkpoint>,
    noted_files: HashSet<String>,
    /// Where in the output the responses belong that come first, as their requests run again.
    due_again: VecDeque<u64>,
    /// New responses, by their places in the output.
    replacements: BTreeMap<u64, String>,
}

/// What an earlier run of the batch has done.
#[derive(Default)]
pub struct Earlier {
    /// The totals of the responses that stand.
    pub totals: Totals,
    /// The requests whose responses say nothing of the agent.
    pub again: Vec<InputLine>,
    /// The responses that were still waiting to be written.
    pub early: notes::EarlyResponses,
}

pub fn notes_path(out: &Path) -> PathBuf {
    out.with_added_extension("resume")
}

impl OutFile {
    /// Opens the output. With `resume`, reads past the requests that are already answered.
    pub fn open(
        out: &Path,
        input: &mut Input,
        resume: bool,
        (provenance, reader): (Provenance, &Reader),
    ) -> Result<(Self, Earlier)> {
        ensure!(
            !input.id.is_file_at(out),
            "--out is the input file; name another"
        );
        let is_new = !out.exists();
        let open = |path: &Path| {
            Checkpoint::open(path, false)?
                .with_context(|| format!("another batch is writing {}", out.display()))
        };
        let mut file = Self {
            responses: open(out)?,
            notes: open(&notes_path(out))?.into(),
            noted_files: HashSet::new(),
            due_again: VecDeque::new(),
            replacements: BTreeMap::new(),
        };
        let header = Header {
            format: notes::FORMAT,
            shard: (input.shard.index, input.shard.count),
            input: input.summary()?.map(|all| all.digest.clone()),
            provenance: Some(provenance),
        };
        let (responses, notes) = (&file.responses, &*file.notes);
        let has_responses = !responses.is_empty()? || !is_new && has_spare_copies(notes)?;
        if resume && has_responses {
            let Progress {
                totals,
                again,
                replacements,
                early,
            } = resuming::reconcile(responses, notes, input, &header, reader)
                .with_context(|| format!("cannot resume {}", out.display()))?;
            let (due_again, again) = again.into_iter().unzip();
            (file.due_again, file.replacements) = (due_again, replacements);
            return Ok((
                file,
                Earlier {
                    totals,
                    again,
                    early,
                },
            ));
        }
        let last = notes.whole_lines()?.map_while(Result::ok).last();
        ensure!(
            !has_responses
                || last.is_none_or(|last| matches!(Note::parse(last.trim_end()), Ok(Note::Done))),
            "{} holds an unfinished batch; pass --resume to go on with it, or remove it to start again",
            out.display()
        );
        responses.cut_to(0)?;
        notes.cut_to(0)?;
        notes.append_json(&header)?;
        Ok((file, Earlier::default()))
    }

    pub fn write(&mut self, ready: Ready) -> io::Result<()> {
        let is_left_out = ready.is_left_out();
        let Ready {
            request: (_, request),
            response,
            files,
            ..
        } = ready;
        if let Some(files) = files.filter(|files| {
            self.noted_files
                .insert(fingerprint::<8>(&json::to_text(files)))
        }) {
            self.note(&Note::Detail(Detail::Files(files.into())))?;
        }
        let Some(index) = self.due_again.pop_front() else {
            self.note(&Note::Answered {
                request: hex::encode(request),
                is_left_out,
            })?;
            return self.responses.append(&response);
        };
        self.replacements.insert(index, response.clone());
        self.note(&Note::Detail(Detail::Again {
            index,
            response,
            is_left_out,
        }))
    }

    /// Puts the responses that were made again in their places. Until then the notes hold them.
    pub fn close(self, is_complete: bool) -> Result<()> {
        if !self.replacements.is_empty() {
            self.responses.rewrite(|index, line| {
                Some(self.replacements.get(&index).cloned().unwrap_or(line))
            })?;
        }
        if is_complete {
            self.note(&Note::Done)?;
            // They only take up room.
            if let Ok(true) = has_spare_copies(&self.notes) {
                drop(
                    self.notes
                        .rewrite(|_, line| (!notes::is_early(&line)).then_some(line)),
                );
            }
        }
        Ok(())
    }

    fn note(&self, note: &Note) -> io::Result<()> {
        self.notes.append(&note.to_line())
    }
}

fn has_spare_copies(notes: &Checkpoint) -> Result<bool> {
    Ok(notes
        .whole_lines()?
        .map_while(Result::ok)
        .any(|line| notes::is_early(&line)))
}
