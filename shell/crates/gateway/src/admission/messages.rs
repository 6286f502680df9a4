//! A request of Anthropic's Messages.

use serde_json::Value;

use super::rules::{Checked, content, fields, kind, list, usual_tier};
use crate::denial::Denial;
use crate::prompt::{Item, MEDIA, Prompt, text};

const FIELDS: &[&str] = &[
    "cache_control",
    "context_management",
    "diagnostics",
    "max_tokens",
    "messages",
    "metadata",
    "model",
    "output_config",
    "output_format",
    "service_tier",
    "stop_sequences",
    "stream",
    "system",
    "temperature",
    "thinking",
    "tool_choice",
    "tools",
    "top_k",
    "top_p",
];
/// The tools that the client runs, and the search among those. A date may follow each.
const TOOLS: [&str; 7] = [
    "bash",
    "computer",
    "custom",
    "memory",
    "text_editor",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
];

pub fn admit<'a>(body: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    fields(body, FIELDS)?;
    usual_tier(body)?;
    // The provider would compact with a model call that the reply's usage leaves out.
    for edit in list(&body["context_management"]["edits"])? {
        if !kind(edit, "").starts_with("clear_") {
            return Err(Denial::of("context edit", kind(edit, "")));
        }
    }
    list(&body["tools"])?
        .iter()
        .try_for_each(|it| tool(it, prompt))?;
    prompt.say("system", content(&body["system"], inner_block)?);
    for message in list(&body["messages"])? {
        fields(message, &["content", "output_config", "role"])?;
        let mut calls = Vec::new();
        let said = content(&message["content"], |block| {
            match kind(block, "") {
                "tool_use" => calls.push(block),
                "tool_result" => {
                    let (id, is_error) = (text(&block["tool_use_id"]), block["is_error"] == true);
                    let text = content(&block["content"], inner_block)?;
                    prompt.items.push(Item::Result {
                        id,
                        name: "",
                        text,
                        is_error,
                    });
                }
                // It names one of the request's tools, or else brings its definition.
                "tool_addition" if block["tool"]["type"] != "tool_reference" => {
                    tool(
                        block["tool"].get("definition").unwrap_or(&block["tool"]),
                        prompt,
                    )?;
                }
                "redacted_thinking"
                | "thinking"
                | "tool_addition"
                | "tool_removal"
                | "tool_search_tool_result" => {}
                "server_tool_use" if text(&block["name"]).starts_with("tool_search_tool") => {}
                _ => return inner_block(block),
            }
            Ok(None)
        })?;
        prompt.say(text(&message["role"]), said);
        calls
            .iter()
            .for_each(|call| prompt.call(text(&call["id"]), text(&call["name"])));
    }
    Ok(())
}

fn tool<'a>(tool: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    let kind = kind(tool, "custom");
    let undated = kind
        .trim_end_matches(|it: char| it.is_ascii_digit())
        .trim_end_matches('_');
    if !TOOLS.contains(&undated) {
        return Err(Denial::of("tool type", kind));
    }
    prompt.offer(tool, "input_schema");
    Ok(())
}

/// A block that may also stand in another.
fn inner_block(block: &Value) -> Checked<Option<&str>> {
    let source = &block["source"];
    match (kind(block, ""), kind(source, "")) {
        ("text", _) => Ok(Some(text(&block["text"]))),
        ("tool_reference", _) => Ok(Some(text(&block["tool_name"]))),
        ("search_result", _) => content(&block["content"], inner_block).map(|_| Some(MEDIA)),
        ("image" | "document", "base64" | "text" | "content") => {
            fields(source, &["content", "data", "media_type", "type"])?;
            content(&source["content"], inner_block).map(|_| Some(MEDIA))
        }
        ("image" | "document", other) => Err(Denial::of("media source", other)),
        (other, _) => Err(Denial::of("content type", other)),
    }
}
