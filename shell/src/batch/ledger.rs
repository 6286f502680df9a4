//! The output file, and beside it `<out>.resume`, which ties each response to its request.
//!
//! A note is written before its response, so after a kill the responses are the record of what is
//! finished, and none lacks its note.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_contract::json;

use super::input::{Input, InputLine};
use super::notes::{self, Detail, Header, Note, Ready};
use super::responses::Totals;
use super::resuming;
use crate::fingerprint::fingerprint;
use crate::provenance::{Provenance, Reader};
use crate::{output, paths};

pub struct Ledger {
    responses: File,
    /// `None` if the output is a pipe or a device.
    notes: Option<File>,
    path: PathBuf,
    notes_path: PathBuf,
    noted_files: HashSet<String>,
    /// Where in the output the responses belong that come first, as their requests run again.
    due_again: VecDeque<u64>,
    /// By their places in the output.
    replacements: BTreeMap<u64, String>,
}

/// What an earlier run of the batch has done.
#[derive(Default)]
pub struct Earlier {
    /// Of the responses that stand.
    pub totals: Totals,
    /// The requests whose responses say nothing of the agent.
    pub again: Vec<InputLine>,
    /// The responses that were still waiting to be written.
    pub early: notes::EarlyResponses,
}

pub fn notes_path(out: &Path) -> PathBuf {
    out.with_added_extension("resume")
}

impl Ledger {
    /// With `resume`, reads past the requests that are already answered.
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
        let open = |path: &Path, read| {
            OpenOptions::new()
                .read(read)
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let is_file = out
            .metadata()
            .ok()
            .is_none_or(|metadata| metadata.is_file());
        ensure!(
            is_file || !resume,
            "--resume needs --out to be a regular file"
        );
        let is_new = !out.exists();
        let mut ledger = Self {
            responses: open(out, is_file)?,
            notes: None,
            path: paths::resolve(out),
            notes_path: paths::resolve(notes_path(out)),
            noted_files: HashSet::new(),
            due_again: VecDeque::new(),
            replacements: BTreeMap::new(),
        };
        if !is_file {
            return Ok((ledger, Earlier::default()));
        }
        let responses = &ledger.responses;
        ensure!(
            !matches!(responses.try_lock(), Err(std::fs::TryLockError::WouldBlock)),
            "another batch is writing {}",
            out.display()
        );
        let notes = ledger.notes.insert(open(&notes_path(out), true)?);
        let header = Header {
            format: notes::FORMAT,
            shard: (input.shard.index, input.shard.count),
            input: input.summary()?.map(|all| all.digest.clone()),
            provenance: Some(provenance),
        };
        let has_responses = responses.metadata()?.len() > 0 || !is_new && has_spare_copies(notes)?;
        if resume && has_responses {
            let found = resuming::reconcile(responses, notes, input, &header, reader)
                .with_context(|| format!("cannot resume {}", out.display()))?;
            let again;
            (ledger.due_again, again) = found.again.into_iter().unzip();
            ledger.replacements = found.replacements;
            return Ok((
                ledger,
                Earlier {
                    totals: found.totals,
                    early: found.early,
                    again,
                },
            ));
        }
        let last = resuming::whole_lines(notes)?.map_while(Result::ok).last();
        if has_responses
            && last.is_some_and(|last| !matches!(Note::parse(last.trim_end()), Ok(Note::Done)))
        {
            bail!(
                "{} holds an unfinished batch; pass --resume to go on with it, or remove it to start again",
                out.display()
            );
        }
        responses.set_len(0)?;
        notes.set_len(0)?;
        notes.write_all((json::to_text(&header) + "\n").as_bytes())?;
        Ok((ledger, Earlier::default()))
    }

    /// Each line is appended in one write, so any thread may add one.
    pub fn share_notes(&self) -> Option<File> {
        self.notes.as_ref()?.try_clone().ok()
    }

    pub fn write(&mut self, ready: Ready) -> io::Result<()> {
        let is_left_out = ready.is_left_out();
        let Ready {
            request: (_, request),
            response,
            files,
            ..
        } = ready;
        if self.notes.is_none() {
            return output::write_all(&self.responses, response.as_bytes());
        }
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
            return self.responses.write_all(response.as_bytes());
        };
        self.replacements.insert(index, response.clone());
        self.note(&Note::Detail(Detail::Again {
            index,
            response,
            is_left_out,
        }))
    }

    /// Puts the responses that were made again in their places. Until then the notes hold them.
    pub fn close(mut self, is_complete: bool) -> Result<()> {
        if !self.replacements.is_empty() {
            self.rewrite().with_context(|| {
                format!(
                    "cannot write {}; --resume will try again",
                    self.path.display()
                )
            })?;
        }
        if is_complete {
            self.note(&Note::Done)?;
            // They only take up room.
            drop(self.drop_spare_copies());
        }
        Ok(())
    }

    fn rewrite(&self) -> Result<()> {
        replace_lines(&self.responses, &self.path, |index, line| {
            Some(self.replacements.get(&index).cloned().unwrap_or(line))
        })
    }

    fn drop_spare_copies(&self) -> Result<()> {
        let Some(notes) = &self.notes else {
            return Ok(());
        };
        if has_spare_copies(notes)? {
            replace_lines(notes, &self.notes_path, |_, line| {
                (!notes::is_early(&line)).then_some(line)
            })?;
        }
        Ok(())
    }

    fn note(&mut self, note: &Note) -> io::Result<()> {
        self.notes
            .iter_mut()
            .try_for_each(|file| file.write_all(note.to_line().as_bytes()))
    }
}

fn has_spare_copies(file: &File) -> Result<bool> {
    Ok(resuming::whole_lines(file)?
        .map_while(Result::ok)
        .any(|line| notes::is_early(&line)))
}

/// Replaces the file in one step. `change` gets each line, with its ending, after its index.
fn replace_lines(
    file: &File,
    path: &Path,
    change: impl Fn(u64, String) -> Option<String>,
) -> Result<()> {
    let staged = tempfile::Builder::new()
        .prefix(".nexus-")
        .permissions(file.metadata()?.permissions())
        .tempfile_in(path.parent().context("it has no parent folder")?)?;
    let mut new = BufWriter::new(staged.as_file());
    for (index, line) in (0..).zip(resuming::whole_lines(file)?) {
        new.write_all(change(index, line?).unwrap_or_default().as_bytes())?;
    }
    new.into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .sync_data()?;
    staged.persist(path)?;
    Ok(())
}
