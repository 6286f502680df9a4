//! A case's recorded run, with what a replay needs to grade it. It lies in a bundle, or in one
//! file: a line that describes it, and then the journal's own lines.

use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nexus_base::{Cause, Folder, LARGE_FILE, staging, text};
use nexus_grading::Checks;
use nexus_host::FinishedRun;
use nexus_record::bundle::{Bundle, JOURNAL_FOLDER};
use nexus_record::journal::{EVENTS_FILE, FORMAT, Header, Journal, RunEnd, RunHeader};
use serde::{Deserialize, Serialize};

use crate::provenance::{Provenance, Recorded};

/// Where a suite or a case keeps the recordings that are one file each.
pub const RECORDINGS_FOLDER: &str = "recordings";
const FILE_FORMAT: u32 = 1;
const FILE_START: &str = r#"{"nexus_recording":"#;

pub struct CaseRecording {
    /// Its folder or its file.
    pub path: PathBuf,
    pub journal: Arc<Journal>,
    rest: Rest,
}

/// All but the journal. A bundle's is read when it is needed, so damage there spoils no more.
enum Rest {
    InBundle(Folder),
    Read(Box<(Provenance, Checks)>),
}

#[derive(Serialize, Deserialize)]
struct FirstLine<H> {
    nexus_recording: u32,
    header: H,
    provenance: Provenance,
    checks: Checks,
}

impl CaseRecording {
    pub const EXTENSION: &str = "jsonl";

    /// `None` if the bundle has never been recorded.
    pub fn of_bundle(Bundle { folder, journal }: Bundle) -> Option<Self> {
        Some(Self {
            path: folder.path(),
            journal: journal?,
            rest: Rest::InBundle(folder),
        })
    }

    /// Whether the file starts as a recording does.
    pub fn is_file(file: impl Read) -> bool {
        let mut start = [0; FILE_START.len()];
        text::decoded(file).read_exact(&mut start).is_ok() && start == FILE_START.as_bytes()
    }

    /// `path` is what messages call the file.
    pub fn of_file(file: impl Read, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            nexus_recording: u32,
        }

        let (mut file, mut line) = (BufReader::new(text::decoded(file)), String::new());
        let mut describe = || {
            (&mut file).take(LARGE_FILE as u64).read_line(&mut line)?;
            let damaged = "its first line is not that of a recording; record it again";
            let Version { nexus_recording } = serde_json::from_str(&line).ok().context(damaged)?;
            ensure!(
                nexus_recording <= FILE_FORMAT,
                "a newer nexus wrote it; upgrade nexus"
            );
            let first: FirstLine<Box<serde_json::value::RawValue>> =
                serde_json::from_str(&line).context(damaged)?;
            Ok((
                Header::parse(first.header.get())?,
                first.provenance,
                first.checks,
            ))
        };
        let (header, provenance, checks) =
            describe().with_context(|| path.display().to_string())?;
        Ok(Self {
            path: path.to_owned(),
            journal: Arc::new(Journal::read(header, &mut file, path, 2)?),
            rest: Rest::Read(Box::new((provenance, checks))),
        })
    }

    pub fn run_header(&self) -> Option<&RunHeader> {
        self.journal.header.nexus.as_ref()
    }

    /// Whether this release would write it no differently.
    pub fn is_current(&self) -> bool {
        self.run_header().is_some_and(|it| it.format == FORMAT)
    }

    /// Why its run failed, if it did.
    pub fn cause(&self) -> Option<Cause> {
        Some(RunEnd::of(&self.journal.lines)?.error?.cause)
    }

    pub fn recorded(&self) -> Result<Recorded> {
        match &self.rest {
            Rest::InBundle(folder) => Recorded::load(folder, &self.journal),
            Rest::Read(read) => Ok(Recorded {
                provenance: read.0.clone(),
                has_digests: true,
            }),
        }
    }

    pub fn checks(&self) -> Result<Checks> {
        match &self.rest {
            Rest::InBundle(folder) => Checks::load(folder),
            Rest::Read(read) => Ok(read.1.clone()),
        }
    }

    /// Writes a live run as one file.
    pub fn write(
        path: &Path,
        run: &FinishedRun,
        provenance: &Provenance,
        checks: &Checks,
    ) -> Result<()> {
        let provenance = provenance.storable(&run.secrets);
        let write =
            |events: &mut dyn Read| write_file(path, &run.header(), provenance, checks, events);
        run.folder.events.read(write)
    }

    /// Writes it as one file, with these checks.
    pub fn copy_to(&self, path: &Path, checks: &Checks) -> Result<()> {
        let (header, provenance) = (&self.journal.header, self.recorded()?.provenance);
        let mut events: Box<dyn BufRead> = match &self.rest {
            Rest::InBundle(folder) => {
                let file = folder.join(JOURNAL_FOLDER).file(EVENTS_FILE, usize::MAX)?;
                Box::new(BufReader::new(text::decoded(file)))
            }
            Rest::Read(_) => {
                let mut file = BufReader::new(text::decoded(std::fs::File::open(&self.path)?));
                file.skip_until(b'\n')?;
                Box::new(file)
            }
        };
        write_file(path, header, provenance, checks, &mut events)
    }
}

fn write_file(
    path: &Path,
    header: &Header,
    provenance: Provenance,
    checks: &Checks,
    events: &mut dyn Read,
) -> Result<()> {
    let first = FirstLine {
        nexus_recording: FILE_FORMAT,
        header,
        provenance,
        checks: checks.clone(),
    };
    // A request's metadata is kept as it was written, and may have several lines.
    let first = serde_json::to_string(&first)?.replace(['\n', '\r'], " ");
    let written = staging::replace_file_with(path, Permissions::from_mode(0o666), |file| {
        let mut file = BufWriter::new(file);
        writeln!(file, "{first}")?;
        io::copy(events, &mut file)?;
        Ok(file.flush()?)
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
