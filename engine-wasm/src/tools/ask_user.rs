//! The `ask_user` tool.

use std::time::Duration;

use nexus_contract::events::{AnswerMode, Choice, HitlRequest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

settings! {
    /// Offers `ask_user`, which `nexus.io.test` answers from `hitl_responses`.
    pub struct AskUser {}
    no_effect { registry: Registry, }
}

settings! { struct Registry {} no_effect { enabled: bool, dir: String, } }

impl Plugin for AskUser {
    type Part = Toolbox;

    fn install(self, _: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        let text = json!({ "type": "string" });
        let choice = json!({ "type": "object", "properties": { "id": text, "label": text }, "required": ["id", "label"] });
        let parameters = [
            Parameter::required("prompt", "string", "The question."),
            Parameter::optional("mode", "string", "How the user answers.")
                .with("enum", json!(["free_text", "choices", "both"])),
            Parameter::optional(
                "choices",
                "array",
                "The options, unless the mode is free_text.",
            )
            .with("items", choice),
            Parameter::optional(
                "default_choice_id",
                "string",
                "The choice to assume if nobody answers.",
            ),
            Parameter::optional(
                "deadline_seconds",
                "number",
                "How long to wait for an answer.",
            ),
        ];
        let about = Text::ours("Ask the user a question, and wait for the answer.");
        toolbox.add(Tool::new(
            ToolKind::Internal,
            "ask_user",
            &about,
            parameters,
            ask,
        ));
        Ok(())
    }
}

async fn ask(
    &Invocation {
        context,
        id,
        arguments,
        time_limit,
        ..
    }: &Invocation<'_>,
) -> Result<Action, String> {
    #[derive(Serialize)]
    struct Picked {
        #[serde(skip_serializing_if = "String::is_empty")]
        choice_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        free_text: Option<String>,
    }

    let prompt = arguments.required("prompt")?;
    let mode = match arguments.text("mode") {
        None | Some("free_text") => AnswerMode::FreeText,
        Some("choices") => AnswerMode::Choices,
        Some("both") => AnswerMode::Both,
        Some(other) => {
            return Err(format!(
                "unknown mode {other:?}; use free_text, choices or both"
            ));
        }
    };
    let listed = arguments.0.get("choices");
    let choices = listed
        .map_or(Ok(Vec::new()), Vec::<Choice>::deserialize)
        .ok();
    let choices = choices
        .filter(|choices| {
            choices
                .iter()
                .all(|choice| !choice.id.is_empty() && !choice.label.is_empty())
        })
        .ok_or("each choice needs an id and a label")?;
    let default_choice_id = arguments.text("default_choice_id").unwrap_or_default();
    verify(mode, &choices, default_choice_id)?;

    let deadline = arguments
        .number("deadline_seconds")
        .filter(|seconds| *seconds > 0.0);
    let deadline = deadline.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let question = HitlRequest {
        id: format!("hitl-{}-{id}", context.turn_id),
        requester_plugin: "nexus.control.hitl".to_owned(),
        action_kind: "ask_user".to_owned(),
        prompt: prompt.to_owned(),
        mode,
        choices,
        default_choice_id: default_choice_id.to_owned(),
        ..HitlRequest::default()
    };
    let timeout = deadline.into_iter().chain(time_limit).min();
    let answer = context
        .ask_human(question, timeout)
        .await
        .ok_or("nobody answered in time")?;
    let is_choice_alone = answer.free_text.is_empty() && !answer.choice_id.is_empty();
    let picked = Picked {
        choice_id: answer.choice_id,
        free_text: if is_choice_alone {
            None
        } else {
            Some(answer.free_text)
        },
    };
    Ok(Action::output(Text::given(nexus_contract::json::to_text(
        &picked,
    ))))
}

fn verify(mode: AnswerMode, choices: &[Choice], default: &str) -> Result<(), String> {
    let count = |id: &str| choices.iter().filter(|choice| choice.id == id).count();
    if mode != AnswerMode::FreeText && choices.is_empty() {
        return Err("this mode needs `choices`".to_owned());
    }
    if let Some(repeated) = choices.iter().find(|choice| count(&choice.id) > 1) {
        return Err(format!("the choice id {:?} is repeated", repeated.id));
    }
    if !default.is_empty() && count(default) == 0 {
        return Err(format!(
            "default_choice_id {default:?} is not one of the choices"
        ));
    }
    Ok(())
}
