//! What one run of the tool loop is given: a conversation, and what to do in it.

use nexus_contract::events::{LlmResponse, Usage};

use crate::context::Context;
use crate::conversation::{History, Route, ToolChoice};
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

    pub(super) fn add_cost(&mut self, response: &LlmResponse) {
        self.usage += &response.usage;
        self.cost_usd += response.cost_usd;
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
    /// A planner, which gets neither skills nor prompt sections.
    Planner,
    /// Any other plugin's call, made as a planner's is. It goes to the one model that it names.
    OneShotCall,
    /// A gate wants a better answer. The other gates do not hold that call up.
    GateRetry,
}

impl Caller<'_> {
    pub fn is_helper(self) -> bool {
        matches!(self, Self::Planner | Self::OneShotCall)
    }

    /// Whether its calls are the steps of an agent, whose history the memories tend.
    pub fn takes_steps(self) -> bool {
        matches!(self, Self::Main | Self::Subagent { .. })
    }

    pub fn is_routed(self) -> bool {
        !matches!(self, Self::OneShotCall | Self::GateRetry)
    }
}

pub(super) struct Assignment<'a> {
    /// The id of the plugin that asks.
    pub source: &'a str,
    pub task_kind: &'a str,
    pub caller: Caller<'a>,
    pub route: Route,
    /// A delegate's posture, and otherwise empty.
    pub posture: &'a str,
    pub prompt: Text,
    pub offers: &'a dyn Fn(&Tool) -> bool,
    /// One for each of the turn's model calls. The last one repeats.
    pub choices: &'a [ToolChoice],
    /// How many of a reply's calls may overlap.
    pub concurrency: usize,
}

impl<'a> Assignment<'a> {
    /// An assignment for the main agent, with no tools.
    pub fn new(source: &'a str, task_kind: &'a str, role: &str, prompt: Text) -> Self {
        Self {
            source,
            task_kind,
            caller: Caller::Main,
            route: Route::to(role),
            posture: "",
            prompt,
            offers: &|_| false,
            choices: &[],
            concurrency: 1,
        }
    }
}

/// An agent's answer before the gates see it, and the model and the prompt that wrote it.
pub(super) struct Answer {
    pub text: String,
    pub route: Route,
    pub prompt: Text,
}
