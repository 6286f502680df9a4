//! What a run leaves to be stored or graded.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use nexus_contract::json;
use nexus_contract::secrets::Secrets;
use serde::Serialize;

use super::Session;
use crate::bundle::{self, About, Draft, JOURNAL_FOLDER};
use crate::failure::Failure;
use crate::journal::{self, ENGINE, FORMAT, Figures, Header, RunHeader};
use crate::limits::Limits;
use crate::sandbox::Environment;
use crate::stderr::Warnings;
use crate::task::{Extras, Task};
use crate::wire::Response;

/// Dropping it ends the environment, and removes the session.
pub struct Trace {
    pub session: Session,
    pub environment: Environment,
    /// The config without its keys, if it parsed.
    pub config: Option<String>,
    pub(super) limits: Limits,
    pub secrets: Secrets,
    /// Its config named a host path, or a program.
    pub has_named_files: bool,
    /// Where those programs look for modules.
    pub search_paths: Vec<String>,
    /// The session is kept, and does not yet hold the final workspace.
    pub(super) owes_workspace: bool,
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.keep_workspace();
        self.environment.interrupt();
    }
}

/// `metadata/session.json`, with Go Nexus's names.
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

impl Trace {
    pub fn header(&self, task: &Task) -> Header {
        let redacted = self
            .config
            .as_deref()
            .filter(|stored| *stored != task.config);
        Header {
            schema_version: "1".to_owned(),
            created_at: self.session.created_at,
            session_id: self.session.id.clone(),
            nexus: Some(RunHeader {
                format: FORMAT,
                engine: ENGINE.to_owned(),
                digest: task.digest(),
                stored_digest: redacted.map(|config| task.digest_with(config)),
                max_turns: task.max_turns,
                metadata: task.metadata.clone(),
                overlay: task.overlay,
                default_role: task.default_role.clone(),
                limits: self.limits,
                config_stored: self.config.is_some(),
                isolation: self.environment.tier(),
                image: self.environment.image_digest(),
                request: task.extras.as_ref().map(|extras| self.without_keys(extras)),
                mcp_servers: task.mcp_servers.clone(),
            }),
        }
    }

    fn without_keys(&self, extras: &Arc<Extras>) -> Arc<Extras> {
        match self.secrets.scrub_json(&json::to_text(extras)) {
            Some(scrubbed) => serde_json::from_str(&scrubbed).unwrap_or_default(),
            None => Arc::clone(extras),
        }
    }

    /// Writes the run into a folder, as a bundle of this name.
    pub fn write_bundle(&self, task: &Task, name: &str, folder: &Path) -> anyhow::Result<()> {
        let mut figures = Figures::default();
        journal::stream_lines(&self.session.events, |line| figures.observe(&line))?;
        let draft = Draft {
            about: About {
                name: name.to_owned(),
                ..About::default()
            },
            config: self.config.as_deref(),
            inputs: &task.inputs,
            figures: &figures,
        };
        draft.write(folder)?;
        bundle::write_journal(
            &folder.join(JOURNAL_FOLDER),
            &self.header(task),
            &self.session.events,
        )
    }

    /// Lets the environment outlive the session.
    pub fn release_environment(&mut self) -> Environment {
        self.keep_workspace();
        self.environment.take()
    }

    /// Adds what `promote` needs to make a case of the session.
    pub(super) fn describe_if_kept(&self, task: &Task, response: &Response) {
        if self.session.is_kept()
            && let Err(error) = self.describe(task, response)
        {
            self.warn_of_gaps([error]);
        }
    }

    pub(super) fn keep_workspace(&mut self) {
        if std::mem::take(&mut self.owes_workspace) {
            let gaps = self.environment.keep_workspace();
            self.warn_of_gaps(
                gaps.unwrap_or_else(|error| vec![format!("cannot copy the workspace: {error}")]),
            );
        }
    }

    fn warn_of_gaps(&self, gaps: impl IntoIterator<Item = impl std::fmt::Display>) {
        let mut warnings = Warnings::new(None);
        for gap in gaps {
            warnings.write(&format!(
                "the session at {} is incomplete: {gap}",
                self.session.path.display()
            ));
        }
    }

    fn describe(&self, task: &Task, response: &Response) -> anyhow::Result<()> {
        let Session {
            id,
            created_at,
            path,
            ..
        } = &self.session;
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
        self.header(task).store(&path.join(JOURNAL_FOLDER))?;
        fs::write(
            path.join(Session::INPUTS_FILE),
            bundle::inputs_yaml(&task.inputs)?,
        )?;
        if let Some(config) = &self.config {
            fs::write(path.join(Session::CONFIG_FILE), config)?;
        }
        Ok(())
    }
}
