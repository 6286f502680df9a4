//! The shape of one tool.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::host::Command;
use crate::text::Text;

#[derive(Serialize)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

pub struct Parameter {
    name: &'static str,
    required: bool,
    schema: Value,
}

impl Parameter {
    pub fn required(name: &'static str, kind: &str, description: &str) -> Self {
        Self {
            name,
            required: true,
            schema: json!({ "type": kind, "description": description }),
        }
    }

    pub fn optional(name: &'static str, kind: &str, description: &str) -> Self {
        Self {
            required: false,
            ..Self::required(name, kind, description)
        }
    }

    pub fn with(mut self, keyword: &str, value: Value) -> Self {
        self.schema[keyword] = value;
        self
    }
}

pub enum Action {
    Done(Text),
    Command(Command),
    Delegate(Delegation),
}

/// A task for a subagent.
pub struct Delegation {
    pub task: String,
    pub prompt: Text,
    pub role: String,
}

pub struct Invocation<'a> {
    pub id: &'a str,
    pub arguments: &'a Arguments,
    pub time_limit: Option<Duration>,
}

type Behaviour = dyn Fn(&mut Context, &Invocation) -> Result<Action, String>;

pub struct Tool {
    pub definition: Definition,
    /// It starts a subagent.
    pub delegates: bool,
    /// It reaches files or commands, so a Go Nexus journal has to answer for it.
    pub touches_world: bool,
    /// A parameter, and another name that it goes by.
    pub alias: Option<[&'static str; 2]>,
    pub run: Box<Behaviour>,
}

impl Tool {
    pub fn new(
        name: &str,
        description: &str,
        parameters: impl IntoIterator<Item = Parameter>,
        run: impl Fn(&mut Context, &Invocation) -> Result<Action, String> + 'static,
    ) -> Self {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for parameter in parameters {
            required.extend(parameter.required.then_some(Value::from(parameter.name)));
            properties.insert(parameter.name.to_owned(), parameter.schema);
        }
        let parts = [
            ("type", "object".into()),
            ("properties", properties.into()),
            ("required", Value::Array(required)),
        ];
        let definition = Definition {
            name: name.to_owned(),
            description: description.to_owned(),
            parameters: Value::from_iter(parts),
        };
        Self {
            definition,
            delegates: false,
            touches_world: false,
            alias: None,
            run: Box::new(run),
        }
    }
}

/// A call's arguments. As in Go Nexus, a value of the wrong type counts as absent.
pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    /// Gives both names of an aliased parameter the value that will be used, so that a gate's
    /// rule about one cannot be dodged with the other.
    pub fn new(map: Map<String, Value>, alias: Option<[&str; 2]>) -> Self {
        let mut arguments = Self(map);
        let names = alias.iter().flatten();
        if let Some(value) = names
            .clone()
            .find_map(|name| arguments.text(name))
            .map(Value::from)
        {
            arguments
                .0
                .extend(names.map(|name| ((*name).to_owned(), value.clone())));
        }
        arguments
    }

    /// A string that is not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str, String> {
        self.text(name)
            .ok_or_else(|| format!("the `{name}` argument is required, as a string"))
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.as_f64()
    }
}
