//! Figures read off a run's events, as Go Nexus defines them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nexus_base::ErrorCode;
use nexus_contract::events::Kind;
use nexus_contract::tally::Tokens;

use super::line::{Line, RunEnd, SESSION_END, millis_between};

#[derive(Default)]
pub struct Figures {
    /// The events by kind. Effects are left out.
    pub counts: BTreeMap<String, u64>,
    pub tokens: Tokens,
    /// What was billed before any turn began counts as a turn of its own.
    pub tokens_by_turn: Vec<Tokens>,
    /// The turns' lengths in milliseconds. Each end pairs with the latest open start.
    pub turn_durations: Vec<u64>,
    pub error: Option<ErrorCode>,
    open_turns: Vec<Timestamp>,
}

impl Figures {
    pub fn of(lines: &[Line]) -> Self {
        let mut figures = Self::default();
        lines.iter().for_each(|line| figures.observe(line));
        figures
    }

    pub fn observe(&mut self, line: &Line) {
        if line.is_effect() {
            return;
        }
        *self.counts.entry(line.kind.clone()).or_default() += 1;
        match Kind::named(&line.kind) {
            Some(Kind::TurnStart) => {
                self.open_turns.push(line.ts);
                self.tokens_by_turn.push(Tokens::default());
            }
            Some(Kind::TurnEnd) => self.turn_durations.extend(
                self.open_turns
                    .pop()
                    .map(|start| millis_between(start, line.ts)),
            ),
            Some(Kind::LlmResponse | Kind::LlmError) => {
                let billed = line.event().as_ref().map(Tokens::billed_for);
                self.bill(billed.unwrap_or_default())
            }
            None if line.kind == SESSION_END => {
                self.error = line
                    .parse::<RunEnd>()
                    .ok()
                    .and_then(|end| Some(end.error?.code))
            }
            _ => {}
        }
    }

    fn bill(&mut self, tokens: Tokens) {
        self.tokens += tokens;
        match self.tokens_by_turn.last_mut() {
            Some(turn) => *turn += tokens,
            None if tokens != Tokens::default() => self.tokens_by_turn.push(tokens),
            None => {}
        }
    }
}

pub fn percentile(values: &[u64], rank: usize) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted
        .get(rank * values.len().saturating_sub(1) / 100)
        .copied()
        .unwrap_or(0)
}
