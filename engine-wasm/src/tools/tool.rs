//! The shape of one tool.

use std::time::Duration;

use nexus_contract::arguments;
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::conversation::{ToolOutcome, ToolSpec};
use crate::executor::LocalFuture;
use crate::text::Text;

pub struct Parameter {
    name: &'static str,
    required: bool,
    schema: Value,
    given: Vec<String>,
}

impl Parameter {
    pub fn required(name: &'static str, kind: &str, description: &str) -> Self {
        Self {
            name,
            required: true,
            schema: json!({ "type": kind, "description": description }),
            given: Vec::new(),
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

    /// Takes only these values, which come from the user.
    pub fn one_of_given(self, values: Vec<String>) -> Self {
        Self {
            given: values.clone(),
            ..self
        }
        .with("enum", values.into())
    }
}

/// What a call comes to.
pub enum Action {
    Done(ToolOutcome),
    /// The invocation's time limit ended it, with this output so far.
    OverTimeLimit(Text),
    Delegate(Delegation),
    /// The harness has ended the session.
    End,
}

impl Action {
    pub fn output(text: Text) -> Self {
        Self::Done(ToolOutcome::succeeded(text))
    }
}

/// A task for a subagent.
pub struct Delegation {
    pub task: String,
    pub prompt: Text,
    pub role: String,
}

pub struct Invocation<'a> {
    pub context: &'a Context,
    pub id: &'a str,
    pub arguments: &'a Arguments,
    /// As the model wrote them.
    pub argument_text: &'a str,
    /// From a gate.
    pub time_limit: Option<Duration>,
}

impl Invocation<'_> {
    /// For another program, to which the spelling of a number may matter.
    pub fn argument_json(&self) -> String {
        arguments::listed(self.argument_text)
            .map_or_else(|| "{}".to_owned(), |raw| raw.get().to_owned())
    }
}

/// An async closure, in a form that can be boxed. `Err` is a mistake for the model to mend.
pub trait Handler {
    fn handle<'a>(&'a self, call: &'a Invocation) -> LocalFuture<'a, Result<Action, String>>;
}

impl<F: AsyncFn(&Invocation) -> Result<Action, String>> Handler for F {
    fn handle<'a>(&'a self, call: &'a Invocation) -> LocalFuture<'a, Result<Action, String>> {
        Box::pin(self(call))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ToolKind {
    /// It needs nothing beyond the config.
    Internal,
    /// It reaches files or commands.
    Workspace,
    /// The harness or an MCP server answers it.
    Foreign,
    Subagent,
}

pub struct Tool {
    pub spec: ToolSpec,
    pub kind: ToolKind,
    pub handler: Box<dyn Handler>,
}

impl Tool {
    pub fn new(
        kind: ToolKind,
        name: &str,
        description: &Text,
        parameters: impl IntoIterator<Item = Parameter>,
        handler: impl AsyncFn(&Invocation) -> Result<Action, String> + 'static,
    ) -> Self {
        let (mut properties, mut required, mut given) =
            (Map::new(), Vec::new(), description.given_parts());
        for parameter in parameters {
            if parameter.required {
                required.push(parameter.name);
            }
            properties.insert(parameter.name.to_owned(), parameter.schema);
            given.extend(parameter.given);
        }
        // `json!` would copy the properties.
        let parts = [
            ("type", "object".into()),
            ("properties", properties.into()),
            ("required", Value::from(required)),
        ];
        let spec = ToolSpec {
            name: name.to_owned(),
            description: description.as_str().to_owned(),
            parameters: Value::from_iter(parts),
            given,
            is_foreign: false,
        };
        Self::from_spec(kind, spec, handler)
    }

    pub fn from_spec(
        kind: ToolKind,
        spec: ToolSpec,
        handler: impl AsyncFn(&Invocation) -> Result<Action, String> + 'static,
    ) -> Self {
        Self {
            spec,
            kind,
            handler: Box::new(handler),
        }
    }
}

/// A call's arguments. As in Go Nexus, a value of the wrong type counts as absent.
pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    pub fn parse(tool: &str, text: &str) -> Result<Self, String> {
        let mut map = arguments::parse(text)
            .map_err(|error| format!("the arguments must be a JSON object: {error}"))?;
        arguments::fill_aliases(tool, &mut map);
        Ok(Self(map))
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
