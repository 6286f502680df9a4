//! The providers' caches of a conversation.

use crate::cache::CachingServer;
use crate::prelude::*;
use crate::worker::terminal_agent;

fn cached() -> Agent {
    let settings = json!({ "cache": { "enabled": true } });
    Agent::react().shell().on("anthropic", settings)
}

fn share_read(agent: &Agent, steps: usize, width: usize) -> f64 {
    let cache = CachingServer::start(steps, width, 1500);
    let request = agent.request_with(json!({ "model": "anthropic/claude-sonnet-5-5" }));
    let ran = Lab::served_by(&cache.server).inspect(&[], &request);
    assert_eq!(
        ran.answers("Done.").response()["tokens"]["cached"],
        cache.billed().read
    );
    cache.billed().share_read()
}

fn marks(body: &Value) -> usize {
    body.to_string().matches("cache_control").count()
}

#[test]
fn the_default_agent_reads_its_conversation_from_the_cache() {
    assert!(share_read(&terminal_agent(), 50, 1) > 0.85);
    assert_eq!(
        share_read(&Agent::react().shell().on("anthropic", json!({})), 3, 1),
        0.0
    );
}

#[test]
fn many_calls_at_once_do_not_lose_the_last_entry() {
    // Of the 12 + 24 + 36 + 48 results that are sent, all but the new ones have been sent before.
    assert!(share_read(&cached(), 4, 12) > 0.59);
}

#[test]
fn memories_change_a_cached_history_in_batches() {
    let capped = cached().with("memory.capped", json!({ "max_messages": 40 }));
    assert!(share_read(&capped, 50, 1) > 0.8);

    let clearing = cached().with("memory.tool_result_clear", json!({}));
    assert!(share_read(&clearing, 50, 1) > 0.8);
    let cache = CachingServer::start(50, 1, 1500);
    Lab::served_by(&cache.server)
        .run(&[], &clearing)
        .answers("Done.");
    let last = cache.server.bodies().pop().unwrap().to_string();
    assert!(last.matches("cleared_at").count() > 30);
}

#[test]
fn a_summarys_transcript_is_not_written_to_the_cache() {
    let cache = CachingServer::start(4, 1, 1500);
    let agent = cached().with(
        "memory.compaction",
        json!({ "message_threshold": 6, "protect_recent": 2 }),
    );
    Lab::served_by(&cache.server)
        .run(&[], &agent)
        .answers("Done.");
    let (summaries, steps): (Vec<_>, Vec<_>) = cache
        .server
        .bodies()
        .into_iter()
        .partition(|it| it["tools"].is_null());
    assert_eq!(marks(&summaries[0]["messages"]), 0);
    assert!(steps.iter().all(|body| marks(&body["messages"]) == 1));
}

#[test]
fn a_server_that_refuses_a_field_for_caching_is_asked_without_it() {
    let hourly = Wire::Messages.agent(json!({ "cache": { "enabled": true, "ttl": "1h" } }));
    for (wire, agent, field, refusal) in [
        (
            Wire::Messages,
            hourly.clone(),
            "\"ttl\"",
            "tools.4.cache_control.ttl: Extra inputs are not permitted",
        ),
        (
            Wire::Messages,
            hourly,
            "cache_control",
            "tools.4.cache_control: Extra inputs are not permitted",
        ),
        (
            Wire::Chat,
            Wire::Chat.agent(json!({})).model("gpt-4.1"),
            "prompt_cache_key",
            "property 'prompt_cache_key' is wrong",
        ),
    ] {
        let server = Server::start([
            Reply::refusal(refusal),
            wire.whole(&Said::listing()),
            wire.done(),
        ]);
        Lab::served_by(&server).run(&[], &agent).answers("Done.");
        let has_it = server
            .bodies()
            .into_iter()
            .map(|it| it.to_string().contains(field));
        assert_eq!(Vec::from_iter(has_it), [true, false, false], "{field}");
    }
}

#[test]
fn a_conversation_keeps_one_cache_key_where_its_vendor_has_those() {
    let keys = |wire: Wire, model: &str, input: &str| {
        let server = Server::start([wire.whole(&Said::listing()), wire.done()]);
        let request = wire.agent(json!({})).model(model).asked(input);
        Lab::served_by(&server)
            .inspect(&[], &request)
            .answers("Done.");
        let [first, second] = [0, 1].map(|it| server.bodies()[it]["prompt_cache_key"].take());
        assert_eq!(first, second);
        first
    };
    let key = keys(Wire::Chat, "gpt-4.1", "Count.");
    assert!(key.is_string());
    assert_eq!(keys(Wire::Responses, "model-a", "Count."), key);
    assert_eq!(keys(Wire::Chat, "devstral-small", "Count."), key);
    assert_ne!(keys(Wire::Chat, "gpt-4.1", "Sort."), key);
    assert!(keys(Wire::Chat, "gpt-oss-120b", "Count.").is_null());
}
