//! Planners turn a request into steps: from the config, or by asking a model.

use nexus_contract::json::unfenced;
use serde::{Deserialize, Serialize};

use super::runtime::{Errand, Standing};
use super::{History, Interrupt, Runtime, halt};
use crate::config::Count;
use crate::plugins::{Boot, Invalid, Plugin};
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

pub enum Planner {
    Static(StaticPlanner),
    Dynamic(DynamicPlanner),
}

impl Plugin for StaticPlanner {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        if self.steps.is_empty() {
            return Err(Invalid::new(
                "steps",
                "needs at least one step, such as `- description: Read the code`",
            ));
        }
        boot.parts
            .planners
            .push((boot.id.clone(), Planner::Static(self)));
        Ok(())
    }
}

impl Plugin for DynamicPlanner {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        self.plan_prompt = boot
            .read_prompt("plan_prompt_file", &self.plan_prompt_file)?
            .unwrap_or(self.plan_prompt);
        boot.want_role("model_role", &self.model_role);
        boot.parts
            .planners
            .push((boot.id.clone(), Planner::Dynamic(self)));
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Plan {
    #[serde(rename = "TurnID")]
    turn_id: String,
    #[serde(rename = "PlanID")]
    id: String,
    pub steps: Vec<Step>,
    pub summary: Text,
    approved: bool,
    source: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Step {
    #[serde(rename = "ID")]
    pub id: String,
    pub description: Text,
    instructions: Text,
    order: usize,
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

/// A plan before it has ids. Each step is a description and its instructions.
struct Draft {
    summary: Text,
    steps: Vec<(Text, Text)>,
    needs_approval: bool,
}

fn given(steps: &[Listed]) -> impl Iterator<Item = (Text, Text)> {
    steps.iter().map(|step| {
        (
            Text::given(&step.description),
            Text::given(&step.instructions),
        )
    })
}

impl StaticPlanner {
    fn draft(&self) -> Draft {
        let summary = Text::given_or(self.summary.clone(), "Follow the steps in order.");
        Draft {
            summary,
            steps: given(&self.steps).collect(),
            needs_approval: self.approval == Approval::Always,
        }
    }
}

impl DynamicPlanner {
    fn draft(&self, runtime: &mut Runtime, request: Text) -> Result<Draft, Interrupt> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Proposed {
            summary: Option<String>,
            needs_approval: Option<bool>,
            steps: Vec<Listed>,
        }

        let prompt = Text::given_or(self.plan_prompt.clone(), PLAN_PROMPT);
        let errand = Errand {
            standing: Standing::Helper,
            ..Errand::new("nexus.planner.dynamic", "plan", &self.model_role, prompt)
        };
        let reply = runtime.consult(&errand, History::starting_with(request))?;
        let proposed: Proposed = serde_json::from_str(unfenced(&reply)).unwrap_or_default();
        let mut steps: Vec<_> = given(&proposed.steps)
            .take(self.max_steps.as_usize())
            .collect();
        if steps.is_empty() {
            runtime
                .context
                .host
                .warn("nexus.planner.dynamic: the model's reply is not a plan, so the request is one step");
            steps.push((
                Text::ours("Handle the user's request directly."),
                Text::default(),
            ));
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

impl Runtime {
    /// An approved plan with at least one step. `setback` tells of an earlier plan's failure.
    pub(super) fn plan(&mut self, input: &str, setback: &Text) -> Result<Plan, Interrupt> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Requested<'a> {
            #[serde(rename = "TurnID")]
            turn_id: &'a str,
            input: &'a str,
        }

        let turn_id = self.context.turn_id.clone();
        self.context.emit_as(
            "plan.request",
            &Requested {
                turn_id: &turn_id,
                input,
            },
        );
        let (source, draft) = match self.planner.clone().as_deref() {
            Some(Planner::Static(planner)) => ("static", planner.draft()),
            Some(Planner::Dynamic(planner)) => (
                "dynamic",
                planner.draft(self, Text::given(input).paragraph(setback))?,
            ),
            None => return Err(Interrupt::Failed("no planner is active".to_owned())),
        };
        let steps = (1..).zip(draft.steps);
        let steps = steps.map(|(order, (description, instructions))| Step {
            id: format!("step_{order}"),
            description,
            instructions,
            order,
        });
        let id = self.context.new_id("plan");
        let mut plan = Plan {
            turn_id,
            id,
            steps: steps.collect(),
            summary: draft.summary,
            approved: false,
            source,
        };
        self.context.emit_as("plan.created", &plan);
        let verdict = if draft.needs_approval {
            self.seek_approval(&plan)
        } else {
            Ok(())
        };
        plan.approved = verdict.is_ok();
        self.context.emit_as("plan.result", &plan);
        verdict.map(|()| plan)
    }

    pub(super) fn seek_approval(&self, plan: &Plan) -> Result<(), Interrupt> {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Exchange<'a> {
            #[serde(rename = "PromptID")]
            prompt_id: &'a str,
            description: &'a Text,
            #[serde(skip_serializing_if = "Option::is_none")]
            approved: Option<bool>,
        }

        let description = plan.summary.clone().paragraph(&Text::lines(
            plan.steps.iter().map(|step| step.description.clone()),
        ));
        let exchange = Exchange {
            prompt_id: &plan.id,
            description: &description,
            approved: None,
        };
        self.context.emit_as("plan.approval.request", &exchange);
        let approved = self.context.human.approves(description.as_str());
        self.context.emit_as(
            "plan.approval.response",
            &Exchange {
                approved: Some(approved),
                ..exchange
            },
        );
        if approved {
            Ok(())
        } else {
            Err(halt("approval_mode", "the plan was not approved"))
        }
    }

    pub(super) fn journal_progress(&self, step: &str, status: &str) {
        #[derive(Serialize)]
        #[serde(rename_all = "PascalCase")]
        struct Progress<'a> {
            step: &'a str,
            status: &'a str,
        }

        self.context
            .emit_as("plan.progress", &Progress { step, status });
    }
}
