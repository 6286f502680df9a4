//! Subagents: a fresh conversation that runs to its end inside one tool call or one subtask.

use nexus_contract::events::{Event, Halted, SubagentResult, SubagentTask};

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::ToolOutcome;
use crate::text::Text;
use crate::tools::{Delegation, Tool};

const MAX_DEPTH: u32 = 3;

/// What a subagent may do, and for how long.
struct Allowance<'a> {
    offers: &'a dyn Fn(&Tool) -> bool,
    max_calls: Option<u64>,
    cutoff: Option<u64>,
}

impl Runtime {
    pub(super) async fn spawn_subagent(
        &self,
        parent: &Context,
        own_tool: &str,
        delegation: Delegation,
        cutoff: Option<u64>,
    ) -> Result<ToolOutcome, Interrupt> {
        if parent.place.depth >= MAX_DEPTH {
            return Ok(ToolOutcome::failed(format!(
                "subagents reach a depth of {MAX_DEPTH} at most; do this task yourself"
            )));
        }
        if let Err(cause) = self.models.verify_role(&delegation.role) {
            return Ok(ToolOutcome::failed(format!(
                "that model_role cannot be used: {cause}"
            )));
        }
        let allowance = Allowance {
            offers: &|tool| tool.spec.name != own_tool,
            max_calls: None,
            cutoff,
        };
        let task = describe(parent, "spawn", &delegation);
        self.run_subagent(parent, task, delegation.prompt, allowance)
            .await
    }

    pub(super) async fn spawn_worker(
        &self,
        parent: &Context,
        delegation: Delegation,
        offers: &dyn Fn(&Tool) -> bool,
        max_calls: u64,
    ) -> Result<ToolOutcome, Interrupt> {
        let task = describe(parent, "orch", &delegation);
        parent.emit(Event::SubagentSpawn(task.clone()));
        let allowance = Allowance {
            offers,
            max_calls: Some(max_calls),
            cutoff: parent.cutoff,
        };
        self.run_subagent(parent, task, delegation.prompt, allowance)
            .await
    }

    /// A halt ends only the subagent. A provider's failure ends the run, so it is never graded.
    async fn run_subagent(
        &self,
        parent: &Context,
        task: SubagentTask,
        prompt: Text,
        allowance: Allowance<'_>,
    ) -> Result<ToolOutcome, Interrupt> {
        let Allowance {
            offers,
            max_calls,
            cutoff,
        } = allowance;
        let SubagentTask {
            spawn_id,
            parent_turn_id,
            task: request,
            model_role,
        } = &task;
        let mut conversation = Conversation::beside(parent, Text::given(request));
        conversation.context.place.depth += 1;
        conversation.context.turn_id = format!("subagent_{spawn_id}");
        conversation.context.cutoff = cutoff;
        conversation
            .context
            .emit(Event::SubagentStarted(task.clone()));

        let assignment = Assignment {
            caller: Caller::Subagent {
                spawn_id,
                parent_turn_id,
                max_calls,
            },
            offers,
            ..Assignment::new("nexus.agent.subagent", "subagent", model_role, prompt)
        };
        let answered = match self.gates.screen_input(&conversation.context, request) {
            Ok(()) => self.converse(assignment, &mut conversation).await,
            Err(halted) => Err(halted.into()),
        };
        let outcome = match answered {
            Ok(answer) => ToolOutcome::succeeded(Text::given(answer.text)),
            Err(Interrupt::Halted(Halted { by, reason })) => {
                ToolOutcome::failed(format!("{by} stopped the subagent: {reason}"))
            }
            Err(failure) => return Err(failure),
        };
        conversation
            .context
            .emit(Event::SubagentComplete(SubagentResult {
                spawn_id: task.spawn_id,
                parent_turn_id: task.parent_turn_id,
                result: outcome.output.as_str().to_owned(),
                error: outcome.error.clone().unwrap_or_default(),
                iterations: conversation.model_calls,
                tokens_used: conversation.usage,
                cost_usd: conversation.cost_usd,
            }));
        Ok(outcome)
    }
}

fn describe(parent: &Context, id_prefix: &str, delegation: &Delegation) -> SubagentTask {
    SubagentTask {
        spawn_id: parent.new_id(id_prefix),
        parent_turn_id: parent.turn_id.clone(),
        task: delegation.task.clone(),
        model_role: delegation.role.clone(),
    }
}
