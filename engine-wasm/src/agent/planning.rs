//! A plan's way from the request to its approval, and progress through it.

use nexus_contract::events::{
    Event, PlanApproval, PlanProgress, PlanRequest, PlanSource, PlanState, PlanStep, StepStatus,
};

use super::planner::{Draft, Step};
use super::{Planner, Runtime};
use crate::context::{Context, Interrupt};
use crate::host::Cause;
use crate::text::Text;

pub(super) struct Plan {
    id: String,
    pub summary: Text,
    pub steps: Vec<Step>,
}

impl Runtime {
    /// An approved plan with at least one step. `setback` tells of an earlier plan's failure.
    pub(super) async fn plan(
        &self,
        context: &Context,
        input: &str,
        setback: &Text,
    ) -> Result<Plan, Interrupt> {
        context.emit(Event::PlanRequest(PlanRequest {
            turn_id: context.turn_id.clone(),
            input: input.to_owned(),
        }));
        let (
            source,
            Draft {
                summary,
                steps,
                needs_approval,
            },
        ) = match &self.planner {
            Some(Planner::Static(planner)) => (PlanSource::Static, planner.draft()),
            Some(Planner::Dynamic(planner)) => (
                PlanSource::Dynamic,
                planner
                    .draft(self, context, Text::given(input).paragraph(setback))
                    .await?,
            ),
            None => return Err(Interrupt::failed(Cause::Config, "no planner is active")),
        };
        let plan = Plan {
            id: context.new_id("plan"),
            summary,
            steps,
        };
        let state = plan.state(context, source);
        context.emit(Event::PlanCreated(state.clone()));
        let verdict = if needs_approval {
            plan.seek_approval(context)
        } else {
            Ok(())
        };
        context.emit(Event::PlanResult(PlanState {
            approved: verdict.is_ok(),
            ..state
        }));
        verdict.map(|()| plan)
    }
}

pub(super) fn step_id(index: usize) -> String {
    format!("step_{}", index + 1)
}

pub(super) fn journal_progress(context: &Context, step: String, status: StepStatus) {
    context.emit(Event::PlanProgress(PlanProgress { step, status }));
}

impl Plan {
    fn state(&self, context: &Context, source: PlanSource) -> PlanState {
        let steps = self.steps.iter().enumerate().map(|(index, step)| PlanStep {
            id: step_id(index),
            description: step.description.as_str().to_owned(),
            instructions: step.instructions.as_str().to_owned(),
            order: index + 1,
        });
        PlanState {
            turn_id: context.turn_id.clone(),
            id: self.id.clone(),
            steps: steps.collect(),
            summary: self.summary.as_str().to_owned(),
            approved: false,
            source,
        }
    }

    pub fn seek_approval(&self, context: &Context) -> Result<(), Interrupt> {
        let steps = Text::lines(self.steps.iter().map(|step| step.description.clone()));
        let (description, _) = self.summary.clone().paragraph(&steps).into_parts();
        let approved = context.shared.human.approves(&description);
        let request = PlanApproval {
            prompt_id: self.id.clone(),
            description,
            approved: None,
        };
        context.emit(Event::PlanApprovalRequest(request.clone()));
        context.emit(Event::PlanApprovalResponse(PlanApproval {
            approved: Some(approved),
            ..request
        }));
        if approved {
            Ok(())
        } else {
            Err(Interrupt::halt(
                "approval_mode",
                "the plan was not approved",
            ))
        }
    }
}
