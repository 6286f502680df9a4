//! What a run did, without the times, ids and counts that differ from one run to the next.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use nexus_base::stderr;
use nexus_contract::events::Event;
use nexus_contract::json;
use nexus_grading::Checks;
use nexus_record::journal::{Line, RunEnd};
use nexus_record::{compared_parts, is_binding};
use serde_json::{Value, json};

/// Each thing that was said or done, under a title.
#[derive(Default, PartialEq)]
pub struct Behaviour(Vec<(String, String)>);

#[derive(Default)]
struct Conversation {
    behaviour: Behaviour,
    /// What its model was last asked with. Only a change is shown.
    settings: BTreeMap<String, String>,
}

impl Behaviour {
    pub fn of(lines: &[Line], checks: &Checks) -> Self {
        // Those of subagents interleave by chance.
        let mut conversations = BTreeMap::<_, Conversation>::new();
        for line in lines {
            if let Some(event) = line.event().filter(is_binding) {
                conversations
                    .entry(line.conversation)
                    .or_default()
                    .add(&event);
            }
        }
        let mut whole = Self::default();
        for (number, conversation) in conversations {
            if number > 0 {
                whole.add("conversation", number);
            }
            whole.0.extend(conversation.behaviour.0);
        }
        if let Some(failure) = RunEnd::of(lines).and_then(|end| end.error) {
            whole.add("ended by", json::to_text(&failure.cause).trim_matches('"'));
        }
        whole.add("changes to the workspace", &checks.diff);
        for command in &checks.commands {
            whole.add("check", &command.run);
            whole.add(
                "which",
                if command.succeeded() {
                    "succeeds"
                } else {
                    "fails"
                },
            );
        }
        whole
    }

    /// With what the judge made of it. Its reasons vary from run to run, and are left out.
    pub fn with_verdicts(mut self, checks: &Checks) -> Self {
        for judged in &checks.verdicts {
            let title = if judged.verdict.pass {
                "meets the rubric"
            } else {
                "fails the rubric"
            };
            self.add(title, &judged.rubric);
        }
        self
    }

    fn add(&mut self, title: &str, text: impl ToString) {
        let text = text.to_string();
        if !text.is_empty() {
            self.0.push((title.to_owned(), text));
        }
    }

    fn ends_with(&self, text: &str) -> bool {
        self.0.last().is_some_and(|(_, last)| last == text)
    }
}

impl Conversation {
    fn add(&mut self, event: &Event) {
        let (parts, said) = (compared_parts(event), &mut self.behaviour);
        match event {
            Event::Input(input) => said.add("input", &input.content),
            Event::Output(output) if !said.ends_with(&output.content) => {
                said.add("answer", &output.content)
            }
            Event::LlmRequest(_) => {
                let message = text_of(&parts["user message"]);
                if !said.ends_with(&message) {
                    said.add("user message", message);
                }
                for (name, value) in parts.as_object().into_iter().flatten() {
                    let text = text_of(value);
                    let is_setting =
                        !["user message", "messages in history"].contains(&name.as_str());
                    // A `max_tokens` of 0 is the provider's own.
                    let is_set = !text.is_empty() && (name != "max_tokens" || text != "0");
                    if is_setting && is_set && self.settings.get(name) != Some(&text) {
                        said.add(name, &text);
                        self.settings.insert(name.clone(), text);
                    }
                }
            }
            Event::LlmResponse(response) => {
                said.add("reply", &response.content);
                for call in &response.tool_calls {
                    said.0
                        .push((format!("call {}", call.name), readable(&call.arguments)));
                }
            }
            Event::ToolRefused(refused) => said.add("refused", &refused.name),
            Event::ToolResult(result) => {
                let word = if result.error.is_empty() {
                    "result"
                } else {
                    "error"
                };
                let text = text_of(&json!([parts["output"], result.error]));
                said.0.push((format!("{word} of {}", result.name), text));
            }
            _ => {}
        }
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let texts = items.iter().map(text_of).filter(|text| !text.is_empty());
            Vec::from_iter(texts).join("\n")
        }
        other => other.to_string(),
    }
}

/// A call's arguments or result, with the line breaks of a command or a file as they really are.
/// Text follows a `:` and any other value a `=`, so `"1"` is not `1`.
pub fn readable(json: &str) -> String {
    let Ok(named) = serde_json::from_str::<serde_json::Map<_, _>>(json) else {
        return json.to_owned();
    };
    let line = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) => format!("{name}: {text}"),
        None => format!("{name} = {value}"),
    };
    named.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Text is set off by a bar, so that none of it can pose as a title or steer a terminal.
impl Display for Behaviour {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let inert = |text: &str| stderr::inert(&text.replace('\t', "    "));
        for (title, text) in &self.0 {
            writeln!(out, "{}:", inert(title))?;
            text.split('\n')
                .try_for_each(|line| writeln!(out, "  | {}", inert(line)))?;
        }
        Ok(())
    }
}
