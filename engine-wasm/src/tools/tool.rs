//! The shape of one tool.

use std::rc::Rc;
use std::time::Duration;

use nexus_contract::arguments;
use serde_json::{Map, Value, json};

use super::{Arguments, Tree};
use crate::context::{Context, Interrupt};
use crate::conversation::{ToolOutcome, ToolSpec};
use crate::executor::LocalFuture;
use crate::plugin::ModelAccess;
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

    pub fn path() -> Self {
        let about = "An absolute path, or one relative to the working folder, which `cd` does not change. `~` is not expanded.";
        Self::required("path", "string", about)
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
    /// More than the call is over.
    Interrupt(Interrupt),
}

impl Action {
    pub fn output(text: Text) -> Self {
        Self::Done(ToolOutcome::succeeded(text))
    }
}

pub struct Invocation<'a> {
    pub context: &'a Context,
    pub id: &'a str,
    pub arguments: &'a Arguments,
    /// The arguments as the model wrote them.
    pub argument_text: &'a str,
    /// The limit that a gate has set.
    pub time_limit: Option<Duration>,
    pub model_access: &'a dyn ModelAccess,
    /// The folder of the file tools.
    pub tree: Tree<'a>,
    /// A longer result loses its middle. A tool that can end at a better place should.
    pub max_result_bytes: usize,
}

impl Invocation<'_> {
    /// The arguments for another program, to which the spelling of a number may matter.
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
    /// Joins the system prompt of whoever is offered the tool, once for all the tools that share it.
    pub instructions: Option<Rc<Text>>,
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
        let has_free_schema = properties.values().any(|schema| schema["type"] == "object");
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
            has_free_schema,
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
            instructions: None,
            handler: Box::new(handler),
        }
    }
}
