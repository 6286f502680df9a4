//! The output file, and beside it `<out>.resume`, which ties each response to its request.
//!
//! That file holds a header line, then one digest for each response, then `done` once the batch
//! is. A digest is written before its response, so after a kill the responses are the record of
//! what is finished, and none lacks its digest.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nexus_contract::tally::Tokens;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::input::{Digest, Input};
use super::responses::Totals;
use crate::output;

const FORMAT: u32 = 1;
const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
struct LedgerHeader {
    format: u32,
    shard: (u64, u64),
    /// The digest of the whole input, unless it was a stream.
    input: Option<String>,
}

pub struct Ledger {
    responses: File,
    /// `None` if the output is a pipe or a device.
    digests: Option<File>,
}

pub fn digests_path(out: &Path) -> std::path::PathBuf {
    out.with_added_extension("resume")
}

impl Ledger {
    /// With `resume`, reads past the requests that are already answered.
    pub fn open(out: &Path, input: &mut Input, resume: bool) -> Result<(Self, Totals)> {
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
        if out.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            ensure!(!resume, "--resume needs --out to be a regular file");
            return Ok((
                Self {
                    responses: open(out, false)?,
                    digests: None,
                },
                Totals::default(),
            ));
        }
        let responses = open(out, true)?;
        ensure!(
            !matches!(responses.try_lock(), Err(std::fs::TryLockError::WouldBlock)),
            "another batch is writing {}",
            out.display()
        );
        let mut digests = open(&digests_path(out), true)?;

        let header = LedgerHeader {
            format: FORMAT,
            shard: (input.shard.index, input.shard.count),
            input: input.summary()?.map(|all| all.digest.clone()),
        };
        let has_responses = responses.metadata()?.len() > 0;
        if resume && has_responses {
            let totals = reconcile(&responses, &digests, input, &header)
                .with_context(|| format!("cannot resume {}", out.display()))?;
            return Ok((
                Self {
                    responses,
                    digests: Some(digests),
                },
                totals,
            ));
        }
        let last = BufReader::new(&digests)
            .lines()
            .map_while(io::Result::ok)
            .last();
        if has_responses && last.is_some_and(|last| last != DONE) {
            bail!(
                "{} holds an unfinished batch; pass --resume to go on with it, or remove it to start again",
                out.display()
            );
        }
        responses.set_len(0)?;
        digests.set_len(0)?;
        digests.write_all((serde_json::to_string(&header)? + "\n").as_bytes())?;
        Ok((
            Self {
                responses,
                digests: Some(digests),
            },
            Totals::default(),
        ))
    }

    pub fn write(&mut self, response: &[u8], request: Digest) -> io::Result<()> {
        self.note(&hex::encode(request))?;
        match self.digests {
            Some(_) => self.responses.write_all(response),
            None => output::write_all(&self.responses, response),
        }
    }

    pub fn mark_done(&mut self) -> io::Result<()> {
        self.note(DONE)
    }

    fn note(&mut self, line: &str) -> io::Result<()> {
        self.digests
            .iter_mut()
            .try_for_each(|file| file.write_all(format!("{line}\n").as_bytes()))
    }
}

/// Checks the input against what was written, and only then cuts off a half-written last line.
fn reconcile(
    responses: &File,
    digests: &File,
    input: &mut Input,
    now: &LedgerHeader,
) -> Result<Totals> {
    #[derive(Deserialize)]
    struct Written {
        tokens: Tokens,
        error: Option<IgnoredAny>,
    }

    const START_AGAIN: &str = "restore the input, or remove the output to start again";
    let mut noted = BufReader::new(digests).lines();
    let first = noted
        .next()
        .context("its .resume file is missing; remove the output to start again")??;
    let then: LedgerHeader =
        serde_json::from_str(&first).context("its .resume file is malformed")?;
    ensure!(
        then.format <= FORMAT,
        "a newer nexus wrote it; upgrade nexus"
    );
    ensure!(
        then.shard == now.shard,
        "it was written with --shard {}/{}",
        then.shard.0,
        then.shard.1
    );

    let (mut totals, mut reader, mut line) =
        (Totals::default(), BufReader::new(responses), Vec::new());
    let (mut response_bytes, mut digest_bytes) = (0, first.len() + 1);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let number = totals.written + 1;
        let written: Written = serde_json::from_slice(&line)
            .with_context(|| format!("line {number} is not a response"))?;
        let digest = noted
            .next()
            .transpose()?
            .with_context(|| format!("its .resume file has no entry for line {number}"))?;
        let entry = input.next().transpose()?.with_context(|| {
            format!("the input has changed: it has fewer requests; {START_AGAIN}")
        })?;
        ensure!(
            hex::encode(entry.digest) == digest,
            "the input has changed at line {}; {START_AGAIN}",
            entry.line
        );
        totals.add(written.tokens, written.error.is_some());
        response_bytes += line.len();
        digest_bytes += digest.len() + 1;
        line.clear();
    }
    let same_rest = then
        .input
        .as_ref()
        .zip(now.input.as_ref())
        .is_none_or(|(then, now)| then == now);
    ensure!(
        same_rest,
        "the input has changed after its first {} requests; {START_AGAIN}",
        totals.written
    );
    responses.set_len(response_bytes as u64)?;
    digests.set_len(digest_bytes as u64)?;
    Ok(totals)
}
