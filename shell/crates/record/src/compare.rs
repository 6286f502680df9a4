//! What a replay holds a run to: the parts that the user and the model control. Our own prompts,
//! tool descriptions and error wording are left out, so a release may change them.

use nexus_base::clip;
use nexus_contract::events::{Author, Event, LlmRequest, OfferedTool};
use nexus_contract::secrets::REDACTED;
use serde_json::{Value, json};

const CONTEXT_CHARS: usize = 30;

/// Whether a replay must repeat the event.
pub fn is_binding(event: &Event) -> bool {
    match event {
        Event::Input(_)
        | Event::LlmRequest(_)
        | Event::LlmResponse(_)
        | Event::ToolInvoke(_)
        | Event::ToolRefused(_)
        | Event::ToolResult(_) => true,
        Event::Output(output) => output.role == Author::Assistant,
        _ => false,
    }
}

fn given(whole: &str, parts: Option<&[String]>) -> String {
    parts.map_or_else(|| whole.to_owned(), |parts| parts.join("\n"))
}

/// The compared parts of a binding event, under names that read well in a message.
pub fn compared_parts(event: &Event) -> Value {
    match event {
        Event::Input(input) => json!({ "input": input.content }),
        Event::Output(output) => json!({ "answer": output.content }),
        Event::LlmRequest(request) => request_parts(request),
        Event::LlmResponse(response) => {
            let calls = response
                .tool_calls
                .iter()
                .map(|call| json!({ "tool": call.name, "arguments": call.arguments }));
            json!({ "reply": response.content, "calls": Value::from_iter(calls) })
        }
        // The reply that asked for the call has its arguments.
        Event::ToolInvoke(invoke) | Event::ToolRefused(invoke) => {
            json!({ "tool": invoke.name, "position": invoke.sequence })
        }
        Event::ToolResult(result) => {
            json!({ "tool": result.name, "failed": !result.error.is_empty(), "output": given(&result.output, result.given.as_deref()) })
        }
        _ => Value::Null,
    }
}

fn request_parts(request: &LlmRequest) -> Value {
    let written_by = |author| {
        let messages = request.messages.iter().filter(|it| it.role == author);
        let texts = messages.map(|message| given(&message.content, message.given.as_deref()));
        Vec::from_iter(texts.filter(|text| !text.is_empty())).join("\n")
    };
    let tools = request.tools.as_ref();
    let of_each_tool =
        |part: fn(&OfferedTool) -> String| Some(Value::from_iter(tools?.iter().map(part)));
    json!({
        "system prompt": written_by(Author::System),
        "user message": written_by(Author::User),
        "provider": request.provider,
        "model": request.model,
        "max_tokens": request.max_tokens,
        "reasoning": request.reasoning,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
        "tool_choice": request.tool_choice,
        "tools": of_each_tool(|tool| tool.name.clone()),
        "tool descriptions": of_each_tool(|tool| tool.given.join("\n")),
        "messages in history": request.window,
    })
}

pub fn first_difference(recorded: &Value, now: &Value) -> Option<String> {
    locate("", recorded, now)
}

fn locate(path: &str, recorded: &Value, now: &Value) -> Option<String> {
    match (recorded, now) {
        _ if recorded == now => None,
        (Value::Object(then), Value::Object(now)) if then.keys().eq(now.keys()) => then
            .iter()
            .zip(now.values())
            .find_map(|((key, then), now)| {
                locate(format!("{path}.{key}").trim_start_matches('.'), then, now)
            }),
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => then
            .iter()
            .zip(now)
            .enumerate()
            .find_map(|(index, (then, now))| locate(&format!("{path}[{index}]"), then, now)),
        (Value::String(then), Value::String(now)) if is_same_text(then, now) => None,
        (Value::String(then), Value::String(now)) => Some(text_difference(path, then, now)),
        _ => Some(format!(
            "{path} differs: recorded {}, now {}",
            clip(&recorded.to_string()),
            clip(&now.to_string())
        )),
    }
}

/// A replay lacks the operator's keys, so where one was scrubbed from the recording, any word fits.
pub fn is_same_text(recorded: &str, now: &str) -> bool {
    let mut pieces = recorded.split(REDACTED);
    let Some(mut rest) = now.strip_prefix(pieces.next().unwrap_or_default()) else {
        return false;
    };
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        let found = match pieces.peek() {
            Some(_) => rest.split_once(piece),
            None => rest.strip_suffix(piece).map(|key| (key, "")),
        };
        match found {
            Some((key, after)) if !key.contains(char::is_whitespace) => rest = after,
            _ => return false,
        }
    }
    rest.is_empty()
}

pub fn common_prefix(a: &str, b: &str) -> usize {
    a.floor_char_boundary(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
}

/// Shows both texts from a little before the first character in which they differ.
pub fn text_difference(what: &str, recorded: &str, now: &str) -> String {
    let same = &recorded[..common_prefix(recorded, now)];
    let line_start = same.rfind('\n').map_or(0, |newline| newline + 1);
    let line = same.matches('\n').count() + 1;
    let column = same[line_start..].chars().count() + 1;
    let context = same.char_indices().rev().nth(CONTEXT_CHARS);
    let from = context.map_or(0, |(at, _)| at).max(line_start);
    let gap = if from > line_start { "…" } else { "" };
    let [recorded, now] = [recorded, now].map(|text| format!("{gap}{}", clip(&text[from..])));
    format!("{what} differs at line {line}, column {column}: recorded {recorded:?}, now {now:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(kind: &str, recorded: &Value, now: &Value) -> Option<String> {
        let kind = nexus_contract::events::Kind::named(kind).unwrap();
        let [recorded, now] = [recorded, now]
            .map(|payload| compared_parts(&Event::parse(kind, &payload.to_string()).unwrap()));
        first_difference(&recorded, &now)
    }

    #[test]
    fn a_scrubbed_key_stands_for_one_word() {
        assert!(is_same_text("a [redacted], b [redacted]", "a sk-1, b sk-2"));
        assert!(!is_same_text("a [redacted]", "a sk-1 and more"));
        assert!(!is_same_text("a [redacted] b", "a sk-1 c"));
        assert!(!is_same_text("a", "ab"));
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
