//! What one run of the tool loop is given: a conversation, and what to do in it.

use nexus_contract::events::Usage;

use crate::context::Context;
use crate::conversation::{History, ToolChoice};
use crate::text::Text;
use crate::tools::Tool;

/// All the state that a conversation does not share with the others.
pub struct Conversation {
    pub(super) context: Context,
    pub(super) history: History,
    pub(super) model_calls: u64,
    pub(super) usage: Usage,
    pub(super) cost_usd: f64,
}

impl Conversation {
    pub fn new(context: Context, history: History) -> Self {
        Self {
            context,
            history,
            model_calls: 0,
            usage: Usage::default(),
            cost_usd: 0.0,
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// A new conversation of the same agent, which opens with `request`.
    pub(super) fn beside(context: &Context, request: Text) -> Self {
        Self::new(context.branch(), History::starting_with(request))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller<'a> {
    /// The main agent, which `max_turns` caps.
    Main,
    Subagent {
        spawn_id: &'a str,
        parent_turn_id: &'a str,
        max_calls: Option<u64>,
    },
    /// It gets neither skills nor prompt sections.
    Planner,
    /// A gate wants a better answer. The other gates do not hold that call up.
    GateRetry,
}

pub(super) struct Assignment<'a> {
    /// The id of the plugin that asks.
    pub source: &'a str,
    pub task_kind: &'a str,
    pub caller: Caller<'a>,
    pub role: &'a str,
    pub prompt: Text,
    pub offers: &'a dyn Fn(&Tool) -> bool,
    /// One for each of the turn's model calls. The last one repeats.
    pub choices: &'a [ToolChoice],
    /// How many of a reply's calls may overlap.
    pub concurrency: usize,
}

impl<'a> Assignment<'a> {
    /// For the main agent, with no tools.
    pub fn new(source: &'a str, task_kind: &'a str, role: &'a str, prompt: Text) -> Self {
        Self {
            source,
            task_kind,
            caller: Caller::Main,
            role,
            prompt,
            offers: &|_| false,
            choices: &[],
            concurrency: 1,
        }
    }
}

/// An agent's answer before the gates see it, and the model and the prompt that wrote it.
pub(super) struct Answer<'a> {
    pub text: String,
    pub role: &'a str,
    pub prompt: Text,
}
