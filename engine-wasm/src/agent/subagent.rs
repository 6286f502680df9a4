//! Subagents: a fresh conversation that runs to its end inside one tool call or one subtask.

use nexus_contract::events::{Event, SubagentResult, SubagentTask};

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use crate::context::{Context, Interrupt};
use crate::conversation::ToolOutcome;
use crate::plugin::{Report, SubagentSpec};
use crate::text::Text;
use crate::tools::Tool;

impl Runtime {
    pub(super) async fn spawn_subagent(
        &self,
        parent: &Context,
        spec: SubagentSpec<'_>,
    ) -> Result<Report, Interrupt> {
        let (task, withheld) = (describe(parent, "spawn", &spec), spec.withheld);
        let offers = |tool: &Tool| withheld != Some(&tool.spec.name);
        self.run_subagent(parent, task, spec, &offers, None).await
    }

    pub(super) async fn spawn_worker(
        &self,
        parent: &Context,
        spec: SubagentSpec<'_>,
        offers: &dyn Fn(&Tool) -> bool,
        max_calls: u64,
    ) -> Result<ToolOutcome, Interrupt> {
        let task = describe(parent, "orch", &spec);
        parent.emit(Event::SubagentSpawn(task.clone()));
        let report = self.run_subagent(parent, task, spec, offers, Some(max_calls));
        Ok(report.await?.outcome())
    }

    /// A halt ends only the subagent. A provider's failure ends the run, so it is never graded.
    async fn run_subagent(
        &self,
        parent: &Context,
        task: SubagentTask,
        spec: SubagentSpec<'_>,
        offers: &dyn Fn(&Tool) -> bool,
        max_calls: Option<u64>,
    ) -> Result<Report, Interrupt> {
        let SubagentTask {
            spawn_id,
            parent_turn_id,
            ..
        } = &task;
        let request = spec.request.unwrap_or_else(|| Text::given(spec.task));
        let mut conversation = Conversation::beside(parent, request.clone());
        conversation.context.place.depth += 1;
        conversation.context.turn_id = format!("subagent_{spawn_id}");
        conversation
            .context
            .emit(Event::SubagentStarted(task.clone()));

        let assignment = Assignment {
            caller: Caller::Subagent {
                spawn_id,
                parent_turn_id,
                max_calls,
            },
            route: spec.route,
            posture: spec.posture,
            offers,
            ..Assignment::new(spec.source, spec.task_kind, "", spec.prompt)
        };
        let answered = match self
            .gates
            .screen_input(&conversation.context, request.as_str())
        {
            Ok(()) => self.converse(assignment, &mut conversation).await,
            Err(halted) => Err(halted.into()),
        };
        let report = match answered {
            Ok(answer) => Report {
                text: answer.text,
                halted: None,
            },
            Err(Interrupt::Halted(halted)) => Report {
                text: conversation.history.last_words().to_owned(),
                halted: Some(halted),
            },
            Err(failure) => return Err(failure),
        };
        let outcome = report.outcome();
        conversation
            .context
            .emit(Event::SubagentComplete(SubagentResult {
                spawn_id: task.spawn_id,
                parent_turn_id: task.parent_turn_id,
                result: outcome.output.into_parts().0,
                error: outcome.error.unwrap_or_default(),
                iterations: conversation.model_calls,
                tokens_used: conversation.usage,
                cost_usd: conversation.cost_usd,
            }));
        Ok(report)
    }
}

fn describe(parent: &Context, id_prefix: &str, spec: &SubagentSpec) -> SubagentTask {
    SubagentTask {
        spawn_id: parent.new_id(id_prefix),
        parent_turn_id: parent.turn_id.clone(),
        task: spec.task.clone(),
        model_role: spec.route.role.clone(),
    }
}
