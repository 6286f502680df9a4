//! A request of Chat Completions.

use serde_json::Value;

use super::rules::{
    Checked, content, fields, inline, inline_file, kind, list, one_reply, usual_tier,
};
use crate::denial::Denial;
use crate::prompt::{Prompt, text};

/// OpenAI's, and then the sampling settings of open servers.
const FIELDS: &[&str] = &[
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "metadata",
    "model",
    "n",
    "parallel_tool_calls",
    "prediction",
    "presence_penalty",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning_effort",
    "response_format",
    "safety_identifier",
    "seed",
    "service_tier",
    "stop",
    "store",
    "stream",
    "stream_options",
    "temperature",
    "tool_choice",
    "tools",
    "top_logprobs",
    "top_p",
    "user",
    "verbosity",
    "chat_template_kwargs",
    "enable_thinking",
    "min_p",
    "reasoning",
    "repetition_penalty",
    "thinking",
    "top_k",
];
const OF_ANY_PART: [&str; 3] = ["cache_control", "prompt_cache_breakpoint", "type"];

pub fn admit<'a>(body: &'a Value, prompt: &mut Prompt<'a>) -> Checked {
    fields(body, FIELDS)?;
    one_reply(&body["n"], "n")?;
    usual_tier(body)?;
    // With others, a client could replace the server's template.
    fields(
        &body["chat_template_kwargs"],
        &["enable_thinking", "reasoning_effort", "thinking"],
    )?;
    for tool in list(&body["tools"])? {
        match kind(tool, "function") {
            known @ ("function" | "custom") => {
                fields(tool, &["cache_control", "type", known])?;
                prompt.offer(&tool[known], "parameters");
            }
            other => return Err(Denial::of("tool type", other)),
        }
    }
    // A message's other fields pass, since servers add their own to a reply and want them back.
    for message in list(&body["messages"])? {
        if !message["audio"].is_null() {
            return Err(Denial::of("field", "audio"));
        }
        let said = content(&message["content"], part)?;
        match text(&message["role"]) {
            "tool" => prompt.result(text(&message["tool_call_id"]), said),
            role => prompt.say(role, said),
        }
        for call in list(&message["tool_calls"])? {
            prompt.call(
                text(&call["id"]),
                text(&call[kind(call, "function")]["name"]),
            );
        }
    }
    Ok(())
}

fn part(part: &Value) -> Checked<Option<&str>> {
    let kind = kind(part, "text");
    let own = &part[kind];
    let said = match kind {
        "text" | "refusal" => Some(text(own)),
        "thinking" => None,
        "image_url" => inline(own.get("url").unwrap_or(own), "image_url")?,
        "input_audio" => inline_file(&own["data"])?,
        "file" => {
            fields(own, &["file_data", "filename"]).and_then(|()| inline_file(&own["file_data"]))?
        }
        other => return Err(Denial::of("content type", other)),
    };
    // Some servers go by a part's fields, whatever its type.
    fields(part, &[&OF_ANY_PART[..], &[kind]].concat()).map(|()| said)
}
