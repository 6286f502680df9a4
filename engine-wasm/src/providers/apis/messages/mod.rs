//! Anthropic's Messages API.

mod cache;
mod thinking;
mod turns;

pub use cache::Cache;
use serde_json::{Value, json};

use self::turns::{Turns, text_block};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::ToolChoice;
use crate::providers::tools::Declaration;

pub fn encode(request: &Request) -> Encoded {
    let (prompt, mut departures) = (request.prompt, Vec::new());
    let mut system = Vec::from_iter(text_block(prompt.system));
    let mut tools = request.tools(declare).unwrap_or_default();
    let mut turns = Turns::of(request, &system, &tools);
    cache::mark(request, &mut system, &mut tools, turns.ends_of_user_turns());

    let limit = request
        .reply_limit()
        .unwrap_or(request.profile.longest_reply);
    let mut body = json!({ "model": request.model, "max_tokens": limit });
    let choice = request.choice(&mut departures);
    let mut thinking = thinking::Form::of(request, &mut departures);
    if choice.as_ref().is_some_and(ToolChoice::is_forced) {
        thinking = thinking.without_budget("while it is forced to call a tool", &mut departures);
    } else if request.profile.thinks_whole_turns && turns.opened_without_thinking() {
        thinking = thinking.without_budget("in a turn that began without that", &mut departures);
    }
    if request.profile.lowered_limit.is_some() {
        thinking = thinking.within(limit, &mut departures);
    }
    thinking.write(&mut body, limit);
    if let Some(schema) = request.reply_schema() {
        body["output_config"]["format"] = json!({ "type": "json_schema", "schema": schema });
    }
    let fields = SamplingFields("temperature", "top_p", None);
    request.add_sampling(&mut body, fields, thinking.is_on(), &mut departures);
    for (key, blocks) in [("system", system), ("tools", tools)] {
        if !blocks.is_empty() {
            body[key] = blocks.into();
        }
    }
    if let Some(choice) = choice {
        body["tool_choice"] = match choice {
            ToolChoice::Auto => json!({ "type": "auto" }),
            ToolChoice::Required => json!({ "type": "any" }),
            ToolChoice::None => json!({ "type": "none" }),
            ToolChoice::Named(name) => json!({ "type": "tool", "name": name }),
        };
    }
    let prefix = turns.digest();
    body["messages"] = turns.into_messages();
    if request.streams {
        body["stream"] = true.into();
    }
    Encoded {
        body,
        departures,
        prefix,
    }
}

fn declare(tool: &Declaration) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters })
}
