//! Split the request into subtasks, give each to a worker, then write one answer from the results.

use nexus_contract::json::unfenced;
use serde::Deserialize;
use serde_json::Value;

use super::runtime::Errand;
use super::{Agent, FAILURE_MARK, History, Interrupt, Runtime};
use crate::config::Count;
use crate::plugins::{Boot, Invalid, Plugin};
use crate::text::Text;
use crate::tools::{Delegation, Tool};

const ID: &str = "nexus.agent.orchestrator";
const SPLIT_PROMPT: &str = r#"Split the user's request into {limit} subtasks at most. Each goes to a worker who sees nothing else, so make it self-contained, and keep dependencies few. The workers' tools are: {tools}
Reply with JSON alone:
{"subtasks": [{"id": "a", "description": "what to do", "tools": [], "depends_on": []}]}
A worker gets only the tools listed for it, or all if the list is empty."#;

settings! {
    /// Splits the request among workers, which run one at a time. Needs `nexus.agent.subagent`.
    pub struct Orchestrator {
        max_subtasks: Count = Count(8),
        /// A worker that needs more model calls fails.
        worker_max_iterations: Count = Count(10),
        /// `reasoning` if unset.
        pub(super) orchestrator_model_role: String,
        /// `balanced` if unset.
        worker_model_role: String,
        /// `balanced` if unset.
        synthesis_model_role: String,
        /// Skips all the rest when a subtask fails.
        fail_fast: bool,
        /// Wins over the file.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        #[serde(skip)]
        prompt: Text,
    }
    no_effect { max_workers: Count, }
}

impl Plugin for Orchestrator {
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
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
        boot.parts
            .agents
            .push((boot.id.clone(), Agent::Orchestrator(self)));
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subtask {
    id: Id,
    description: String,
    tools: Option<Vec<String>>,
    depends_on: Option<Vec<Id>>,
    /// `None` until it has run, and for good if it is skipped.
    #[serde(skip)]
    result: Option<Result<Text, Text>>,
}

/// Models number their subtasks as often as they name them.
#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
struct Id(String);

impl From<Value> for Id {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::String(name) => name,
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        })
    }
}

impl Subtask {
    fn status(&self) -> &'static str {
        match self.result {
            Some(Ok(_)) => "completed",
            Some(Err(_)) => "failed",
            None => "skipped",
        }
    }

    /// Unknown ids, and its own, are dropped.
    fn dependencies<'a>(&self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|other| {
            other.id != self.id && self.depends_on.iter().flatten().any(|id| *id == other.id)
        })
    }

    fn is_ready(&self, all: &[Self]) -> bool {
        self.result.is_none()
            && self
                .dependencies(all)
                .all(|other| matches!(other.result, Some(Ok(_))))
    }

    fn report(&self, tag: &str, attributes: &[(&str, &str)]) -> Text {
        Text::element(
            tag,
            attributes,
            self.result
                .as_ref()
                .map_or(&Text::default(), |(Ok(text) | Err(text))| text),
        )
    }
}

impl Orchestrator {
    pub(super) fn answer(
        &self,
        runtime: &mut Runtime,
        history: &mut History,
        input: &str,
    ) -> Result<String, Interrupt> {
        let mut subtasks = self.split(runtime, input)?;
        while let Some(next) = subtasks
            .iter()
            .position(|subtask| subtask.is_ready(&subtasks))
        {
            let result = self.work(runtime, &subtasks[next], &subtasks)?;
            let stop = result.is_err() && self.fail_fast;
            subtasks[next].result = Some(result);
            runtime.journal_progress(&subtasks[next].id.0, subtasks[next].status());
            if stop {
                break;
            }
        }
        for skipped in subtasks.iter().filter(|subtask| subtask.result.is_none()) {
            runtime.journal_progress(&skipped.id.0, skipped.status());
        }

        let results = Text::lines((1_usize..).zip(&subtasks).map(|(number, subtask)| {
            let attributes = [
                ("number", &*number.to_string()),
                ("description", &subtask.description),
                ("status", subtask.status()),
            ];
            subtask.report("subtask_result", &attributes)
        }));
        let prompt = (self.prompt.clone())
            .paragraph(&Text::ours("Workers have done the subtasks below. Answer the user's request from their results, and admit what failed."))
            .paragraph(&Text::cdata(input).within("user_request"))
            .paragraph(&results.within("subtask_results"));
        runtime.converse(
            &Errand::new(
                ID,
                "orchestrator_synthesize",
                &self.synthesis_model_role,
                prompt,
            ),
            history,
        )
    }

    fn split(&self, runtime: &mut Runtime, input: &str) -> Result<Vec<Subtask>, Interrupt> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Proposed {
            Bare(Vec<Subtask>),
            Wrapped { subtasks: Vec<Subtask> },
        }

        let mut tools = runtime.offered_tools();
        tools.retain(|name| {
            runtime
                .toolbox
                .find(name)
                .is_some_and(|tool| !tool.delegates)
        });
        let values = [
            ("{limit}", &Text::given(self.max_subtasks.0.to_string())),
            ("{tools}", &Text::ours(tools.join(", "))),
        ];
        let prompt = self
            .prompt
            .clone()
            .paragraph(&Text::fill(&Text::ours(SPLIT_PROMPT), &values));
        let errand = Errand::new(
            ID,
            "orchestrator_decompose",
            &self.orchestrator_model_role,
            prompt,
        );
        let reply = runtime.consult(&errand, History::starting_with(Text::given(input)))?;

        let mut subtasks = serde_json::from_str(unfenced(&reply)).map_or(
            Vec::new(),
            |(Proposed::Bare(subtasks) | Proposed::Wrapped { subtasks })| subtasks,
        );
        subtasks.retain(|subtask| !subtask.description.trim().is_empty());
        subtasks.truncate(self.max_subtasks.as_usize());
        if subtasks.is_empty() {
            runtime.context.host.warn(&format!(
                "{ID}: the model's reply lists no subtasks, so the request is one"
            ));
            subtasks.push(Subtask {
                description: input.to_owned(),
                ..Subtask::default()
            });
        }
        for (number, subtask) in (1..)
            .zip(&mut subtasks)
            .filter(|(_, subtask)| subtask.id.0.is_empty())
        {
            subtask.id.0 = format!("task_{number}");
        }
        Ok(subtasks)
    }

    fn work(
        &self,
        runtime: &mut Runtime,
        subtask: &Subtask,
        all: &[Subtask],
    ) -> Result<Result<Text, Text>, Interrupt> {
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
        let listed = subtask.tools.as_deref().unwrap_or_default();
        let offers = |tool: &Tool| {
            listed.contains(&tool.definition.name) || listed.is_empty() && !tool.delegates
        };
        let delegation = Delegation {
            task: subtask.description.clone(),
            prompt,
            role: self.worker_model_role.clone(),
        };
        let outcome = runtime.spawn_worker(delegation, &offers, self.worker_max_iterations.0)?;
        let reply = outcome.output.as_str();
        Ok(match outcome.error {
            Some(error) => Err(Text::ours(error)),
            None if reply.trim_start().starts_with(FAILURE_MARK) => Err(Text::cdata(reply)),
            None => Ok(Text::cdata(reply)),
        })
    }
}
