//! Reads a journal that Go Nexus wrote. Go's decoder ignores case and `null`, and hand-built
//! journals lean on both, so each line is first brought into the spelling that our types read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nexus_contract::events::Kind;
use serde_json::Value;

use super::{EVENTS_FILE, Line, SESSION_END, SESSION_START};
use crate::{stderr, text};

const MAX_SEGMENT_BYTES: usize = 1 << 30;

/// How the events of Go Nexus's bus begin. Nothing here corresponds to them.
const BUS_PREFIXES: [&str; 17] = [
    "before:",
    "agent.plan",
    "cancel.",
    "core.",
    "gate.",
    "io.approval.",
    "io.history.",
    "io.output.",
    "io.status",
    "llm.stream.",
    "memory.",
    "scene.",
    "schema.",
    "session.",
    "skill.resource.",
    "thinking.",
    "tool.catalog.",
];

const ENVELOPE: &[&str] = &["seq", "ts", "type", "depth", "payload"];
const PAYLOAD: &[&str] = &[
    "Arguments",
    "Content",
    "CostUSD",
    "Error",
    "FinishReason",
    "ID",
    "Model",
    "Name",
    "Output",
    "Role",
    "ToolCalls",
    "TurnID",
    "Usage",
];
const USAGE: &[&str] = &[
    "PromptTokens",
    "CompletionTokens",
    "TotalTokens",
    "ReasoningTokens",
    "CachedTokens",
    "CacheWriteTokens",
];

/// Who writes events of a kind.
#[derive(PartialEq)]
pub enum KindOrigin {
    Ours,
    GoBus,
    Unknown,
}

impl KindOrigin {
    pub fn of(kind: &str) -> Self {
        if Kind::named(kind).is_some() || [SESSION_START, SESSION_END].contains(&kind) {
            Self::Ours
        } else if BUS_PREFIXES.iter().any(|start| kind.starts_with(start)) {
            Self::GoBus
        } else {
            Self::Unknown
        }
    }
}

pub(super) fn read(folder: &Path) -> Result<Vec<Line>> {
    let mut texts = Vec::new();
    for path in segments(folder)? {
        let unpack = || {
            anyhow::Ok(text::read(
                ruzstd::decoding::StreamingDecoder::new(File::open(&path)?)?,
                MAX_SEGMENT_BYTES,
            )?)
        };
        let text = unpack().with_context(|| format!("cannot read {}", path.display()))?;
        texts.push((path, text));
    }
    let active = folder.join(EVENTS_FILE);
    if active.exists() || texts.is_empty() {
        let text = text::read_file(&active)?;
        texts.push((active, text));
    }
    let mut lines = Vec::new();
    for (path, text) in &texts {
        for (number, line) in (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty())
        {
            match parse(line) {
                Ok(line) => lines.push(line),
                Err(_) => stderr::warn(format_args!(
                    "{}, line {number}, is malformed or truncated, and is skipped",
                    path.display()
                )),
            }
        }
    }
    Ok(lines)
}

/// The rotated parts, `events-NNN.jsonl.zst`, oldest first.
fn segments(folder: &Path) -> Result<Vec<PathBuf>> {
    let number = |name: &str| {
        name.strip_prefix("events-")?
            .strip_suffix(".jsonl.zst")?
            .parse::<u64>()
            .ok()
    };
    let mut found: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| Some((number(entry.file_name().to_str()?)?, entry.path())))
        .collect();
    found.sort();
    Ok(found.into_iter().map(|(_, path)| path).collect())
}

fn parse(text: &str) -> serde_json::Result<Line> {
    let mut line: Value = serde_json::from_str(text)?;
    respell(&mut line, ENVELOPE);
    if let Some(payload) = line.get_mut("payload") {
        respell(payload, PAYLOAD);
        if let Some(usage) = payload.get_mut("Usage") {
            respell(usage, USAGE);
        }
        for call in payload
            .get_mut("ToolCalls")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            respell(call, PAYLOAD);
            if let Some(arguments) = call
                .get_mut("Arguments")
                .filter(|arguments| !arguments.is_string())
            {
                *arguments = arguments.to_string().into();
            }
        }
    }
    serde_json::from_str(&line.to_string())
}

fn respell(value: &mut Value, names: &[&str]) {
    let Value::Object(map) = value else { return };
    let entries = std::mem::take(map)
        .into_iter()
        .filter(|(_, value)| !value.is_null());
    map.extend(entries.map(|(key, value)| {
        (
            names
                .iter()
                .find(|name| name.eq_ignore_ascii_case(&key))
                .map_or(key, |name| (*name).to_owned()),
            value,
        )
    }));
}
