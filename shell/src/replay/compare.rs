//! What a replay holds a run to: the parts that the user and the model control. Our own prompts,
//! tool descriptions and error wording are left out, so a release may change them.

use nexus_contract::events::{
    Event, Input, LlmRequest, LlmResponse, Output, ToolInvoke, ToolRefused, ToolResult,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text::clip;

const CONTEXT_CHARS: usize = 30;

pub fn is_binding(kind: &str, payload: &str) -> bool {
    match kind {
        Input::KIND
        | LlmRequest::KIND
        | LlmResponse::KIND
        | ToolInvoke::KIND
        | ToolRefused::KIND
        | ToolResult::KIND => true,
        Output::KIND => parse::<Output>(payload).role == "assistant",
        _ => kind.starts_with("effect."),
    }
}

fn parse<T: DeserializeOwned + Default>(payload: &str) -> T {
    serde_json::from_str(payload).unwrap_or_default()
}

/// The compared parts of a binding event, under names that read well in a message.
pub fn essence(kind: &str, payload: &str) -> Value {
    let given =
        |whole: String, parts: Option<Vec<String>>| parts.map_or(whole, |parts| parts.join("\n"));
    match kind {
        Input::KIND => json!({ "input": parse::<Input>(payload).content }),
        Output::KIND => json!({ "answer": parse::<Output>(payload).content }),
        LlmRequest::KIND => {
            let request: LlmRequest = parse(payload);
            let (system, others): (Vec<_>, Vec<_>) = request
                .messages
                .into_iter()
                .partition(|message| message.role == "system");
            let [system, user] = [system, others].map(|messages| {
                let texts = messages
                    .into_iter()
                    .map(|message| given(message.content, message.given));
                texts
                    .filter(|text| !text.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n")
            });
            json!({
                "system prompt": system,
                "user message": user,
                "provider": request.provider,
                "model": request.model,
                "max_tokens": request.max_tokens,
                "reasoning": request.reasoning,
                "tool_choice": request.tool_choice,
                "tools": request.tools.map(|tools| tools.into_iter().map(|tool| tool.name).collect::<Vec<_>>()),
                "messages in history": request.window,
            })
        }
        LlmResponse::KIND => {
            let LlmResponse {
                content,
                tool_calls,
                ..
            } = parse(payload);
            let calls: Vec<_> = tool_calls
                .iter()
                .map(|call| json!({ "tool": call.name, "arguments": call.arguments }))
                .collect();
            json!({ "reply": content, "calls": calls })
        }
        ToolResult::KIND => {
            let result: ToolResult = parse(payload);
            json!({ "tool": result.name, "failed": !result.error.is_empty(), "output": given(result.output, result.given) })
        }
        _ => {
            let ToolInvoke {
                name, arguments, ..
            } = parse(payload);
            json!({ "tool": name, "arguments": arguments })
        }
    }
}

pub fn first_difference(recorded: &Value, now: &Value) -> Option<String> {
    locate("", recorded, now)
}

fn locate(path: &str, recorded: &Value, now: &Value) -> Option<String> {
    let inner = match (recorded, now) {
        _ if recorded == now => return None,
        (Value::Object(then), Value::Object(now)) => then.iter().find_map(|(key, then)| {
            locate(
                format!("{path}.{key}").trim_start_matches('.'),
                then,
                now.get(key).unwrap_or(&Value::Null),
            )
        }),
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => then
            .iter()
            .zip(now)
            .enumerate()
            .find_map(|(index, (then, now))| locate(&format!("{path}[{index}]"), then, now)),
        (Value::String(then), Value::String(now)) => Some(text_difference(path, then, now)),
        _ => None,
    };
    inner.or_else(|| {
        Some(format!(
            "{path} differs: recorded {}, now {}",
            clip(&recorded.to_string()),
            clip(&now.to_string())
        ))
    })
}

pub fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// Shows both texts from a little before the first character in which they differ.
pub fn text_difference(what: &str, recorded: &str, now: &str) -> String {
    let same = &recorded[..common_prefix(recorded, now)];
    let line_start = same.rfind('\n').map_or(0, |newline| newline + 1);
    let (line, column) = (
        same.matches('\n').count() + 1,
        same[line_start..].chars().count() + 1,
    );
    let from = same
        .char_indices()
        .rev()
        .nth(CONTEXT_CHARS)
        .map_or(0, |(at, _)| at)
        .max(line_start);
    let [recorded, now] = [recorded, now].map(|text| {
        format!(
            "{}{}",
            if from > line_start { "…" } else { "" },
            clip(&text[from..])
        )
    });
    format!("{what} differs at line {line}, column {column}: recorded {recorded:?}, now {now:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(kind: &str, recorded: &Value, now: &Value) -> Option<String> {
        first_difference(
            &essence(kind, &recorded.to_string()),
            &essence(kind, &now.to_string()),
        )
    }

    #[test]
    fn our_wording_may_change_and_the_users_may_not() {
        let request = |ours: &str, theirs: &str| json!({ "Messages": [{ "Role": "system", "Content": ours, "Given": [theirs] }] });
        assert_eq!(
            difference(
                "llm.request",
                &request("Old.", "a\ntea"),
                &request("New.", "a\ntea")
            ),
            None
        );
        assert_eq!(
            difference("llm.request", &request("", "a\ntea"), &request("", "a\nté")).unwrap(),
            r#"system prompt differs at line 2, column 2: recorded "tea", now "té""#
        );
    }

    #[test]
    fn an_error_may_be_reworded_but_not_vanish() {
        let result = |error: &str| json!({ "Name": "shell", "Error": error });
        assert_eq!(
            difference("tool.result", &result("old"), &result("new")),
            None
        );
        assert_eq!(
            difference("tool.result", &result("old"), &result("")).unwrap(),
            "failed differs: recorded true, now false"
        );
    }
}
