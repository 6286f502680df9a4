//! The session's tools, and the results that a Go Nexus journal recorded for them.

use std::rc::Rc;

use nexus_contract::events::ToolResult;

use super::Tool;
use crate::host::Script;
use crate::providers::Outcome;
use crate::text::Text;

pub struct Toolbox {
    pub tools: Vec<Rc<Tool>>,
    recorded: Option<Vec<ToolResult>>,
}

impl Toolbox {
    pub fn new(tools: Vec<Tool>, script: Option<&Script>) -> Self {
        let parse = |script: &Script| {
            script
                .results
                .iter()
                .filter_map(|result| serde_json::from_str(result).ok())
                .collect()
        };
        Self {
            tools: tools.into_iter().map(Rc::new).collect(),
            recorded: script.map(parse),
        }
    }

    pub fn find(&self, name: &str) -> Option<Rc<Tool>> {
        self.tools
            .iter()
            .find(|tool| tool.definition.name == name)
            .cloned()
    }

    pub fn is_scripted(&self) -> bool {
        self.recorded.is_some()
    }

    /// The tool's next recorded result. Hand-built journals may leave the name out.
    pub fn take_recorded(&mut self, name: &str) -> Option<Outcome> {
        let recorded = self.recorded.as_mut()?;
        let result = recorded.remove(
            recorded
                .iter()
                .position(|result| result.name == name || result.name.is_empty())?,
        );
        Some(Outcome {
            output: Text::given(result.output),
            error: Some(result.error).filter(|error| !error.is_empty()),
        })
    }
}
