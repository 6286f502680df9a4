//! `provenance.json` in a recording's journal, and what earlier formats have in its place.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use nexus_base::{Folder, Listing, paths, staging, stderr};
use nexus_contract::secrets::{REDACTED, Secrets};
use nexus_host::FinishedRun;
use nexus_record::bundle::JOURNAL_FOLDER;
use nexus_record::is_same_text;
use nexus_record::journal::Journal;
use serde::Deserialize;

use super::contents::Contents;
use super::named;
use super::reader::text_of;
use super::source::{Scope, Source};
use super::value::{ImageId, Provenance};

const FILE: &str = "provenance.json";
const FORMAT_2_FILE: &str = "sources.json";

/// What a recording says of its making.
#[derive(Default)]
pub struct Recorded {
    pub provenance: Provenance,
    /// Whether it has digests. If not, it knows only its image, and the texts that its journal holds.
    pub has_digests: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Format2Sources {
    files: Listing,
    workspace: Option<Listing>,
    skills: BTreeMap<String, Listing>,
}

impl Provenance {
    /// Writes it into a journal's folder.
    pub fn store(&self, journal: &Path, secrets: &Secrets) -> Result<()> {
        staging::replace_json(&journal.join(FILE), &self.storable(secrets))
    }

    /// Writes it into the run's session, if that is kept. The run stands even if this fails.
    pub fn store_if_kept(&self, run: &FinishedRun) {
        let journal = run.folder.path.join(JOURNAL_FOLDER);
        if run.folder.is_kept()
            && let Err(error) = self.store(&journal, &run.secrets)
        {
            stderr::warn(format_args!("{error:#}"));
        }
    }

    pub fn storable(&self, secrets: &Secrets) -> Self {
        self.with_each(|contents| contents.prepare_to_store(secrets))
    }

    /// Loads a recording's, or gives `None` for one of an earlier format.
    pub fn load(bundle: &Folder) -> Result<Option<Self>> {
        let journal = bundle.join(JOURNAL_FOLDER);
        journal.has(FILE).then(|| journal.json(FILE)).transpose()
    }
}

impl Recorded {
    pub fn load(bundle: &Folder, journal: &Journal) -> Result<Self> {
        if let Some(provenance) = Provenance::load(bundle)? {
            return Ok(Self {
                provenance,
                has_digests: true,
            });
        }
        let texts = named::texts(&journal.lines)
            .into_iter()
            .map(|(path, text)| {
                // A key in it was not recorded, so any word fits there.
                let now = text
                    .contains(REDACTED)
                    .then(|| text_of(&paths::resolve(&path)))
                    .flatten();
                let source = Source::of_text(
                    &path,
                    &now.filter(|now| is_same_text(&text, now)).unwrap_or(text),
                );
                (path, source)
            });
        let mut provenance = Provenance {
            named: texts.collect(),
            image: ImageId::of_header(&journal.header),
            ..Provenance::default()
        };
        let folder = bundle.join(JOURNAL_FOLDER);
        let has_digests = folder.has(FORMAT_2_FILE);
        if has_digests {
            let Format2Sources {
                files,
                workspace,
                skills,
            } = folder.json(FORMAT_2_FILE)?;
            let source = |path, scope, files| Source::new(path, scope, Contents::of_files(files));
            provenance.files = Some(Contents::of_files(files));
            // That format does not say where the workspace was.
            provenance.workspace = workspace.map(|files| source(String::new(), Scope::Tree, files));
            provenance.named.extend(
                skills
                    .into_iter()
                    .map(|(path, files)| (path.clone(), source(path, Scope::Skills, files))),
            );
        }
        Ok(Self {
            provenance,
            has_digests,
        })
    }
}
