//! Split the request into subtasks, give each to a worker, then write one answer from the results.

use nexus_contract::events::StepStatus;

use super::assignment::{Answer, Assignment, Conversation};
use super::planning::journal_progress;
use super::subtask::{Subtask, SubtaskState};
use super::{Agent, Agents, FAILURE_MARK, MAX_CONCURRENT, Runtime};
use crate::config::Count;
use crate::context::{Context, Interrupt};
use crate::executor::Group;
use crate::plugin::{Boot, Invalid, Plugin, SubagentSpec};
use crate::text::Text;
use crate::tools::{Tool, ToolKind};

const ID: &str = "nexus.agent.orchestrator";
const SPLIT_PROMPT: &str = r#"Split the user's request into {limit} subtasks at most. Each goes to a worker who sees nothing else, so make it self-contained, and keep dependencies few. The workers' tools are: {tools}
Reply with JSON alone:
{"subtasks": [{"id": "a", "description": "what to do", "tools": [], "depends_on": []}]}
A worker gets only the tools listed for it, or all if the list is empty."#;

settings! {
    /// Splits the request among workers. Needs `nexus.agent.subagent`.
    pub struct Orchestrator {
        /// How many workers run at once; 64 at most. On mocks they run one at a time.
        max_workers: Count = Count(5),
        max_subtasks: Count = Count(8),
        /// A worker that needs more model calls fails.
        worker_max_iterations: Count = Count(10),
        /// `reasoning` if unset.
        pub(super) orchestrator_model_role: String,
        /// `balanced` if unset.
        worker_model_role: String,
        /// `balanced` if unset.
        pub(super) synthesis_model_role: String,
        /// Starts no further subtask once one has failed.
        fail_fast: bool,
        /// Wins over the file.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        #[serde(skip)]
        pub(super) prompt: Text,
    }

}

impl Plugin for Orchestrator {
    type Part = Agents;

    fn install(mut self, boot: &mut Boot, agents: &mut Agents) -> Result<(), Invalid> {
        self.prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        boot.want_role_or(
            "orchestrator_model_role",
            &mut self.orchestrator_model_role,
            "reasoning",
        );
        boot.want_role_or("worker_model_role", &mut self.worker_model_role, "balanced");
        boot.want_role_or(
            "synthesis_model_role",
            &mut self.synthesis_model_role,
            "balanced",
        );
        agents.push((boot.id.clone(), Agent::Orchestrator(self)));
        Ok(())
    }
}

impl Orchestrator {
    pub(super) async fn answer(
        &self,
        runtime: &Runtime,
        main: &mut Conversation,
        input: &str,
    ) -> Result<Answer, Interrupt> {
        let mut subtasks = self.split(runtime, &main.context, input).await?;
        self.run_workers(runtime, &main.context, &mut subtasks)
            .await?;
        for skipped in subtasks
            .iter()
            .filter(|subtask| subtask.status() == StepStatus::Skipped)
        {
            journal_progress(&main.context, skipped.id.0.clone(), StepStatus::Skipped);
        }

        let results = Text::lines((1_usize..).zip(&subtasks).map(|(number, subtask)| {
            let attributes = [
                ("number", &*number.to_string()),
                ("description", &subtask.description),
                ("status", &subtask.status().to_string()),
            ];
            subtask.report("subtask_result", &attributes)
        }));
        let prompt = (self.prompt.clone())
            .paragraph(&Text::ours("Workers have done the subtasks below. Answer the user's request from their results, and admit what failed."))
            .paragraph(&Text::cdata(input).within("user_request"))
            .paragraph(&results.within("subtask_results"));
        runtime
            .converse(
                Assignment::new(
                    ID,
                    "orchestrator_synthesize",
                    &self.synthesis_model_role,
                    prompt,
                ),
                main,
            )
            .await
    }

    async fn split(
        &self,
        runtime: &Runtime,
        context: &Context,
        input: &str,
    ) -> Result<Vec<Subtask>, Interrupt> {
        let tools = runtime
            .visible_tools()
            .filter(|tool| tool.kind != ToolKind::Subagent);
        let names: Vec<_> = tools.map(|tool| tool.spec.name.as_str()).collect();
        let values = [
            ("{limit}", &Text::given(self.max_subtasks.0.to_string())),
            ("{tools}", &Text::ours(names.join(", "))),
        ];
        let prompt = self
            .prompt
            .clone()
            .paragraph(&Text::fill(&Text::ours(SPLIT_PROMPT), &values));
        let assignment = Assignment::new(
            ID,
            "orchestrator_decompose",
            &self.orchestrator_model_role,
            prompt,
        );
        let reply = runtime
            .consult(
                &assignment,
                Conversation::beside(context, Text::given(input)),
            )
            .await?;

        let mut subtasks = Subtask::listed_in(&reply.text, self.max_subtasks.as_usize());
        if subtasks.is_empty() {
            context.host().warn(&format!(
                "{ID}: the model's reply lists no subtasks, so the request is one"
            ));
            subtasks.push(Subtask::whole_request(input));
        }
        Ok(subtasks)
    }

    /// Starts each subtask as soon as its dependencies are completed and a worker is free.
    async fn run_workers(
        &self,
        runtime: &Runtime,
        context: &Context,
        subtasks: &mut [Subtask],
    ) -> Result<(), Interrupt> {
        let max_workers = if runtime.models.conversations_may_overlap() {
            self.max_workers.as_usize().min(MAX_CONCURRENT)
        } else {
            1
        };
        let (mut workers, mut stopping) = (Group::new(), false);
        loop {
            while !stopping
                && workers.len() < max_workers
                && let Some(index) = subtasks
                    .iter()
                    .position(|subtask| subtask.is_ready(subtasks))
            {
                subtasks[index].state = SubtaskState::Running;
                let spec = self.task_for(&subtasks[index], subtasks);
                let tools = subtasks[index].tools.clone().unwrap_or_default();
                workers
                    .spawn(async move { (index, self.work(runtime, context, spec, &tools).await) });
            }
            let Some((index, state)) = workers.next().await else {
                return Ok(());
            };
            let subtask = &mut subtasks[index];
            subtask.state = state?;
            journal_progress(context, subtask.id.0.clone(), subtask.status());
            stopping |= self.fail_fast && subtask.status() == StepStatus::Failed;
        }
    }

    fn task_for(&self, subtask: &Subtask, all: &[Subtask]) -> SubagentSpec<'static> {
        let closing = format!(
            "\nDo this task, then sum up the result. If it cannot be done, start your reply with {FAILURE_MARK}"
        );
        let prior = subtask
            .dependencies(all)
            .map(|other| other.report("dependency_result", &[("task_id", &other.id.0)]));
        let prompt = (self.prompt.clone())
            .paragraph(
                &Text::cdata(&subtask.description)
                    .then_ours(&closing)
                    .within("current_task"),
            )
            .paragraph(&Text::lines(prior).within("prior_results"));
        SubagentSpec::plain(subtask.description.clone(), prompt, &self.worker_model_role)
    }

    async fn work(
        &self,
        runtime: &Runtime,
        context: &Context,
        spec: SubagentSpec<'_>,
        tools: &[String],
    ) -> Result<SubtaskState, Interrupt> {
        let offers = |tool: &Tool| match tools {
            [] => tool.kind != ToolKind::Subagent,
            listed => listed.contains(&tool.spec.name),
        };
        let outcome = runtime
            .spawn_worker(context, spec, &offers, self.worker_max_iterations.0)
            .await?;
        let reply = outcome.output.as_str();
        Ok(match outcome.error {
            Some(error) => SubtaskState::Failed(Text::ours(error)),
            None if reply.trim_start().starts_with(FAILURE_MARK) => {
                SubtaskState::Failed(Text::cdata(reply))
            }
            None => SubtaskState::Completed(Text::cdata(reply)),
        })
    }
}
