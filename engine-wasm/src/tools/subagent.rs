//! The tool that hands a task to a subagent.

use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox};
use crate::plugin::{Boot, Invalid, Plugin, SubagentSpec};
use crate::text::Text;

const MAX_DEPTH: u32 = 3;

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
            &name.clone(),
            &about,
            parameters,
            async move |call| {
                let task = call.arguments.required("task")?.to_owned();
                let prompt = (call.arguments.text("system_prompt"))
                    .map_or_else(|| prompt.clone(), Text::given);
                let role = call
                    .arguments
                    .text("model_role")
                    .unwrap_or(&self.model_role);
                spawn(
                    call,
                    SubagentSpec {
                        withheld: Some(&name),
                        ..SubagentSpec::plain(task, prompt, role)
                    },
                )
                .await
            },
        ));
        Ok(())
    }
}

async fn spawn(
    &Invocation {
        context,
        model_access,
        time_limit,
        ..
    }: &Invocation<'_>,
    spec: SubagentSpec<'_>,
) -> Result<Action, String> {
    if context.place.depth >= MAX_DEPTH {
        return Err(format!(
            "subagents reach a depth of {MAX_DEPTH} at most; do this task yourself"
        ));
    }
    model_access
        .verify_role(&spec.route.role)
        .map_err(|cause| format!("that model_role cannot be used: {cause}"))?;
    let until = time_limit.map(|limit| context.moment_after(limit));
    Ok(
        match model_access.run_subagent(&context.until(until), spec).await {
            Err(interrupt) => Action::Interrupt(interrupt),
            // If an outer subagent's time ran out first, that one's call names the limit.
            Ok(_) if context.has_passed(until) => Action::OverTimeLimit(Text::default()),
            Ok(report) => Action::Done(report.outcome()),
        },
    )
}
