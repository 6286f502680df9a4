//! A request of OpenAI's Responses.

use std::borrow::Cow;

use serde_json::Value;

use super::rules::{Checked, content, fields, inline, inline_file, kind, list, usual_tier};
use crate::denial::Denial;
use crate::prompt::{Prompt, text};

const FIELDS: &[&str] = &[
    "client_metadata",
    "context_management",
    "include",
    "input",
    "instructions",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "model",
    "parallel_tool_calls",
    "previous_response_id",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning",
    "safety_identifier",
    "service_tier",
    "store",
    "stream",
    "stream_options",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
];
const PART_FIELDS: &[&str] = &[
    "annotations",
    "detail",
    "encrypted_content",
    "file_data",
    "filename",
    "image_url",
    "logprobs",
    "parsed",
    "prompt_cache_breakpoint",
    "refusal",
    "text",
    "type",
];
/// The tools that the client runs, by the start of their calls' types.
const CALLS: [&str; 6] = [
    "apply_patch",
    "computer",
    "custom_tool",
    "function",
    "local_shell",
    "shell",
];

pub fn admit<'a>(body: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    fields(body, FIELDS)?;
    usual_tier(body)?;
    tools(&body["tools"], prompt)?;
    let choice = &body["tool_choice"];
    if choice.is_object() && choice["type"] != "allowed_tools" {
        tool(choice, &mut Prompt::default())?;
    }
    tools(&choice["tools"], &mut Prompt::default())?;
    if let Some(id) = body.get("previous_response_id").filter(|it| !it.is_null()) {
        prompt.references.push(text(id));
    }
    prompt.say(
        "system",
        content(&body["instructions"], |_| {
            Err(Denial::of("list in", "instructions"))
        })?,
    );
    match &body["input"] {
        Value::String(said) => prompt.say("user", said.into()),
        items => list(items)?.iter().try_for_each(|it| item(it, prompt))?,
    }
    Ok(())
}

fn tools<'a>(all: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    list(all)?.iter().try_for_each(|it| tool(it, prompt))
}

fn tool<'a>(tool: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    match kind(tool, "") {
        "namespace" => return tools(&tool["tools"], prompt),
        "apply_patch"
        | "computer"
        | "computer_use_preview"
        | "custom"
        | "function"
        | "local_shell"
        | "tool_search" => {}
        // In any other environment, the provider runs it.
        "shell" if tool["environment"].is_null() || tool["environment"]["type"] == "local" => {}
        other => return Err(Denial::of("tool type", other)),
    }
    prompt.offer(tool, "parameters");
    Ok(())
}

fn item<'a>(item: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    let usual = if item["role"].is_null() {
        "item_reference"
    } else {
        "message"
    };
    let (kind, id) = (kind(item, usual), text(&item["call_id"]));
    let is = |ending| {
        kind.strip_suffix(ending)
            .is_some_and(|tool| CALLS.contains(&tool))
    };
    match kind {
        "message" | "agent_message" => {
            prompt.say(text(&item["role"]), content(&item["content"], part)?)
        }
        "additional_tools" => tools(&item["tools"], prompt)?,
        "tool_search_call" => prompt.call(id, "tool_search"),
        "tool_search_output" => {
            tools(&item["tools"], prompt)?;
            prompt.result(id, Cow::default());
        }
        "item_reference" => prompt.references.push(text(&item["id"])),
        "compaction" | "compaction_trigger" | "configuration_update" | "reasoning" => {
            fields(
                item,
                &[
                    "agent",
                    "content",
                    "created_by",
                    "encrypted_content",
                    "id",
                    "reasoning",
                    "status",
                    "summary",
                    "type",
                ],
            )?;
            content(&item["content"], part)?;
        }
        "shell_call_output" => prompt.result(id, item["output"].to_string().into()),
        "computer_call_output" => {
            prompt.result(id, part(&item["output"])?.unwrap_or_default().into())
        }
        _ if is("_call_output") => prompt.result(id, content(&item["output"], part)?),
        _ if is("_call") => prompt.call(id, text(&item["name"])),
        other => return Err(Denial::of("input type", other)),
    }
    Ok(())
}

fn part(part: &Value) -> Checked<Option<&str>> {
    fields(part, PART_FIELDS)?;
    let kind = kind(part, "");
    // Some servers go by a part's fields, whatever its type.
    let (url, file) = (&part["image_url"], &part["file_data"]);
    if !url.is_null() {
        inline(url, "image_url")?;
    }
    match kind {
        "input_image" | "computer_screenshot" if file.is_null() => inline(url, "image_url"),
        _ if !file.is_null() => inline_file(file),
        "input_text" | "output_text" | "reasoning_text" | "text" => Ok(Some(text(&part["text"]))),
        "refusal" => Ok(Some(text(&part["refusal"]))),
        "encrypted_content" => Ok(None),
        other => Err(Denial::of("content type", other)),
    }
}
