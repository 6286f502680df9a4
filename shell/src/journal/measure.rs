//! Figures read off a run's events, as Go Nexus defines them.

use std::collections::BTreeMap;

use nexus_contract::events::{Event, LlmError, LlmResponse, OWN_KINDS, SHARED_KINDS, Usage};
use serde::Deserialize;

use super::{Line, SESSION_END, SESSION_START, millis_between};
use crate::wire::Tokens;

const TURN_START: &str = "agent.turn.start";
const TURN_END: &str = "agent.turn.end";

/// How the events of Go Nexus's bus begin. Nothing here corresponds to them.
const BUS_INTERNAL: [&str; 17] = [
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

#[derive(PartialEq)]
pub enum Standing {
    Written,
    BusInternal,
    Unknown,
}

pub fn standing(kind: &str) -> Standing {
    if SHARED_KINDS.contains(&kind)
        || OWN_KINDS.contains(&kind)
        || [SESSION_START, SESSION_END].contains(&kind)
    {
        Standing::Written
    } else if BUS_INTERNAL.iter().any(|start| kind.starts_with(start)) {
        Standing::BusInternal
    } else {
        Standing::Unknown
    }
}

pub fn counts(lines: &[Line]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for line in lines.iter().filter(|line| !line.is_effect()) {
        *counts.entry(line.kind.clone()).or_default() += 1;
    }
    counts
}

pub fn tokens(lines: &[Line]) -> Tokens {
    #[derive(Deserialize)]
    struct Billed {
        #[serde(rename = "Usage")]
        usage: Usage,
    }

    let mut total = Tokens::default();
    let billed = lines
        .iter()
        .filter(|line| [LlmResponse::KIND, LlmError::KIND].contains(&line.kind.as_str()));
    billed
        .filter_map(|line| line.parse::<Billed>().ok())
        .for_each(|billed| total += billed.usage.into());
    total
}

pub fn tokens_by_turn(lines: &[Line]) -> Vec<Tokens> {
    let mut stretches = lines.split(|line| line.kind == TURN_START);
    let before_any_turn = stretches
        .next()
        .map(tokens)
        .filter(|tokens| tokens.input > 0 || tokens.output > 0);
    before_any_turn
        .into_iter()
        .chain(stretches.map(tokens))
        .collect()
}

/// In milliseconds. Each end pairs with the latest open start.
pub fn turn_durations(lines: &[Line]) -> Vec<u64> {
    let (mut open, mut durations) = (Vec::new(), Vec::new());
    for line in lines {
        match line.kind.as_str() {
            TURN_START => open.push(line.ts),
            TURN_END => durations.extend(open.pop().map(|start| millis_between(start, line.ts))),
            _ => {}
        }
    }
    durations
}

pub fn percentile(values: &[u64], rank: usize) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted
        .get(rank * values.len().saturating_sub(1) / 100)
        .copied()
        .unwrap_or(0)
}
