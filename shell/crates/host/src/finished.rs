//! What a run leaves to be stored or graded.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use nexus_base::Failure;
use nexus_contract::json;
use nexus_contract::secrets::Secrets;
use nexus_image::Image;
use nexus_record::bundle::{self, About, Draft, JOURNAL_FOLDER};
use nexus_record::effects::commands::Tier;
use nexus_record::journal::{self, FORMAT, Figures, Header, Journal, Line, RunHeader, Runner};
use nexus_record::wire::Response;
use nexus_record::{Limits, RunFolder, RunInput, Schema2Input};
use serde::Serialize;

use crate::wasm::engine_id;

pub struct FinishedRun {
    pub input: Arc<RunInput>,
    pub folder: Arc<RunFolder>,
    /// The config without its keys, if it parsed.
    pub config: Option<String>,
    pub secrets: Secrets,
    /// Whether its config named a host path, or a program.
    pub has_named_files: bool,
    /// Where those programs look for modules.
    pub search_paths: Vec<String>,
    pub image: Option<Arc<Image>>,
    pub isolation: Option<Tier>,
    pub limits: Limits,
}

/// The content of `metadata/session.json`, with Go Nexus's names.
#[derive(Serialize)]
struct SessionSummary<'a> {
    id: &'a str,
    started_at: Timestamp,
    ended_at: Timestamp,
    prompt_tokens_used: u64,
    completion_tokens_used: u64,
    status: SessionStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum SessionStatus {
    Completed,
    Failed,
}

impl FinishedRun {
    /// Reads its journal.
    pub fn lines(&self) -> anyhow::Result<Vec<Line>> {
        Journal::read_lines(&self.folder.events)
    }

    pub fn runner(&self) -> Runner<'_> {
        Runner::of(self.input.program.as_ref(), engine_id())
    }

    pub fn header(&self) -> Header {
        let input = &self.input;
        let redacted = self
            .config
            .as_deref()
            .filter(|stored| *stored != input.config);
        Header {
            schema_version: "1".to_owned(),
            created_at: self.folder.created_at,
            session_id: self.folder.id.clone(),
            nexus: Some(RunHeader {
                format: FORMAT,
                engine: engine_id().to_owned(),
                digest: input.digest(),
                stored_digest: redacted.map(|config| input.digest_with(config)),
                max_turns: input.max_turns,
                metadata: input.metadata.clone(),
                overlay: input.overlay,
                default_role: input.default_role.clone(),
                limits: self.limits,
                config_stored: self.config.is_some(),
                isolation: self.isolation,
                image: self.image.as_ref().map(|it| it.facts.digest.to_string()),
                request: input
                    .extras
                    .as_ref()
                    .map(|extras| self.without_keys(extras)),
                mcp_servers: input.mcp_servers.clone(),
                program: input.program.clone(),
            }),
        }
    }

    fn without_keys(&self, extras: &Arc<Schema2Input>) -> Arc<Schema2Input> {
        match self.secrets.scrub_json(&json::to_text(extras)) {
            Some(scrubbed) => serde_json::from_str(&scrubbed).unwrap_or_default(),
            None => Arc::clone(extras),
        }
    }

    /// Writes the run into a folder, as a bundle of this name.
    pub fn write_bundle(&self, name: &str, folder: &Path) -> anyhow::Result<()> {
        let mut figures = Figures::default();
        journal::stream_lines(&self.folder.events, |line| figures.observe(&line))?;
        let draft = Draft {
            about: About {
                name: name.to_owned(),
                ..About::default()
            },
            config: self.config.as_deref(),
            inputs: &self.input.inputs,
            figures: &figures,
        };
        draft.write(folder)?;
        bundle::write_journal(
            &folder.join(JOURNAL_FOLDER),
            &self.header(),
            &self.folder.events,
        )
    }

    /// Adds what `promote` needs to make a case of the session.
    pub fn describe_if_kept(&self, response: &Response) {
        if self.folder.is_kept()
            && let Err(error) = self.describe(response)
        {
            self.folder.warn_of_gaps([error]);
        }
    }

    fn describe(&self, response: &Response) -> anyhow::Result<()> {
        let RunFolder {
            id,
            created_at,
            path,
            ..
        } = &*self.folder;
        let summary = SessionSummary {
            id,
            started_at: *created_at,
            ended_at: Timestamp::now(),
            prompt_tokens_used: response.tokens.input,
            completion_tokens_used: response.tokens.output,
            status: if response.error.is_some() {
                SessionStatus::Failed
            } else {
                SessionStatus::Completed
            },
            error: response.error.as_ref(),
        };
        fs::write(
            path.join("metadata/session.json"),
            serde_json::to_string_pretty(&summary)? + "\n",
        )?;
        self.header().store(&path.join(JOURNAL_FOLDER))?;
        fs::write(
            path.join(RunFolder::INPUTS_FILE),
            bundle::inputs_yaml(&self.input.inputs)?,
        )?;
        if let Some(config) = &self.config {
            fs::write(path.join(RunFolder::CONFIG_FILE), config)?;
        }
        Ok(())
    }
}
