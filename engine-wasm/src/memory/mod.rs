//! What an agent keeps: how much of its conversation, in what form, and its notes between runs.

mod approval;
mod capped;
mod compaction;
mod longterm;
mod notebook;
mod summariser;
mod summary_buffer;
mod tool_result_clear;
mod transcript;

use async_trait::async_trait;
pub use capped::{Capped, Simple};
pub use compaction::Compaction;
pub use longterm::Longterm;
use nexus_contract::events::CompactionReason;
pub use summary_buffer::SummaryBuffer;
pub use tool_result_clear::ToolResultClear;

use crate::context::{Context, Interrupt};
use crate::conversation::History;
use crate::plugin::ModelAccess;

/// The step that a conversation is about to take.
pub struct Occasion<'a> {
    pub context: &'a Context,
    pub model_access: &'a dyn ModelAccess,
    /// The conversation's own.
    pub role: &'a str,
    /// Whether a change to an old message throws away the provider's cache of all that follows.
    pub is_cached: bool,
}

/// A history is too long to send.
#[derive(Clone, Copy)]
pub struct Pressure {
    reason: CompactionReason,
    /// The characters that it may hold beside the task and the request.
    room: u64,
}

impl Pressure {
    pub fn of_gate(history: &History, max_chars: u64) -> Self {
        Self {
            reason: CompactionReason::ContextWindowGate,
            room: max_chars.saturating_sub(history.pinned_chars()),
        }
    }

    /// Providers count in their own tokens, so this aims at half.
    pub fn of_refusal(history: &History) -> Self {
        Self {
            reason: CompactionReason::ContextError,
            room: (history.size().chars - history.pinned_chars()) / 2,
        }
    }
}

/// One plugin serves every conversation, so what it must remember of one belongs in the history.
#[async_trait(?Send)]
pub trait Memory {
    /// Sees the history before each step.
    async fn tend(&self, at: &Occasion<'_>, history: &mut History) -> Result<(), Interrupt>;

    fn can_make_room(&self) -> bool {
        false
    }

    /// Says whether the history has changed.
    async fn make_room(
        &self,
        _at: &Occasion<'_>,
        _history: &mut History,
        _pressure: Pressure,
    ) -> Result<bool, Interrupt> {
        Ok(false)
    }
}

#[derive(Default)]
pub struct Memories {
    /// The id of each plugin that can hold the ReAct agent's history, with its cap on messages.
    pub histories: Vec<(String, Option<usize>)>,
    plugins: Vec<Box<dyn Memory>>,
}

impl Memories {
    fn add(&mut self, memory: impl Memory + 'static) {
        self.plugins.push(Box::new(memory));
        // A summary costs a model call, which the others may spare.
        self.plugins.sort_by_key(|memory| memory.can_make_room());
    }

    pub fn can_make_room(&self) -> bool {
        self.plugins.iter().any(|memory| memory.can_make_room())
    }

    pub async fn tend(&self, at: &Occasion<'_>, history: &mut History) -> Result<(), Interrupt> {
        for memory in &self.plugins {
            memory.tend(at, history).await?;
        }
        Ok(())
    }

    pub async fn make_room(
        &self,
        at: &Occasion<'_>,
        history: &mut History,
        pressure: Pressure,
    ) -> Result<bool, Interrupt> {
        match self.plugins.iter().find(|memory| memory.can_make_room()) {
            Some(memory) if pressure.room > 0 => memory.make_room(at, history, pressure).await,
            _ => Ok(false),
        }
    }
}
