//! The output file, and beside it `<out>.resume`, which ties each response to its request.
//!
//! A note is written before its response, so after a kill the responses are the record of what is
//! finished, and none lacks its note.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_contract::json;

use super::input::{Input, InputLine};
use super::notes::{self, Detail, Header, Note};
use super::responses::{Ready, Totals};
use super::resuming;
use crate::fingerprint::fingerprint;
use crate::provenance::{Provenance, Reader};
use crate::{output, paths};

pub struct Ledger {
    responses: File,
    /// `None` if the output is a pipe or a device.
    notes: Option<File>,
    path: PathBuf,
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
        let mut ledger = Self {
            responses: open(out, is_file)?,
            notes: None,
            path: paths::resolve(out),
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
        let has_responses = responses.metadata()?.len() > 0;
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
                    again,
                },
            ));
        }
        let last = BufReader::new(&*notes)
            .lines()
            .map_while(io::Result::ok)
            .last();
        if has_responses && last.is_some_and(|last| !matches!(Note::parse(&last), Ok(Note::Done))) {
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

    pub fn write(&mut self, ready: Ready) -> io::Result<()> {
        if self.notes.is_none() {
            return output::write_all(&self.responses, &ready.line);
        }
        if let Some(files) = ready.files.filter(|files| {
            self.noted_files
                .insert(fingerprint::<8>(&json::to_text(files)))
        }) {
            self.note(&Note::Detail(Detail::Files(files.into())))?;
        }
        let is_left_out = ready
            .failure
            .is_some_and(|failure| failure.cause.is_left_out());
        let Some(index) = self.due_again.pop_front() else {
            self.note(&Note::Answered {
                request: hex::encode(ready.request),
                is_left_out,
            })?;
            return self.responses.write_all(&ready.line);
        };
        let response = String::from_utf8_lossy(&ready.line).into_owned();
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
        }
        Ok(())
    }

    fn rewrite(&mut self) -> Result<()> {
        let staged = tempfile::Builder::new()
            .prefix(".nexus-")
            .permissions(self.responses.metadata()?.permissions())
            .tempfile_in(self.path.parent().context("it has no parent folder")?)?;
        let mut new = BufWriter::new(staged.as_file());
        self.responses.rewind()?;
        for (index, line) in (0..).zip(BufReader::new(&self.responses).split(b'\n')) {
            match self.replacements.get(&index) {
                Some(response) => new.write_all(response.as_bytes())?,
                None => new.write_all(&[&line?[..], b"\n"].concat())?,
            }
        }
        new.into_inner()
            .map_err(io::IntoInnerError::into_error)?
            .sync_data()?;
        staged.persist(&self.path)?;
        Ok(())
    }

    fn note(&mut self, note: &Note) -> io::Result<()> {
        self.notes
            .iter_mut()
            .try_for_each(|file| file.write_all(note.to_line().as_bytes()))
    }
}
