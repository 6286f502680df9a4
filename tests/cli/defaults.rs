//! What a config leaves unsaid does not handicap its agent.

use crate::prelude::*;
use crate::worker::Worker;

fn unlimited(wire: Wire) -> Agent {
    let mut agent = wire.agent(json!({}));
    agent.0["core"]["models"]["main"]
        .as_object_mut()
        .unwrap()
        .remove("max_tokens");
    agent
}

#[test]
fn with_no_max_tokens_none_is_sent_or_else_the_models_own() {
    for wire in Wire::ALL {
        let server = Server::start([wire.done()]);
        Lab::served_by(&server)
            .run(&[], &unlimited(wire).model("claude-sonnet-4-5"))
            .answers("Done.");
        let body = server.bodies().remove(0);
        let places = [
            "/max_tokens",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/generationConfig/maxOutputTokens",
        ];
        let limit = places
            .iter()
            .find_map(|place| body.pointer(place)?.as_u64());
        assert_eq!(
            limit,
            (wire == Wire::Messages).then_some(64_000),
            "{wire:?}"
        );
    }
}

#[test]
fn a_limit_of_ours_is_lowered_to_what_the_server_takes_with_no_warning() {
    let server = Server::answering(|body| match body["max_tokens"].as_u64() {
        Some(..=8192) => Wire::Messages.done(),
        _ => Reply::refusal("max_tokens: it is above 8192, which is the maximum for this model"),
    });
    Lab::served_by(&server)
        .replayed(&[], &unlimited(Wire::Messages))
        .answers("Done.")
        .is_quiet();
    let limits = server
        .bodies()
        .into_iter()
        .map(|mut it| it["max_tokens"].take());
    assert_eq!(Value::from_iter(limits), json!([32_000, 8192]));
}

#[test]
fn with_no_memory_plugin_no_message_is_dropped() {
    let longest = |agent: Agent| {
        let worker = Worker::start(70, usize::MAX, |_| Reply::calls("list_files", json!({})));
        Lab::served_by(&worker.server)
            .run(&[], &agent)
            .answers("Done.");
        let last = worker.server.bodies().pop().unwrap();
        last["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] != "system")
            .count()
    };
    let agent = Agent::react().files().live();
    assert_eq!(longest(agent.clone()), 141);
    assert!(longest(agent.with("memory.capped", json!({}))) <= 100);
}
