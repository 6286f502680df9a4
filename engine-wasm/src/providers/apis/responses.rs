//! OpenAI's Responses API, with nothing stored on the server.

use std::collections::BTreeSet;

use nexus_contract::events::{Image, Media};
use serde_json::{Value, json};

use super::history::{BRIDGE, Call, Entry, Said, Step};
use super::request::{Encoded, Request, SamplingFields};
use crate::conversation::ToolChoice;
use crate::providers::completion::is_blank;
use crate::providers::tools::Declaration;

pub fn encode(request: &Request) -> Encoded {
    let (prompt, mut departures) = (request.prompt, Vec::new());
    let mut body = json!({ "model": request.model, "store": false });
    if let Some(limit) = request.reply_limit() {
        body["max_output_tokens"] = limit.into();
    }
    if !is_blank(prompt.system) {
        body["instructions"] = prompt.system.into();
    }
    body["input"] = input(request).into();
    if let Some(tools) = request.tools(declare) {
        body["tools"] = tools.into();
    }
    request.add_cache_key(&mut body);
    if let Some(choice) = request.choice(&mut departures) {
        body["tool_choice"] = match choice {
            ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
            word => word.describe().into(),
        };
    }
    if let Some(effort) = request.openai_effort() {
        body["reasoning"] = json!({ "effort": effort });
    }
    if let Some(schema) = request.reply_schema() {
        body["text"]["format"] =
            json!({ "type": "json_schema", "name": "reply", "strict": true, "schema": schema });
    }
    let reasons = request.openai_reasons();
    // A model that does not reason refuses this.
    if (reasons || request.profile.reasons) && request.takes("include") {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    let fields = SamplingFields("temperature", "top_p", None);
    request.add_sampling(&mut body, fields, reasons, &mut departures);
    if request.streams {
        body["stream"] = true.into();
    }
    Encoded {
        body,
        departures,
        prefix: None,
    }
}

/// Strict is the default here, and it would make every optional parameter required.
fn declare(tool: &Declaration) -> Value {
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": false,
    })
}

fn input(request: &Request) -> Vec<Value> {
    let mut input = Vec::<Value>::new();
    for entry in request.history() {
        match entry {
            Entry::User(said) => {
                if input
                    .last()
                    .is_some_and(|last| last["type"] == "function_call_output")
                {
                    input.push(json!({ "role": "assistant", "content": BRIDGE }));
                }
                let content = Said::content(&said, user_part);
                input.push(Value::from_iter([
                    ("role", "user".into()),
                    ("content", content),
                ]));
            }
            Entry::Model(step) => {
                input.extend(output_items(&step));
                input.extend(step.calls.iter().map(call_output));
            }
        }
    }
    let mut ids = BTreeSet::new();
    for item in input.iter_mut().filter_map(Value::as_object_mut) {
        if item.get("id").is_some_and(|id| !ids.insert(id.to_string())) {
            item.shift_remove("id");
        }
    }
    input
}

fn call_output(call: &Call) -> Value {
    let mut item = json!({ "type": "function_call_output", "call_id": call.id });
    item["output"] = if call.media.is_empty() {
        call.result_text().into()
    } else {
        let media = call.media.iter().map(|media| match media {
            Media::Image(image) => image_part(image),
            Media::Pdf(pdf) => {
                json!({ "type": "input_file", "filename": pdf.name, "file_data": pdf.url })
            }
        });
        [user_part(&Said::Text(&call.result_text()))]
            .into_iter()
            .chain(media)
            .collect()
    };
    item
}

fn user_part(part: &Said) -> Value {
    match part {
        Said::Text(text) => json!({ "type": "input_text", "text": text }),
        Said::Image(image) => image_part(image),
    }
}

fn image_part(image: &Image) -> Value {
    let detail = image.detail.as_deref().unwrap_or("auto");
    json!({ "type": "input_image", "image_url": image.url, "detail": detail })
}

fn output_items(step: &Step) -> Vec<Value> {
    let mut output = step.own.map(|own| own.parts.clone()).unwrap_or_else(|| {
        let text = Some(step.text).filter(|text| !is_blank(text));
        let message = text.map(|text| json!({ "role": "assistant", "content": text }));
        let calls = step
            .calls
            .iter()
            .map(|_| json!({ "type": "function_call" }));
        message.into_iter().chain(calls).collect()
    });
    // Reasoning is refused unless what it led to follows it.
    while output.pop_if(|last| last["type"] == "reasoning").is_some() {}
    let calls = output.iter_mut().filter(|it| it["type"] == "function_call");
    for (item, call) in calls.zip(&step.calls) {
        item["call_id"] = call.id.as_ref().into();
        item["name"] = call.name.as_str().into();
        item["arguments"] = call.argument_text().into();
    }
    output
}
