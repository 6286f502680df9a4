//! Plan, run each step in a conversation of its own, then write one answer from the results.

use super::planner::Step;
use super::runtime::Errand;
use super::{Agent, FAILURE_MARK, History, Interrupt, Runtime};
use crate::plugins::{Boot, Invalid, Plugin};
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
        approval: Approval = Approval::Never,
        /// Wins over the file.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        #[serde(skip)]
        prompt: Text,
    }
}

keywords! { enum Approval { Always, Never } }

impl Plugin for PlanExec {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        self.prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        boot.want_role_or(
            "execution_model_role",
            &mut self.execution_model_role,
            "balanced",
        );
        boot.parts
            .agents
            .push((boot.id.clone(), Agent::PlanExec(self)));
        Ok(())
    }
}

impl PlanExec {
    pub(super) fn answer(
        &self,
        runtime: &mut Runtime,
        history: &mut History,
        input: &str,
    ) -> Result<String, Interrupt> {
        let request = Text::cdata(input).within("user_request");
        let mut results = Vec::new();
        let mut setback = Text::default();
        'plans: for replans in 0.. {
            let plan = runtime.plan(input, &setback)?;
            if self.approval == Approval::Always {
                runtime.seek_approval(&plan)?;
            }
            for step in &plan.steps {
                let reply = self.run_step(runtime, step, &request, &results)?;
                let failed = reply.trim_start().starts_with(FAILURE_MARK);
                runtime.journal_progress(&step.id, if failed { "failed" } else { "completed" });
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
        runtime.converse(
            &Errand::new(
                ID,
                "planexec_synthesize",
                &self.execution_model_role,
                prompt,
            ),
            history,
        )
    }

    fn run_step(
        &self,
        runtime: &mut Runtime,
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
        let errand = Errand {
            offers: &|_| true,
            ..Errand::new(ID, "planexec_step", &self.execution_model_role, prompt)
        };
        runtime.converse(
            &errand,
            &mut History::starting_with(
                Text::ours("Carry out this step: ").then(&step.description),
            ),
        )
    }
}

fn prior(results: &[Text]) -> Text {
    Text::lines(results.iter().cloned()).within("prior_results")
}
