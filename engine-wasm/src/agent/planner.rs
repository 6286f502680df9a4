//! Planners turn a request into steps: from the config, or by asking a model.

use nexus_contract::json::unfenced;
use serde::Deserialize;

use super::Runtime;
use super::assignment::{Assignment, Caller, Conversation};
use crate::config::Count;
use crate::context::{Context, Interrupt};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const PLAN_PROMPT: &str = r#"Break the user's request into a short plan, usually of 3 to 7 steps. Reply with JSON alone:
{"summary": "one sentence", "needs_approval": false, "steps": [{"description": "what to do"}]}
Set needs_approval to true if a step is risky or hard to undo."#;

keywords! { enum Approval { Always, Never, Auto } }

settings! {
    /// Gives every request the same plan.
    pub struct StaticPlanner {
        /// One or more.
        steps: Vec<Listed>,
        summary: String,
        /// Only `always` asks.
        approval: Approval = Approval::Never,
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
struct Listed {
    description: String,
    /// Given to the model in place of the description.
    #[serde(default)]
    instructions: String,
}

settings! {
    /// Asks a model for a plan. A reply that is no plan becomes one step: handle the request.
    pub struct DynamicPlanner {
        /// `auto` asks when the model says that the plan needs it.
        approval: Approval = Approval::Auto,
        plan_prompt: String,
        /// Wins over `plan_prompt`. Needs `--allow-read`.
        plan_prompt_file: String,
        model_role: String,
        max_steps: Count = Count(10),
    }
}

/// The planners, each with the id of its plugin.
pub type Planners = Vec<(String, Planner)>;

pub enum Planner {
    Static(StaticPlanner),
    Dynamic(DynamicPlanner),
}

impl Plugin for StaticPlanner {
    type Part = Planners;

    fn install(self, boot: &mut Boot, planners: &mut Planners) -> Result<(), Invalid> {
        if self.steps.is_empty() {
            return Err(Invalid::new(
                "steps",
                "needs at least one step, such as `- description: Read the code`",
            ));
        }
        planners.push((boot.id.clone(), Planner::Static(self)));
        Ok(())
    }
}

impl Plugin for DynamicPlanner {
    type Part = Planners;

    fn install(mut self, boot: &mut Boot, planners: &mut Planners) -> Result<(), Invalid> {
        self.plan_prompt = boot
            .read_prompt("plan_prompt_file", &self.plan_prompt_file)?
            .unwrap_or(self.plan_prompt);
        boot.want_role("model_role", &self.model_role);
        planners.push((boot.id.clone(), Planner::Dynamic(self)));
        Ok(())
    }
}

pub(super) struct Step {
    pub description: Text,
    pub instructions: Text,
}

impl Step {
    pub fn task(&self) -> &Text {
        if self.instructions.is_empty() {
            &self.description
        } else {
            &self.instructions
        }
    }
}

/// A plan before its approval.
pub(super) struct Draft {
    pub summary: Text,
    pub steps: Vec<Step>,
    pub needs_approval: bool,
}

fn given(steps: &[Listed]) -> impl Iterator<Item = Step> {
    steps.iter().map(|step| Step {
        description: Text::given(&step.description),
        instructions: Text::given(&step.instructions),
    })
}

impl StaticPlanner {
    pub(super) fn draft(&self) -> Draft {
        let summary = Text::given_or(self.summary.clone(), "Follow the steps in order.");
        Draft {
            summary,
            steps: given(&self.steps).collect(),
            needs_approval: self.approval == Approval::Always,
        }
    }
}

impl DynamicPlanner {
    pub(super) async fn draft(
        &self,
        runtime: &Runtime,
        context: &Context,
        request: Text,
    ) -> Result<Draft, Interrupt> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Proposed {
            summary: Option<String>,
            needs_approval: Option<bool>,
            steps: Vec<Listed>,
        }

        let prompt = Text::given_or(self.plan_prompt.clone(), PLAN_PROMPT);
        let assignment = Assignment {
            caller: Caller::Planner,
            ..Assignment::new("nexus.planner.dynamic", "plan", &self.model_role, prompt)
        };
        let reply = runtime
            .consult(&assignment, Conversation::beside(context, request))
            .await?;
        let proposed: Proposed = serde_json::from_str(unfenced(&reply.text)).unwrap_or_default();
        let mut steps: Vec<_> = given(&proposed.steps)
            .take(self.max_steps.as_usize())
            .collect();
        if steps.is_empty() {
            context.host().warn("nexus.planner.dynamic: the model's reply is not a plan, so the request is one step");
            steps.push(Step {
                description: Text::ours("Handle the user's request directly."),
                instructions: Text::default(),
            });
        }
        let needs_approval = self.approval == Approval::Always
            || self.approval == Approval::Auto && proposed.needs_approval == Some(true);
        Ok(Draft {
            summary: Text::given(proposed.summary.unwrap_or_default()),
            steps,
            needs_approval,
        })
    }
}
