//! Whole runs of the engine, natively, against a fake host whose clock is simulated.

mod encoding;
mod fake_host;
mod gates;
mod overlap;
mod tool_loop;

use std::rc::Rc;

use nexus_contract::events::{Event, Kind};
use serde_json::{Value, json};

use self::fake_host::{FakeHost, Served};
use crate::host::{Request, Response, Setup};

/// A ReAct agent on OpenAI, unless `blocks` names another agent or provider. Each block is active,
/// and its id is given without `nexus.`.
fn config(blocks: Value) -> Value {
    let mut plugins = serde_json::Map::new();
    for (id, block) in blocks.as_object().unwrap() {
        plugins.insert(format!("nexus.{id}"), block.clone());
    }
    let agents = ["nexus.agent.orchestrator", "nexus.agent.planexec"];
    if !agents.iter().any(|id| plugins.contains_key(*id)) {
        plugins.entry("nexus.agent.react").or_insert(json!({}));
    }
    if !plugins.keys().any(|id| id.starts_with("nexus.llm.")) {
        plugins.insert("nexus.llm.openai".to_owned(), json!({}));
    }
    let active = plugins.keys().cloned().collect();
    plugins.insert("active".to_owned(), active);
    let models = json!({ "default": "main", "main": { "model": "model-a", "max_tokens": 64 } });
    json!({ "core": { "models": models }, "plugins": plugins })
}

fn request(config: &Value) -> Request {
    Request {
        schema: 1,
        config_inline: Some(config.to_string()),
        user_input: "Count the jars.".to_owned(),
        ..Request::default()
    }
}

struct Played {
    response: Response,
    host: Rc<FakeHost>,
}

fn play(config: &Value, host: FakeHost) -> Played {
    play_turns(request(config), &[], host)
}

fn play_turns(request: Request, follow_ups: &[&str], host: FakeHost) -> Played {
    let setup = Setup {
        id: "0123456789abcdef".repeat(2),
        follow_ups: follow_ups.iter().map(|&input| input.to_owned()).collect(),
        ..Setup::default()
    };
    let host = Rc::new(host);
    let response = crate::run::run(host.clone(), request, setup);
    assert_eq!(host.in_flight(), 0, "the run left an effect behind");
    Played { response, host }
}

impl Played {
    #[track_caller]
    fn answer(&self) -> &str {
        assert!(self.response.error.is_none(), "{:?}", self.response.error);
        &self.response.final_assistant_message
    }

    fn results(&self) -> Vec<&str> {
        let calls = self.response.tool_calls.iter();
        calls.map(|call| call.result_summary.as_str()).collect()
    }

    /// The plugin that ended the turn with no answer.
    fn halted_by(&self) -> Option<String> {
        let events = self.host.events();
        events.into_iter().find_map(|(_, event)| match event {
            Event::Halted(halted) => Some(halted.by),
            _ => None,
        })
    }

    /// The conversation of each event of this kind.
    fn conversations(&self, kind: Kind) -> Vec<u32> {
        let events = self.host.events();
        let of_kind = events.iter().filter(|(_, event)| event.kind() == kind);
        of_kind.map(|(place, _)| place.conversation).collect()
    }
}

/// An OpenAI reply that costs 10 tokens in and 3 out.
fn completion(message: Value, finish_reason: &str) -> Served {
    Served::ok(json!({
        "choices": [{ "message": message, "finish_reason": finish_reason }],
        "usage": { "prompt_tokens": 10, "completion_tokens": 3 },
    }))
}

fn says(text: impl ToString) -> Served {
    completion(json!({ "content": text.to_string() }), "stop")
}

fn calls(calls: &[(&str, Value)]) -> Served {
    let calls = (1..).zip(calls).map(|(number, (name, arguments))| {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        json!({ "id": format!("call_{number}"), "function": function })
    });
    let message = json!({ "tool_calls": Value::from_iter(calls) });
    completion(message, "tool_calls")
}

fn command(script: &str) -> (&'static str, Value) {
    ("shell", json!({ "command": script }))
}

/// The text of the last message of an OpenAI request.
fn last_message(body: &Value) -> &str {
    let last = body["messages"].as_array().unwrap().last().unwrap();
    last["content"].as_str().unwrap()
}
