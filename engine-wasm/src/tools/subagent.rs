//! The tool that hands a task to a subagent.

use super::{Action, Delegation, Parameter, Tool, ToolKind, Toolbox};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

settings! {
    /// Offers a tool that hands a task to a subagent. List `nexus.agent.subagent/NAME` for more than one.
    pub struct SubagentTool {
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

impl Plugin for SubagentTool {
    type Part = Toolbox;

    fn install(self, boot: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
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
        toolbox.add(Tool::new(
            ToolKind::Subagent,
            &name,
            &about,
            parameters,
            async move |call| {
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
            },
        ));
        Ok(())
    }
}
