//! The `ask_user` tool.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Action, Invocation, Parameter, Tool};
use crate::context::{Context, to_json};
use crate::plugins::{Boot, Choice, Invalid, Mode, Plugin, Question};
use crate::text::Text;

settings! {
    /// Offers `ask_user`, which `nexus.io.test` answers from `hitl_responses`.
    pub struct AskUser {}
    no_effect { registry: Registry, }
}

settings! { struct Registry {} no_effect { enabled: bool, dir: String, } }

impl Plugin for AskUser {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid> {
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
        let tool = Tool::new(
            "ask_user",
            "Ask the user a question, and wait for the answer.",
            parameters,
            ask,
        );
        boot.add_tool(Tool {
            alias: Some(["prompt", "question"]),
            ..tool
        });
        Ok(())
    }
}

fn ask(
    context: &mut Context,
    &Invocation {
        id,
        arguments,
        time_limit,
    }: &Invocation,
) -> Result<Action, String> {
    #[derive(Serialize)]
    struct Reply {
        #[serde(skip_serializing_if = "String::is_empty")]
        choice_id: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        free_text: Option<String>,
    }

    let prompt = arguments.required("prompt")?;
    let mode = match arguments.text("mode") {
        None | Some("free_text") => Mode::FreeText,
        Some("choices") => Mode::Choices,
        Some("both") => Mode::Both,
        Some(other) => {
            return Err(format!(
                "unknown mode {other:?}; use free_text, choices or both"
            ));
        }
    };
    let listed = arguments
        .0
        .get("choices")
        .filter(|choices| choices.is_array());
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
    let question = Question {
        id: format!("hitl-{}-{id}", context.turn_id),
        requester_plugin: "nexus.control.hitl",
        action_kind: "ask_user",
        prompt,
        mode,
        choices: &choices,
        default_choice_id,
        patience: deadline.into_iter().chain(time_limit).min(),
    };
    let answer = question.ask(context).ok_or("nobody answered in time")?;
    let free_text =
        Some(answer.free_text).filter(|text| !text.is_empty() || answer.choice_id.is_empty());
    Ok(Action::Done(Text::given(to_json(&Reply {
        choice_id: answer.choice_id,
        free_text,
    }))))
}

fn verify(mode: Mode, choices: &[Choice], default: &str) -> Result<(), String> {
    let count = |id: &str| choices.iter().filter(|choice| choice.id == id).count();
    if mode != Mode::FreeText && choices.is_empty() {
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
