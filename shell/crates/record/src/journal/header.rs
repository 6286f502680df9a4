//! `header.json`: Go Nexus's fields, and under `nexus` what an exact replay needs beside the events.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::effects::commands::Tier;
use crate::input::{ProgramName, RunInput, Schema2Input, TaskServer};
use crate::limits::Limits;

/// The version of our own part of a recording. Each earlier one has a reader in this folder.
pub const FORMAT: u32 = 3;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub schema_version: String,
    #[serde(default)]
    pub created_at: Timestamp,
    #[serde(default)]
    pub session_id: String,
    /// Absent if Go Nexus wrote the journal.
    pub nexus: Option<RunHeader>,
}

/// What made a journal's calls.
#[derive(Clone, Copy)]
pub enum Runner<'a> {
    /// It has the name of its build.
    Engine(&'a str),
    Program(&'a ProgramName),
}

impl<'a> Runner<'a> {
    pub fn of(program: Option<&'a ProgramName>, engine: &'a str) -> Self {
        program.map_or(Self::Engine(engine), Self::Program)
    }
}

impl Header {
    pub fn runner(&self) -> Runner<'_> {
        match &self.nexus {
            Some(run) if run.engine.is_empty() => Runner::of(run.program.as_ref(), "unknown"),
            Some(run) => Runner::of(run.program.as_ref(), &run.engine),
            None => Runner::Engine("Go Nexus"),
        }
    }

    pub fn store(&self, folder: &Path) -> anyhow::Result<()> {
        Ok(std::fs::write(
            folder.join(HEADER_FILE),
            serde_json::to_string_pretty(self)? + "\n",
        )?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunHeader {
    pub format: u32,
    /// The engine that ran. Format 1 does not name it.
    #[serde(default)]
    pub engine: String,
    /// A digest of the request and the config's text. `--replay` finds a recording by it.
    pub digest: String,
    /// The same digest with the config as it is stored, if its keys were taken out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored_digest: Option<String>,
    pub max_turns: u64,
    pub metadata: Option<Box<RawValue>>,
    pub overlay: bool,
    pub default_role: Option<String>,
    pub limits: Limits,
    /// False if the config never parsed, and so could not be cleared of keys.
    pub config_stored: bool,
    /// Absent if the run needed no environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Tier>,
    /// The digest of `--image`. A replay does not need it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What a request of schema 2 adds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Arc<Schema2Input>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<TaskServer>,
    /// The agent program that ran in the engine's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramName>,
}

impl RunHeader {
    /// Whether the input has the recorded config and request, to the byte.
    pub fn is_of(&self, input: &RunInput) -> bool {
        let digest = input.digest();
        digest == self.digest || Some(digest) == self.stored_digest
    }
}

/// The files in a journal's folder.
pub const HEADER_FILE: &str = "header.json";
pub const EVENTS_FILE: &str = "events.jsonl";
