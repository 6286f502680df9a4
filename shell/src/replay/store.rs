//! A folder of recordings, each named `<digest>-<time>-<session>`, so the newest sorts last.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nexus_contract::json;
use serde_json::value::RawValue;

use crate::bundle::{self, Bundle, JOURNAL_FOLDER};
use crate::cursor::compare::{common_prefix, text_difference};
use crate::deadline::Deadline;
use crate::failure::{ErrorCode, Failure};
use crate::folder::Folder;
use crate::journal::Header;
use crate::run::{self, Settings, Trace};
use crate::stderr::Warnings;
use crate::task::Task;
use crate::wire::Response;

/// A miss looks for its nearest among this many recordings at most.
const MAX_COMPARED: usize = 2000;

pub struct RecordingStore {
    folder: PathBuf,
    /// Listed once, so that a batch does not list the folder for every request.
    names: Mutex<BTreeSet<String>>,
}

impl RecordingStore {
    pub fn open(folder: PathBuf) -> Self {
        let store = Self {
            folder,
            names: Mutex::default(),
        };
        store.relist();
        store
    }

    fn names(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn relist(&self) {
        let entries = std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten();
        *self.names() = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .collect();
    }

    fn newest(&self, digest: &str) -> Option<PathBuf> {
        self.names()
            .range(format!("{digest}-")..format!("{digest}."))
            .next_back()
            .map(|name| self.folder.join(name))
    }

    /// `complete` may add to the bundle.
    pub fn record(
        &self,
        task: &Task,
        trace: &Trace,
        complete: impl FnOnce(&Path) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (digest, session) = (task.digest(), &trace.session);
        let name = format!(
            "{digest}-{}-{}",
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%6fZ"),
            &session.id[..4]
        );
        trace.publish(task, &self.folder.join(&name), complete)?;
        if let Some(older) = self.newest(&digest) {
            Warnings::new(task.label.as_deref()).write(&format!(
                "this request was already recorded, as {}; that is kept, and replays use the newest. \
                 Tell epochs and workspaces apart in `metadata`",
                older.display()
            ));
        }
        self.names().insert(name);
        Ok(())
    }

    pub fn replay(
        &self,
        task: &Task,
        deadline: Deadline,
        settings: &Settings,
    ) -> Result<Response, Failure> {
        let failed = |message| Failure::new(ErrorCode::RunFailed, message);
        let digest = task.digest();
        let path = self.newest(&digest).or_else(|| {
            self.relist();
            self.newest(&digest)
        });
        let path = path.ok_or_else(|| failed(self.explain_miss(task, deadline)))?;
        let bundle = Bundle::open(&path).map_err(|error| super::unreadable(&error))?;
        super::respond(
            &bundle,
            task,
            settings.harness.as_ref(),
            deadline,
            settings.ceilings,
        )
    }

    fn explain_miss(&self, task: &Task, deadline: Deadline) -> String {
        let miss = format!(
            "replay miss: {} has no recording of this request",
            self.folder.display()
        );
        // Stored configs have no keys, and a message must not show one either.
        let config = run::review(&task.config, &Arc::default(), deadline, Warnings::silent())
            .storable_config;
        let wanted = facets(&Task {
            config: config.unwrap_or_else(|| "(a config that does not parse)".to_owned()),
            ..task.clone()
        });

        let names: Vec<_> = self.names().iter().take(MAX_COMPARED).cloned().collect();
        let stored = names
            .into_iter()
            .take_while(|_| deadline.check().is_ok())
            .filter_map(|name| {
                let bundle = Folder::open(&self.folder.join(&name)).ok()?;
                let provenance = Header::load(&bundle.join(JOURNAL_FOLDER)).ok()?.nexus?;
                Some((
                    name,
                    facets(&bundle::read_task(&bundle, Some(&provenance)).ok()?),
                ))
            });
        let nearest = stored.max_by_key(|(_, stored)| {
            let pairs = stored
                .iter()
                .zip(&wanted)
                .map(|((_, then), (_, now))| (then, now));
            (
                pairs.clone().filter(|(then, now)| then == now).count(),
                pairs
                    .map(|(then, now)| common_prefix(then, now))
                    .sum::<usize>(),
            )
        });
        let Some((name, stored)) = nearest else {
            return format!("{miss}, nor of any other; make one with --record");
        };
        let difference = stored.iter().zip(&wanted).find(|(then, now)| then != now).map_or_else(
            || "the config differs in an inline key or in its layout, or the folder was renamed".to_owned(),
            |((what, then), (_, now))| text_difference(what, then, now),
        );
        format!("{miss}. The nearest is {name}, where {difference}")
    }
}

/// The parts of a request that its digest covers.
fn facets(task: &Task) -> [(&'static str, String); 5] {
    [
        ("user_input", task.inputs.join("\n")),
        ("the config", task.config.clone()),
        (
            "metadata",
            task.metadata
                .as_deref()
                .map_or("", RawValue::get)
                .to_owned(),
        ),
        ("max_turns", task.max_turns.to_string()),
        (
            "what schema 2 adds",
            task.extras.as_ref().map(json::to_text).unwrap_or_default(),
        ),
    ]
}
