//! Builds configs and requests. JSON is YAML, so a config here is a JSON tree.

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Agent(pub Value);

impl Agent {
    pub fn new(id: &str, settings: Value) -> Self {
        Self(json!({ "plugins": { "active": [] } })).with(id, settings)
    }

    pub fn react() -> Self {
        Self::new("agent.react", json!({}))
    }

    /// Activates a plugin, or replaces its settings. The id is given without `nexus.`.
    pub fn with(mut self, id: &str, settings: Value) -> Self {
        let id = format!("nexus.{id}");
        if self.0["plugins"].get(&id).is_none() {
            self.0["plugins"]["active"]
                .as_array_mut()
                .unwrap()
                .push(id.clone().into());
        }
        self.0["plugins"][id] = settings;
        self
    }

    pub fn files(self) -> Self {
        self.with("tool.file", json!({}))
    }

    pub fn shell(self) -> Self {
        self.with("tool.shell", json!({}))
    }

    pub fn mocks(self, mocks: impl IntoIterator<Item = Value>) -> Self {
        self.test_setting("mock_responses", mocks.into_iter().collect())
    }

    pub fn test_setting(mut self, key: &str, value: Value) -> Self {
        self.0["plugins"]["nexus.io.test"][key] = value;
        self
    }

    /// Makes these calls, one to a reply, and then answers `Done.`.
    pub fn calling(self, calls: impl IntoIterator<Item = Value>) -> Self {
        self.mocks(calls.into_iter().chain([says("Done.")]))
    }

    pub fn models(mut self, models: Value) -> Self {
        self.0["core"]["models"] = models;
        self
    }

    /// Uses `model-a` of this vendor, and retries without waiting.
    pub fn on(self, vendor: &str, mut settings: Value) -> Self {
        settings
            .as_object_mut()
            .unwrap()
            .entry("retry")
            .or_insert(json!({ "initial_delay": "1ms" }));
        let main = json!({ "provider": format!("nexus.llm.{vendor}"), "model": "model-a", "max_tokens": 256 });
        self.with(&format!("llm.{vendor}"), settings)
            .models(json!({ "default": "main", "main": main }))
    }

    /// Changes or adds keys of the role that [`Self::on`] made.
    pub fn role(mut self, keys: Value) -> Self {
        for (key, value) in keys.as_object().unwrap() {
            self.0["core"]["models"]["main"][key] = value.clone();
        }
        self
    }

    pub fn model(self, name: &str) -> Self {
        self.role(json!({ "model": name }))
    }

    pub fn live(self) -> Self {
        self.on("openai", json!({}))
    }

    pub fn request(&self) -> Value {
        self.asked("Check the pantry.")
    }

    /// A request of schema 2, with these fields added or replaced.
    pub fn request_with(&self, fields: Value) -> Value {
        let mut request = self.request();
        request["schema"] = 2.into();
        for (key, value) in fields.as_object().unwrap() {
            request[key] = value.clone();
        }
        request
    }

    pub fn asked(&self, input: &str) -> Value {
        json!({ "schema": 1, "config_inline": self.0.to_string(), "user_input": input })
    }
}

pub fn says(text: impl ToString) -> Value {
    json!({ "content": text.to_string() })
}

pub fn call(tool: &str, arguments: Value) -> Value {
    json!({ "tool_calls": [{ "name": tool, "arguments": arguments.to_string() }] })
}

pub fn sh(command: impl ToString) -> Value {
    call("shell", json!({ "command": command.to_string() }))
}

/// One reply that holds the calls of all these.
pub fn together(calls: impl IntoIterator<Item = Value>) -> Value {
    json!({ "tool_calls": calls.into_iter().map(|mut reply| reply["tool_calls"][0].take()).collect::<Value>() })
}
