//! The ReAct agent: the tool loop itself, optionally walked through a plan.

use super::planner::Plan;
use super::runtime::Errand;
use super::{Agent, History, Interrupt, Runtime};
use crate::config::{Count, Open};
use crate::plugins::{Boot, Invalid, Plugin};
use crate::providers::{Message, ToolChoice};
use crate::text::Text;

/// The shell runs no more commands than this at once.
const MAX_CONCURRENT: usize = 64;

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
        /// Runs the commands of one reply at the same time.
        parallel_tools: bool,
        /// 64 at most.
        max_concurrent: Count = Count(4),
        /// `auto`, `required`, `any` or `none`; or `{mode: tool, name: …}`; or `{sequence: […]}` of these, one for each call, of which the last repeats.
        #[cfg_attr(test, schemars(with = "Option<serde_json::Value>"))]
        tool_choice: Option<Choosing>,
        #[serde(skip)]
        prompt: Text,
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
    fn install(mut self, boot: &mut Boot) -> Result<(), Invalid> {
        self.prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        self.choices = self
            .tool_choice
            .take()
            .map(Choosing::flatten)
            .unwrap_or_default();
        boot.want_role("model_role", &self.model_role);
        boot.parts
            .agents
            .push((boot.id.clone(), Agent::React(self)));
        Ok(())
    }
}

impl React {
    pub(super) fn answer(
        &self,
        runtime: &mut Runtime,
        history: &mut History,
        input: &str,
    ) -> Result<String, Interrupt> {
        if !self.planning {
            return runtime.converse(&self.errand(runtime, &Text::default()), history);
        }
        let plan = runtime.plan(input, &Text::default())?;
        let mut answer = String::new();
        for index in 0..plan.steps.len() {
            if index > 0 {
                // Providers refuse, or merely continue, a conversation that ends with their own reply.
                history.push(Message::User(Text::ours(format!(
                    "Go on with step {}.",
                    index + 1
                ))));
            }
            answer = runtime.converse(&self.errand(runtime, &guidance(&plan, index)), history)?;
            runtime.journal_progress(&plan.steps[index].id, "completed");
        }
        Ok(answer)
    }

    fn errand(&self, runtime: &Runtime, guidance: &Text) -> Errand<'_> {
        // A sequence counts the calls of the whole turn, not of one step.
        let made = usize::try_from(runtime.used.calls)
            .unwrap_or(usize::MAX)
            .min(self.choices.len().saturating_sub(1));
        Errand {
            offers: &|_| true,
            choices: &self.choices[made..],
            concurrency: if self.parallel_tools {
                self.max_concurrent.as_usize().min(MAX_CONCURRENT)
            } else {
                1
            },
            ..Errand::new(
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
        let mark = ["[done] ", "[current] ", ""]
            [usize::from(index >= current) + usize::from(index > current)];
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
