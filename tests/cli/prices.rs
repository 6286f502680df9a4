//! The built-in prices. `tests/harnesses/test_prices.py` checks the figures against their source.

use nexus_contract::prices;

use crate::prelude::*;

/// Every reply has 10 tokens in and 3 out.
fn listed(model: &str) -> f64 {
    let rates = prices::listed(None, &[model], 10).unwrap();
    (10.0 * rates.input.unwrap() + 3.0 * rates.output.unwrap()) / 1e6
}

fn cost(reply: Value, agent: &Agent) -> Value {
    let server = Server::start([Reply::ok(reply)]);
    let request = agent.request_with(json!({}));
    Lab::served_by(&server).inspect(&[], &request).response()["cost_usd"].take()
}

#[test]
fn a_listed_model_has_a_price_and_the_configs_wins() {
    let done = |wire: Wire| wire.body(&Said::text("Done."));
    for (wire, model) in [
        (Wire::Chat, "gpt-4.1"),
        (Wire::Messages, "claude-opus-5-5"),
        (Wire::Gemini, "gemini-3.8-flash"),
    ] {
        assert_eq!(
            cost(done(wire), &wire.agent(json!({})).model(model)),
            listed(model)
        );
        assert!(cost(done(wire), &wire.agent(json!({}))).is_null());

        let own =
            json!({ "pricing": { model: { "input_per_million": 1e6, "output_per_million": 0 } } });
        assert_eq!(cost(done(wire), &wire.agent(own).model(model)), 10.0);
    }
    let mut rerouted = done(Wire::Chat);
    rerouted["model"] = "gpt-4.1-mini".into();
    assert_eq!(
        cost(rerouted, &Agent::react().live().model("gpt-4.1")),
        listed("gpt-4.1-mini")
    );
}

#[test]
fn a_cache_write_costs_what_the_server_says_it_lasts() {
    let rates = prices::listed(None, &["claude-opus-5-5"], 0).unwrap();
    let mut reply = Wire::Messages.body(&Said::text("Done."));
    reply["usage"] = json!({ "cache_creation_input_tokens": 3000, "cache_creation": { "ephemeral_1h_input_tokens": 1000 } });
    for ttl in ["5m", "1h"] {
        let agent = Wire::Messages.agent(json!({ "cache": { "enabled": true, "ttl": ttl } }));
        assert_eq!(
            cost(reply.clone(), &agent.model("claude-opus-5-5")),
            (2000.0 * rates.cache_write_5m.unwrap() + 1000.0 * rates.cache_write_1h.unwrap()) / 1e6
        );
    }
}

#[test]
fn a_budget_in_dollars_trips_at_list_prices() {
    let server = Server::start([Wire::Chat.whole(&Said::listing())]);
    let ceilings = json!({ "ceilings": [{ "max_usd": listed("gpt-4.1") * 1.5 }] });
    let agent = Wire::Chat
        .agent(json!({}))
        .model("gpt-4.1")
        .with("gate.token_budget", ceilings);
    Lab::served_by(&server).run(&[], &agent).warns(&["max_usd"]);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_report_prices_a_recording_that_has_no_price_and_a_replay_keeps_its_bytes() {
    let server = Server::start([Reply::says("Done.")]);
    let (lab, agent) = (Lab::served_by(&server), Agent::react().live());
    // As if the table had gained the model since.
    let rename = |journal: std::path::PathBuf| {
        lab.edit(journal.join("journal/events.jsonl"), |text| {
            text.replace(
                r#""Model":"model-a","FinishReason""#,
                r#""Model":"gpt-4.1","FinishReason""#,
            )
        })
    };
    let request = agent.request_with(json!({}));
    lab.inspect(&["--record=cases"], &request).answers("Done.");
    let case = lab.list("cases").remove(0);
    rename(case.clone());
    assert!(lab.inspect(&["--replay=cases"], &request).response()["cost_usd"].is_null());

    lab.edit(case.join("assertions.yaml"), |_| {
        "deterministic: [{kind: final_answer, equals: Done.}]".to_owned()
    });
    let (ran, report) = lab.grade(&[]);
    assert_eq!(report["scores"]["cost_usd"], listed("gpt-4.1"), "{ran}");
    assert_eq!(report["price_tables"], json!([prices::table_name()]));
    assert_has(lab.last_report("report.html"), &[prices::table_name()]);
}

#[test]
fn a_report_does_not_fill_the_gaps_in_a_configs_prices() {
    let server = Server::start([Reply::says("Done.")]);
    let own = json!({ "pricing": { "gpt-4.1": { "input_per_million": 1 } } });
    let lab = Lab::served_by(&server);
    lab.case(
        "a",
        &Agent::react().on("openai", own).model("gpt-4.1"),
        &["Count."],
        takes_a_turn(),
    );
    let (ran, report) = lab.grade(&["--live"]);
    ran.exits(0);
    assert!(report["scores"]["cost_usd"].is_null() && report["price_tables"].is_null());
}

#[test]
fn a_configs_prices_win_in_a_recording_that_does_not_name_their_source() {
    let mut cached = Wire::Chat.body(&Said::text("Done."));
    cached["usage"]["prompt_tokens_details"] = json!({ "cached_tokens": 5 });
    let server = Server::start([Wire::Chat.whole(&Said::listing()), Reply::ok(cached)]);
    let own =
        json!({ "pricing": { "gpt-4.1": { "input_per_million": 1, "output_per_million": 1 } } });
    let (lab, agent) = (
        Lab::served_by(&server),
        Wire::Chat.agent(own).model("gpt-4.1"),
    );
    lab.inspect(&["--record=cases"], &agent.request())
        .answers("Done.");
    let case = lab.list("cases").remove(0);
    lab.edit(case.join("journal/events.jsonl"), |text| {
        assert_has(&text, &[r#""PricedBy":"Config","#]);
        text.replace(r#""PricedBy":"Config","#, "")
    });
    lab.edit(case.join("assertions.yaml"), |_| {
        "deterministic: [{kind: final_answer, equals: Done.}]".to_owned()
    });
    let (ran, report) = lab.grade(&[]);
    ran.exits(0);
    assert!(report["scores"]["cost_usd"].is_null(), "{report}");
}
