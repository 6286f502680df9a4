//! Subagents: a fresh conversation that runs to its end inside one tool call or one subtask.

use nexus_contract::events::{AskedCall, Halted, Usage};
use serde::Serialize;

use super::runtime::{Errand, Standing};
use super::{History, Interrupt, Runtime};
use crate::plugins::{Boot, Invalid, Plugin};
use crate::providers::{Outcome, Said};
use crate::text::Text;
use crate::tools::{Action, Delegation, Parameter, Tool};

const MAX_DEPTH: u32 = 3;

settings! {
    /// Offers a tool that hands a task to a subagent. List `nexus.agent.subagent/NAME` for more than one.
    pub struct Subagent {
        model_role: String,
        /// Wins over the file.
        system_prompt: String,
        /// Needs `--allow-read`.
        system_prompt_file: String,
        /// `spawn_subagent` if unset, or `spawn_NAME` for an instance.
        tool_name: String,
        tool_description: String,
    }
}

impl Plugin for Subagent {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
        let prompt = boot.system_prompt(&self.system_prompt, &self.system_prompt_file)?;
        boot.want_role("model_role", &self.model_role);
        let name = match (self.tool_name.as_str(), boot.id.split_once('/')) {
            ("", Some((_, instance))) => format!("spawn_{instance}"),
            ("", None) => "spawn_subagent".to_owned(),
            (name, _) => name.to_owned(),
        };
        let about = Text::given_or(
            self.tool_description,
            "Hand a self-contained task to a subagent, and get its final answer.",
        );
        let parameters = [
            Parameter::required(
                "task",
                "string",
                "The task, with all that the subagent needs to know.",
            ),
            Parameter::optional(
                "system_prompt",
                "string",
                "Replaces the subagent's instructions.",
            ),
            Parameter::optional(
                "model_role",
                "string",
                "Replaces the subagent's model role.",
            ),
        ];
        let tool = Tool::new(&name, about.as_str(), parameters, move |_, call| {
            Ok(Action::Delegate(Delegation {
                task: call.arguments.required("task")?.to_owned(),
                prompt: call
                    .arguments
                    .text("system_prompt")
                    .map_or_else(|| prompt.clone(), Text::given),
                role: call
                    .arguments
                    .text("model_role")
                    .unwrap_or(&self.model_role)
                    .to_owned(),
            }))
        });
        boot.add_tool(Tool {
            delegates: true,
            ..tool
        });
        Ok(())
    }
}

#[derive(Serialize)]
struct About<'a, Details> {
    #[serde(rename = "SpawnID")]
    spawn_id: &'a str,
    #[serde(rename = "ParentTurnID")]
    parent_turn: &'a str,
    #[serde(flatten)]
    details: Details,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Started<'a> {
    task: &'a str,
    model_role: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Iterated<'a> {
    iteration: u64,
    content: &'a str,
    tool_calls: &'a [AskedCall],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Completed<'a> {
    result: &'a str,
    error: &'a str,
    iterations: u64,
    tokens_used: &'a Usage,
    #[serde(rename = "CostUSD")]
    cost_usd: f64,
}

impl Runtime {
    pub(super) fn spawn_subagent(
        &mut self,
        own_tool: &str,
        delegation: Delegation,
    ) -> Result<Outcome, Interrupt> {
        if self.context.depth >= MAX_DEPTH {
            return Ok(Outcome::failed(format!(
                "subagents reach a depth of {MAX_DEPTH} at most; do this task yourself"
            )));
        }
        if let Err(cause) = self.models.verify_role(&delegation.role) {
            return Ok(Outcome::failed(format!(
                "that model_role cannot be used: {cause}"
            )));
        }
        let spawn_id = self.context.new_id("spawn");
        self.delegate(
            &spawn_id,
            delegation,
            &|tool| tool.definition.name != own_tool,
            None,
        )
    }

    pub(super) fn spawn_worker(
        &mut self,
        delegation: Delegation,
        offers: &dyn Fn(&Tool) -> bool,
        max_calls: u64,
    ) -> Result<Outcome, Interrupt> {
        let spawn_id = self.context.new_id("orch");
        let details = Started {
            task: &delegation.task,
            model_role: &delegation.role,
        };
        self.context.emit_as(
            "subagent.spawn",
            &About {
                spawn_id: &spawn_id,
                parent_turn: &self.context.turn_id,
                details,
            },
        );
        self.delegate(&spawn_id, delegation, offers, Some(max_calls))
    }

    /// A halt ends only the subagent. A provider's failure ends the run, so it is never graded.
    fn delegate(
        &mut self,
        spawn_id: &str,
        Delegation { task, prompt, role }: Delegation,
        offers: &dyn Fn(&Tool) -> bool,
        max_calls: Option<u64>,
    ) -> Result<Outcome, Interrupt> {
        let parent_turn =
            &std::mem::replace(&mut self.context.turn_id, format!("subagent_{spawn_id}"));
        let parent_used = std::mem::take(&mut self.used);
        self.context.depth += 1;
        self.context.emit_as(
            "subagent.started",
            &About {
                spawn_id,
                parent_turn,
                details: Started {
                    task: &task,
                    model_role: &role,
                },
            },
        );

        let standing = Standing::Subagent {
            spawn_id,
            parent_turn,
            max_calls,
        };
        let errand = Errand {
            standing,
            offers,
            ..Errand::new("nexus.agent.subagent", "subagent", &role, prompt)
        };
        let screened = self
            .gates
            .screen_input(&self.context, &task)
            .map_err(Interrupt::from);
        let outcome = match screened
            .and_then(|()| self.converse(&errand, &mut History::starting_with(Text::given(task))))
        {
            Ok(answer) => Outcome {
                output: Text::given(answer),
                error: None,
            },
            Err(Interrupt::Halted(Halted { by, reason })) => {
                Outcome::failed(format!("{by} stopped the subagent: {reason}"))
            }
            Err(failure) => return Err(failure),
        };

        let used = std::mem::replace(&mut self.used, parent_used);
        let details = Completed {
            result: outcome.output.as_str(),
            error: outcome.error.as_deref().unwrap_or_default(),
            iterations: used.calls,
            tokens_used: &used.usage,
            cost_usd: used.cost_usd,
        };
        self.context.emit_as(
            "subagent.complete",
            &About {
                spawn_id,
                parent_turn,
                details,
            },
        );
        self.context.depth -= 1;
        self.context.turn_id.clone_from(parent_turn);
        Ok(outcome)
    }

    pub(super) fn journal_iteration(&self, spawn_id: &str, parent_turn: &str, said: &Said) {
        let details = Iterated {
            iteration: self.used.calls - 1,
            content: &said.text,
            tool_calls: &said.calls,
        };
        self.context.emit_as(
            "subagent.iteration",
            &About {
                spawn_id,
                parent_turn,
                details,
            },
        );
    }
}
