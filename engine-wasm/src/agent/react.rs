//! The ReAct agent: the tool loop itself, optionally walked through a plan.

use std::cmp::Ordering;

use nexus_contract::events::StepStatus;

use super::assignment::{Answer, Assignment, Conversation};
use super::planning::{Plan, journal_progress, step_id};
use super::{Agent, Agents, MAX_CONCURRENT, Runtime};
use crate::config::{Count, Open};
use crate::context::Interrupt;
use crate::conversation::{Message, ToolChoice};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

settings! {
    /// Calls the model and runs its tools, until it answers without any.
    pub struct React {
        /// Wins over the file. There is no built-in prompt.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        pub(super) model_role: String,
        /// Follows a planner's steps one at a time. The last step's reply is the answer.
        pub(super) planning: bool,
        /// Runs the calls of one reply at the same time. On mocks, a subagent still runs alone.
        parallel_tools: bool,
        /// 64 at most.
        max_concurrent: Count = Count(4),
        /// `auto`, `required`, `any` or `none`; or `{mode: tool, name: …}`; or `{sequence: […]}` of these, one for each call, of which the last repeats.
        #[cfg_attr(test, schemars(with = "Option<serde_json::Value>"))]
        tool_choice: Option<Choosing>,
        #[serde(skip)]
        pub(super) prompt: Text,
        #[serde(skip)]
        choices: Vec<ToolChoice>,
    }
}

shapes! { enum Choosing { Text(Word), Map(Open<Detailed>) } }
keywords! { enum Word { Auto, Required, Any, None, Tool } }

settings! {
    struct Detailed {
        mode: Word = Word::Auto,
        name: String,
        sequence: Vec<Choosing>,
    }
}

impl Choosing {
    fn flatten(self) -> Vec<ToolChoice> {
        let (mode, name) = match self {
            Self::Map(Open(Detailed { sequence, .. })) if !sequence.is_empty() => {
                return sequence.into_iter().flat_map(Self::flatten).collect();
            }
            Self::Map(Open(Detailed { mode, name, .. })) => (mode, name),
            Self::Text(mode) => (mode, String::new()),
        };
        vec![match mode {
            Word::Auto => ToolChoice::Auto,
            Word::Required | Word::Any => ToolChoice::Required,
            Word::None => ToolChoice::None,
            Word::Tool => ToolChoice::Named(name),
        }]
    }
}

impl Plugin for React {
    type Part = Agents;

    fn install(mut self, boot: &mut Boot, agents: &mut Agents) -> Result<(), Invalid> {
        self.prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        self.choices = self
            .tool_choice
            .take()
            .map(Choosing::flatten)
            .unwrap_or_default();
        boot.want_role("model_role", &self.model_role);
        agents.push((boot.id.clone(), Agent::React(self)));
        Ok(())
    }
}

impl React {
    pub(super) async fn answer(
        &self,
        runtime: &Runtime,
        main: &mut Conversation,
        input: &str,
    ) -> Result<Answer, Interrupt> {
        if !self.planning {
            return runtime
                .converse(self.assignment(&Text::default()), main)
                .await;
        }
        let plan = runtime.plan(&main.context, input, &Text::default()).await?;
        let mut index = 0;
        loop {
            let answer = runtime
                .converse(self.assignment(&guidance(&plan, index)), main)
                .await?;
            journal_progress(&main.context, step_id(index), StepStatus::Completed);
            index += 1;
            if index == plan.steps.len() {
                return Ok(answer);
            }
            // Providers refuse, or merely continue, a conversation that ends with their own reply.
            main.history.push(Message::User(Text::ours(format!(
                "Go on with step {}.",
                index + 1
            ))));
        }
    }

    fn assignment(&self, guidance: &Text) -> Assignment<'_> {
        Assignment {
            offers: &|_| true,
            choices: &self.choices,
            concurrency: if self.parallel_tools {
                self.max_concurrent.as_usize().min(MAX_CONCURRENT)
            } else {
                1
            },
            ..Assignment::new(
                "nexus.agent.react",
                "react_main",
                &self.model_role,
                self.prompt.clone().paragraph(guidance),
            )
        }
    }
}

fn guidance(plan: &Plan, current: usize) -> Text {
    let steps = plan.steps.iter().enumerate().map(|(index, step)| {
        let mark = match index.cmp(&current) {
            Ordering::Less => "[done] ",
            Ordering::Equal => "[current] ",
            Ordering::Greater => "",
        };
        Text::ours(format!("{}. {mark}", index + 1)).then(&step.description)
    });
    let task = Text::ours(format!("Step {}: ", current + 1))
        .then(plan.steps[current].task())
        .then_ours("\nDo this step only. When it is done, reply without calling a tool.");
    plan.summary
        .clone()
        .paragraph(&Text::lines(steps))
        .within("execution_plan")
        .paragraph(&task.within("current_task"))
}
