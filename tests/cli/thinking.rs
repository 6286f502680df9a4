//! Which of a model's signed thinking goes back to it.

use crate::exchange::{against, holding};
use crate::prelude::*;

fn thinking(signature: &str) -> Reply {
    let mut body = Wire::Messages.body(&Said::listing());
    let block = json!({ "type": "thinking", "thinking": "", "signature": signature });
    body["content"].as_array_mut().unwrap().insert(0, block);
    Reply::ok(body)
}

#[test]
fn bound_thinking_goes_back_only_while_all_before_it_is_unchanged() {
    for (model, max_messages, expected) in [
        ("claude-opus-5-5", 100, [0, 1, 2, 3]),
        ("claude-opus-5-5", 5, [0, 1, 2, 0]),
        ("claude-opus-4-6", 5, [0, 1, 2, 1]),
    ] {
        let agent =
            Wire::Messages.agent(json!({ "cache": { "enabled": true, "message_prefix": 2 } }));
        let agent = agent
            .model(model)
            .with("memory.capped", json!({ "max_messages": max_messages }));
        let replies = ["a", "b", "c"]
            .map(thinking)
            .into_iter()
            .chain([Wire::Messages.done()]);
        assert_eq!(
            holding(&against(&agent, replies).1, "signature"),
            expected,
            "{model}"
        );
    }
}

#[test]
fn a_new_system_prompt_drops_the_thinking_before_it_and_keeps_what_follows() {
    let activating = json!({ "stop_reason": "tool_use", "content": [
        { "type": "thinking", "thinking": "", "signature": "early" },
        { "type": "tool_use", "id": "s", "name": "activate_skill", "input": { "name": "jars" } },
    ] });
    let server = Server::start([
        Reply::ok(activating),
        thinking("late"),
        Wire::Messages.done(),
    ]);
    let lab = Lab::served_by(&server);
    lab.write(
        "skills/jars/SKILL.md",
        "---\nname: jars\ndescription: Counts.\n---\nCount twice.",
    );
    let agent = Wire::Messages.agent(json!({})).model("claude-fable-5-2");
    let agent = agent.with("skills", json!({ "scan_paths": ["skills"] }));
    lab.replayed(&["--allow-read=skills"], &agent)
        .answers("Done.");
    assert_eq!(holding(&server.received(), "\"early\""), [0, 0, 0]);
    assert_eq!(holding(&server.received(), "\"late\""), [0, 0, 1]);
}

#[test]
fn thinking_that_the_server_refuses_is_not_sent_again() {
    let refusal = Reply::refusal("messages.1.content.0: Invalid `signature` in `thinking` block");
    let replies = [
        thinking("stale"),
        refusal,
        thinking("fresh"),
        Wire::Messages.done(),
    ];
    let (ran, received) = against(&Wire::Messages.agent(json!({})), replies);
    ran.answers("Done.");
    assert_eq!(holding(&received, "\"stale\""), [0, 1, 0, 0]);
    assert_eq!(holding(&received, "\"fresh\""), [0, 0, 0, 1]);

    let mut body = Wire::Responses.body(&Said::listing());
    let item = json!({ "type": "reasoning", "id": "rs_1", "summary": [] });
    body["output"].as_array_mut().unwrap().insert(0, item);
    let lost = Reply::status(
        404,
        json!({ "error": { "message": "Item with id 'rs_1' not found." } }),
    );
    let agent = Agent::react().files().live().model("gpt-6");
    let (ran, received) = against(&agent, [Reply::ok(body), lost, Wire::Responses.done()]);
    ran.answers("Done.");
    assert_eq!(holding(&received, "rs_1"), [0, 1, 0]);
}

#[test]
fn a_turn_that_began_without_thinking_may_have_to_end_so() {
    let refusal =
        Reply::refusal("Expected `thinking` or `redacted_thinking`, but found `tool_use`.");
    let replies = [
        Wire::Messages.whole(&Said::listing()),
        refusal,
        Wire::Messages.done(),
    ];
    let (ran, received) = against(
        &Wire::Messages.agent(json!({ "thinking": { "enabled": true } })),
        replies,
    );
    ran.answers("Done.").warns(&["thinking is off"]);
    assert_eq!(holding(&received, "budget_tokens"), [1, 1, 0]);
}

#[test]
fn gemini_by_an_unknown_name_gets_a_stand_in_signature_once_it_asks() {
    let refusal =
        Reply::refusal("Function call is missing a thought_signature in functionCall parts.");
    let replies = [
        Wire::Gemini.whole(&Said::listing()),
        refusal,
        Wire::Gemini.done(),
    ];
    let (ran, received) = against(&Wire::Gemini.agent(json!({})), replies);
    ran.answers("Done.");
    assert_eq!(holding(&received, "thoughtSignature"), [0, 0, 1]);
}
