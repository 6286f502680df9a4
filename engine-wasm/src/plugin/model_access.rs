//! What a plugin can have a model do for it, while a run is under way.

use async_trait::async_trait;
use nexus_contract::events::Halted;

use crate::context::{Context, Interrupt};
use crate::conversation::{Reply, Route, ToolOutcome};
use crate::text::Text;

/// One question, with no tools. It passes the gates, and is neither routed nor fanned out.
pub struct OneShotCall<'a> {
    /// The id of the plugin that asks.
    pub source: &'a str,
    pub task_kind: &'a str,
    pub role: &'a str,
    pub prompt: Text,
    pub request: Text,
}

/// A task for a subagent.
pub struct SubagentSpec<'a> {
    pub source: &'a str,
    pub task_kind: &'a str,
    /// Its posture, for routers to match.
    pub posture: &'a str,
    pub route: Route,
    pub prompt: Text,
    /// The task, as the caller put it.
    pub task: String,
    /// What the subagent reads, if that is more than the task.
    pub request: Option<Text>,
    /// A tool that it does not get, whatever its context allows.
    pub withheld: Option<&'a str>,
}

impl SubagentSpec<'_> {
    pub fn plain(task: String, prompt: Text, role: &str) -> Self {
        Self {
            source: "nexus.agent.subagent",
            task_kind: "subagent",
            posture: "",
            route: Route::to(role),
            prompt,
            task,
            request: None,
            withheld: None,
        }
    }
}

/// How a subagent ended.
pub struct Report {
    /// Its answer, or its last words if it was halted.
    pub text: String,
    pub halted: Option<Halted>,
}

impl Report {
    pub fn outcome(&self) -> ToolOutcome {
        match &self.halted {
            None => ToolOutcome::succeeded(Text::given(&self.text)),
            Some(Halted { by, reason }) => {
                ToolOutcome::failed(format!("{by} stopped the subagent: {reason}"))
            }
        }
    }
}

#[async_trait(?Send)]
pub trait ModelAccess {
    fn has_tool(&self, name: &str) -> bool;
    fn defines_role(&self, role: &str) -> bool;
    /// Whether a call under this role could go out.
    fn verify_role(&self, role: &str) -> Result<(), String>;
    async fn call_once(
        &self,
        context: &Context,
        one_shot: OneShotCall<'_>,
    ) -> Result<Reply, Interrupt>;
    /// The subagent has the cutoff and the delegate limits of `parent`.
    async fn run_subagent(
        &self,
        parent: &Context,
        spec: SubagentSpec<'_>,
    ) -> Result<Report, Interrupt>;
}
