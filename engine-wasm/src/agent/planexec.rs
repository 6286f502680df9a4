//! Plan, run each step in a conversation of its own, then write one answer from the results.

use nexus_contract::events::StepStatus;

use super::assignment::{Answer, Assignment, Conversation};
use super::planner::Step;
use super::planning::{journal_progress, step_id};
use super::{Agent, Agents, FAILURE_MARK, Runtime};
use crate::context::{Context, Interrupt};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const ID: &str = "nexus.agent.planexec";
const MAX_REPLANS: usize = 2;

settings! {
    /// Runs a planner's steps, each with a fresh history, and then writes the answer from their results.
    pub struct PlanExec {
        /// `balanced` if unset.
        pub(super) execution_model_role: String,
        /// Plans again, twice at most, when a step's reply starts with `FAILED:`.
        replan_on_failure: bool = true,
        /// In addition to the planner's own.
        approval: ExtraApproval = ExtraApproval::Never,
        /// Wins over the file.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        #[serde(skip)]
        pub(super) prompt: Text,
    }
}

keywords! { enum ExtraApproval { Always, Never } }

impl Plugin for PlanExec {
    type Part = Agents;

    fn install(mut self, boot: &mut Boot, agents: &mut Agents) -> Result<(), Invalid> {
        self.prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        boot.want_role_or(
            "execution_model_role",
            &mut self.execution_model_role,
            "balanced",
        );
        agents.push((boot.id.clone(), Agent::PlanExec(self)));
        Ok(())
    }
}

impl PlanExec {
    pub(super) async fn answer(
        &self,
        runtime: &Runtime,
        main: &mut Conversation,
        input: &str,
    ) -> Result<Answer, Interrupt> {
        let context = &main.context;
        let request = Text::cdata(input).within("user_request");
        let mut results = Vec::new();
        let mut setback = Text::default();
        'plans: for replans in 0.. {
            let plan = runtime.plan(context, input, &setback).await?;
            if self.approval == ExtraApproval::Always {
                plan.seek_approval(context)?;
            }
            for (index, step) in plan.steps.iter().enumerate() {
                let reply = self
                    .run_step(runtime, context, step, &request, &results)
                    .await?;
                let failed = reply.trim_start().starts_with(FAILURE_MARK);
                journal_progress(
                    context,
                    step_id(index),
                    if failed {
                        StepStatus::Failed
                    } else {
                        StepStatus::Completed
                    },
                );
                let number = (results.len() + 1).to_string();
                let attributes = [
                    ("number", number.as_str()),
                    ("description", step.description.as_str()),
                ];
                results.push(Text::element(
                    "step_result",
                    &attributes,
                    &Text::cdata(&reply),
                ));
                if failed && self.replan_on_failure && replans < MAX_REPLANS {
                    setback = Text::ours(
                        "A step of the last plan failed. Plan what remains, in another way.",
                    )
                    .paragraph(&prior(&results));
                    continue 'plans;
                }
            }
            break;
        }
        let task = Text::ours(
            "The plan has been carried out. Answer the user's request from its results, and admit what failed.",
        );
        let prompt = self
            .prompt
            .clone()
            .paragraph(&task)
            .paragraph(&request)
            .paragraph(&prior(&results));
        runtime
            .converse(
                Assignment::new(
                    ID,
                    "planexec_synthesize",
                    &self.execution_model_role,
                    prompt,
                ),
                main,
            )
            .await
    }

    async fn run_step(
        &self,
        runtime: &Runtime,
        context: &Context,
        step: &Step,
        request: &Text,
        results: &[Text],
    ) -> Result<String, Interrupt> {
        let closing = format!(
            "\nDo this step only, then sum up the result briefly. If it cannot be done, start your reply with {FAILURE_MARK}"
        );
        let task = step
            .task()
            .clone()
            .then_ours(&closing)
            .within("current_task");
        let prompt = self
            .prompt
            .clone()
            .paragraph(&task)
            .paragraph(request)
            .paragraph(&prior(results));
        let assignment = Assignment {
            offers: &|_| true,
            ..Assignment::new(ID, "planexec_step", &self.execution_model_role, prompt)
        };
        let mut conversation = Conversation::beside(
            context,
            Text::ours("Carry out this step: ").then(&step.description),
        );
        Ok(runtime.converse(assignment, &mut conversation).await?.text)
    }
}

fn prior(results: &[Text]) -> Text {
    Text::lines(results.iter().cloned()).within("prior_results")
}
