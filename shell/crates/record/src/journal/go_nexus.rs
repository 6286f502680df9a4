//! Reads a journal that Go Nexus wrote. Go's decoder ignores case and `null`, and hand-built
//! journals lean on both, so each line is first brought into the spelling that our types read.

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use nexus_base::{Folder, Warnings, over, text};
use nexus_contract::events::Kind;
use serde_json::Value;

use super::header::EVENTS_FILE;
use super::line::{Line, SESSION_END, SESSION_START};

/// The limit on all of a journal's parts together, once they are decompressed.
const MAX_BYTES: usize = 256 << 20;
const MAX_LINES: usize = 1_000_000;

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

pub fn read(folder: &Folder) -> Result<Vec<Line>> {
    let mut names = segments(folder);
    if folder.has(EVENTS_FILE) || names.is_empty() {
        names.push(EVENTS_FILE.to_owned());
    }
    let open = |name: &str| -> Result<Box<dyn Read>> {
        let file = folder.file(name, MAX_BYTES)?;
        Ok(match name {
            EVENTS_FILE => Box::new(file),
            _ => Box::new(ruzstd::decoding::StreamingDecoder::new(file)?),
        })
    };
    let unreadable = |name: &str| format!("cannot read {}", folder.path().join(name).display());
    let shown = folder.path().display().to_string();
    let too_large = || format!("{shown} is {} or {MAX_LINES} lines", over(MAX_BYTES));
    // Measured first, so that a part that is too large costs no memory.
    let mut bytes_left = MAX_BYTES as u64;
    for name in &names {
        let size = io::copy(&mut open(name)?.take(bytes_left + 1), &mut io::sink());
        let size = size.with_context(|| unreadable(name))?;
        bytes_left = bytes_left.checked_sub(size).with_context(too_large)?;
    }
    let (mut lines, mut seen, mut warnings) = (Vec::new(), 0, Warnings::new(None));
    for name in &names {
        let text = text::read(open(name)?, MAX_BYTES).with_context(|| unreadable(name))?;
        seen += text.lines().count();
        ensure!(seen <= MAX_LINES, too_large());
        for (number, line) in (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty())
        {
            match parse(line) {
                Ok(line) => lines.push(line),
                Err(_) => warnings.write(&format!(
                    "{}, line {number}, is malformed or truncated, and is skipped",
                    folder.path().join(name).display()
                )),
            }
        }
    }
    Ok(lines)
}

/// The rotated parts, `events-NNN.jsonl.zst`, oldest first.
pub fn segments(folder: &Folder) -> Vec<String> {
    let number = |name: &str| {
        let digits = name.strip_prefix("events-")?.strip_suffix(".jsonl.zst")?;
        digits.parse::<u64>().ok()
    };
    let mut names = folder.names();
    names.retain(|name| number(name).is_some());
    names.sort_by_key(|name| number(name));
    names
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
        let known = names.iter().find(|name| name.eq_ignore_ascii_case(&key));
        (known.map_or(key, |name| (*name).to_owned()), value)
    }));
}
