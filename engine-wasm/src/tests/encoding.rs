//! The request that follows one tool call, whole, in each vendor's format.

use super::*;

/// Also checks that the vendor's replies were read.
fn second_request(vendor: &str, settings: Value, replies: [Value; 2]) -> (Value, Value) {
    let react = json!({ "system_prompt": "Be exact.", "tool_choice": "auto" });
    let config = config(json!({ "agent.react": react, "tool.shell": {}, vendor: settings }));
    let played = play(&config, FakeHost::replying(replies.map(Served::ok)));
    assert_eq!((played.answer(), played.results()), ("Three.", vec!["ls"]));
    let tokens = played.response.tokens;
    assert_eq!((tokens.input, tokens.output), (12, 5));

    let mut events = played.host.events().into_iter();
    let tool = events.find_map(|(_, event)| match event {
        Event::ToolRegister(tool) => Some(tool),
        _ => None,
    });
    let tool = tool.unwrap();
    let declared =
        json!({ "name": "shell", "description": tool.description, "parameters": tool.parameters });
    (played.host.bodies().remove(1), declared)
}

#[test]
fn openai() {
    let call = json!({
        "id": "c1",
        "type": "function",
        "function": { "name": "shell", "arguments": r#"{"command":"ls"}"# },
    });
    let asking = json!({
        "role": "assistant",
        "content": null,
        "reasoning_content": "Hm.",
        "tool_calls": [call],
    });
    let replies = [
        json!({ "choices": [{ "message": asking, "finish_reason": "tool_calls" }] }),
        json!({
            "choices": [{ "message": { "content": "Three." }, "finish_reason": "stop" }],
            "usage": { "prompt_tokens": 12, "completion_tokens": 5 },
        }),
    ];
    let settings = json!({ "force_reasoning": true, "reasoning": { "effort": "low" } });
    let (body, tool) = second_request("llm.openai", settings, replies);
    let expected = json!({
        "model": "model-a",
        "max_completion_tokens": 64,
        "reasoning_effort": "low",
        "stream": true,
        "stream_options": { "include_usage": true },
        "tool_choice": "auto",
        "tools": [{ "type": "function", "function": tool }],
        "messages": [
            { "role": "system", "content": "Be exact." },
            { "role": "user", "content": "Count the jars." },
            asking,
            { "role": "tool", "tool_call_id": "c1", "content": "ls" },
        ],
    });
    assert_eq!(body, expected);
}

#[test]
fn anthropic() {
    let asking = json!([
        { "type": "thinking", "thinking": "Hm.", "signature": "c2ln" },
        { "type": "tool_use", "id": "c1", "name": "shell", "input": { "command": "ls" } },
    ]);
    let replies = [
        json!({ "content": asking, "stop_reason": "tool_use" }),
        json!({
            "content": [{ "type": "text", "text": "Three." }],
            "stop_reason": "end_turn",
            "usage": { "input_tokens": 2, "cache_read_input_tokens": 10, "output_tokens": 5 },
        }),
    ];
    let settings = json!({
        "thinking": { "enabled": true, "budget_tokens": 1024 },
        "cache": { "enabled": true, "tools": false },
    });
    let (body, tool) = second_request("llm.anthropic", settings, replies);
    let mark = json!({ "type": "ephemeral" });
    let result = json!({ "type": "tool_result", "tool_use_id": "c1", "content": "ls", "cache_control": { "type": "ephemeral" } });
    let expected = json!({
        "model": "model-a",
        "max_tokens": 1024 + 64,
        "stream": true,
        "thinking": { "type": "enabled", "budget_tokens": 1024 },
        "system": [{ "type": "text", "text": "Be exact.", "cache_control": mark }],
        "tool_choice": { "type": "auto" },
        "tools": [{
            "name": "shell",
            "description": tool["description"],
            "input_schema": tool["parameters"],
        }],
        "messages": [
            { "role": "user", "content": [{ "type": "text", "text": "Count the jars." }] },
            { "role": "assistant", "content": asking },
            { "role": "user", "content": [result] },
        ],
    });
    assert_eq!(body, expected);
}

#[test]
fn gemini() {
    let asking = json!([{
        "functionCall": { "name": "shell", "args": { "command": "ls" } },
        "thoughtSignature": "c2ln",
    }]);
    let answering = json!([{ "text": "Hm.", "thought": true }, { "text": "Three." }]);
    let replies = [
        json!({ "candidates": [{ "content": { "parts": asking }, "finishReason": "STOP" }] }),
        json!({
            "candidates": [{ "content": { "parts": answering }, "finishReason": "STOP" }],
            "usageMetadata": {
                "promptTokenCount": 12,
                "candidatesTokenCount": 2,
                "thoughtsTokenCount": 3,
            },
        }),
    ];
    let settings = json!({ "thinking": { "enabled": true, "budget_tokens": 128 } });
    let (body, tool) = second_request("llm.gemini", settings, replies);
    let result = json!({ "name": "shell", "response": { "output": "ls" } });
    let expected = json!({
        "generationConfig": {
            "maxOutputTokens": 64,
            "thinkingConfig": { "includeThoughts": false, "thinkingBudget": 128 },
        },
        "systemInstruction": { "parts": [{ "text": "Be exact." }] },
        "toolConfig": { "functionCallingConfig": { "mode": "AUTO" } },
        "tools": [{ "functionDeclarations": [tool] }],
        "contents": [
            { "role": "user", "parts": [{ "text": "Count the jars." }] },
            { "role": "model", "parts": asking },
            { "role": "user", "parts": [{ "functionResponse": result }] },
        ],
    });
    assert_eq!(body, expected);
}
