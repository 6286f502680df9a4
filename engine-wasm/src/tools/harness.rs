//! The tools that a session's harness answers.

use super::{Action, Tool, ToolKind};
use crate::context::Interrupt;
use crate::conversation::{ToolOutcome, ToolSpec};
use crate::host::{HarnessReply, HarnessTool, Question};
use crate::text::Text;

pub fn tool(declared: &HarnessTool) -> Tool {
    let name = declared.name.clone();
    let parameters = serde_json::from_str(&declared.parameters).unwrap_or_default();
    let spec = ToolSpec::foreign(name.clone(), declared.description.clone(), parameters);
    Tool::from_spec(ToolKind::Foreign, spec, async move |call| {
        let question = Question::Call((name.clone(), call.argument_json()));
        Ok(
            match call.context.ask_harness(&question, call.time_limit).await {
                Some(HarnessReply::Output(output)) => Action::output(Text::given(output)),
                Some(HarnessReply::Illustrated(parts)) => {
                    Action::Done(ToolOutcome::of_parts(parts.into_iter().map(Into::into)))
                }
                Some(HarnessReply::Failure(cause)) => {
                    Action::Done(ToolOutcome::reported_failure(&cause))
                }
                Some(HarnessReply::User(_) | HarnessReply::End) => {
                    Action::Interrupt(Interrupt::Ended)
                }
                None => Action::OverTimeLimit(Text::default()),
            },
        )
    })
}
