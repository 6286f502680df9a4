//! Takes results that have served their purpose out of the history.

use std::collections::BTreeSet;

use async_trait::async_trait;
use nexus_contract::events::{AskedCall, ClearingReason, Event, ResultCleared};

use super::{Memories, Memory, Occasion};
use crate::context::Interrupt;
use crate::conversation::{History, Message, ToolOutcome};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::{self, Text};

/// About the size of a stand-in. To clear a smaller result for being repeated would save nothing.
const MIN_REPEATED_BYTES: u64 = 120;

settings! {
    /// Clears a result that is old and large, or whose call has been made again. The model always sees it once.
    pub struct ToolResultClear {
        enabled: bool = true,
        /// How many replies of the model make a result old.
        age_turns: u64 = 5,
        size_bytes_threshold: u64 = 1000,
        /// Never cleared: any of `ok`, `error` and `user_question`, which is an answer to `ask_user`. The last two if unset.
        preserve_recent_kinds: Option<Vec<String>>,
        /// `full_drop` takes out the call too.
        drop_strategy: Strategy = Strategy::ReplaceWithEnvelope,
    }
}

keywords! { enum Strategy { ReplaceWithEnvelope, FullDrop } }

/// A message's index, and the position of each of its results that is to be cleared.
type DueStep = (usize, Vec<(usize, ClearingReason)>);

impl Plugin for ToolResultClear {
    type Part = Memories;

    fn install(mut self, boot: &mut Boot, memories: &mut Memories) -> Result<(), Invalid> {
        let usual = || ["error", "user_question"].map(String::from).into();
        for kind in self.preserve_recent_kinds.get_or_insert_with(usual) {
            if !["ok", "error", "user_question"].contains(&kind.as_str()) {
                boot.warn(
                    "preserve_recent_kinds",
                    format!("no result is of the kind `{kind}`; use ok, error or user_question"),
                );
            }
        }
        if self.enabled {
            memories.add(self);
        }
        Ok(())
    }
}

impl ToolResultClear {
    fn reason_to_clear(
        &self,
        call: &AskedCall,
        outcome: &ToolOutcome,
        age: u64,
        later: &BTreeSet<(&str, &str)>,
    ) -> Option<ClearingReason> {
        let kind = match (&outcome.error, call.name.as_str()) {
            _ if outcome.is_cleared => return None,
            (Some(_), _) => "error",
            (None, "ask_user") => "user_question",
            (None, _) => "ok",
        };
        let reason = match weight(outcome) {
            size if size >= self.size_bytes_threshold && age >= self.age_turns => {
                ClearingReason::Age
            }
            MIN_REPEATED_BYTES.. if later.contains(&signature(call)) => {
                ClearingReason::SubsequentCall
            }
            _ => return None,
        };
        self.preserve_recent_kinds
            .iter()
            .flatten()
            .all(|preserved| preserved != kind)
            .then_some(reason)
    }

    /// The last comes first.
    fn due(&self, history: &History) -> Vec<DueStep> {
        let steps = history.messages().iter().enumerate().rev();
        let mut steps = steps.filter_map(|(index, message)| match message {
            Message::Assistant(reply, outcomes) => Some((index, &reply.calls, outcomes)),
            Message::User(_) | Message::Illustrated(_) => None,
        });
        let Some((_, newest, _)) = steps.next() else {
            return Vec::new();
        };
        let mut later: BTreeSet<_> = newest.iter().map(signature).collect();
        let by_step = (1..).zip(steps).map(|(age, (index, calls, outcomes))| {
            let results = calls.iter().zip(outcomes).enumerate();
            let due = results.filter_map(|(position, (call, outcome))| {
                Some((position, self.reason_to_clear(call, outcome, age, &later)?))
            });
            let due = Vec::from_iter(due);
            later.extend(calls.iter().map(signature));
            (index, due)
        });
        by_step.filter(|(_, due)| !due.is_empty()).collect()
    }
}

#[async_trait(?Send)]
impl Memory for ToolResultClear {
    async fn tend(&self, at: &Occasion<'_>, history: &mut History) -> Result<(), Interrupt> {
        let turn = history.progress().replies;
        let due = self.due(history);
        if at.is_cached && !is_worth_the_cache(history, &due) {
            return Ok(());
        }
        for (index, due) in due {
            let mut is_emptied = false;
            history.amend_step(index, |reply, outcomes| {
                for (position, reason) in due.into_iter().rev() {
                    let AskedCall { id, name, .. } = reply.calls[position].clone();
                    let original_size = weight(&outcomes[position]);
                    if self.drop_strategy == Strategy::FullDrop {
                        drop((
                            reply.calls.remove(position),
                            outcomes.remove(position),
                            reply.native.take(),
                        ));
                    } else {
                        outcomes[position] = stand_in(&id, &name, original_size, turn);
                    }
                    at.context.emit(Event::ResultCleared(ResultCleared {
                        tool_call_id: id,
                        tool: name,
                        original_size,
                        cleared_at_turn: turn,
                        reason,
                    }));
                }
                is_emptied = reply.calls.is_empty();
            });
            if is_emptied {
                history.remove(index);
            }
        }
        Ok(())
    }
}

fn signature(call: &AskedCall) -> (&str, &str) {
    (&call.name, &call.arguments)
}

/// To write what stays to the cache again costs about twelve times as much as to read it, so
/// clearing waits until it takes out two thirds of the history.
fn is_worth_the_cache(history: &History, due: &[DueStep]) -> bool {
    let sizes = due.iter().flat_map(|(index, results)| {
        let outcomes = history.messages()[*index].outcomes();
        results
            .iter()
            .map(|(position, _)| outcomes[*position].size().bytes)
    });
    sizes.sum::<u64>() * 3 >= history.size().bytes * 2
}

fn weight(outcome: &ToolOutcome) -> u64 {
    let attached = outcome.attachments.iter().map(|it| it.media.url().len());
    (outcome.output.as_str().len()
        + outcome.error.as_ref().map_or(0, String::len)
        + attached.sum::<usize>()) as u64
}

fn stand_in(id: &str, tool: &str, size: u64, turn: u64) -> ToolOutcome {
    let (id, tool) = (text::attribute(id), text::attribute(tool));
    let element = format!(
        r#"<tool_result id="{id}" tool="{tool}" cleared="true" original_size="{size}" cleared_at="turn-{turn}" />"#
    );
    ToolOutcome {
        is_cleared: true,
        ..ToolOutcome::succeeded(Text::ours(element))
    }
}
