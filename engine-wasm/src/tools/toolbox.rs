//! The session's tools.

use std::cell::RefCell;

use nexus_contract::events::ToolResult;

use super::postures::Posture;
use super::{Invocation, Tool, ToolKind};
use crate::conversation::ToolOutcome;
use crate::host::Layers;
use crate::text::Text;

#[derive(Default)]
pub struct Toolbox {
    tools: Vec<Tool>,
    /// Recorded results. Each replaces the outcome of one call.
    recorded: RefCell<Vec<ToolResult>>,
    pub max_result_bytes: usize,
    /// Where `nexus.tool.file` works. Other tools that take a path work there too.
    pub layers: Layers,
    pub(super) postures: Vec<Posture>,
}

impl Toolbox {
    /// A later tool of the same name replaces the earlier one.
    pub fn add(&mut self, tool: Tool) {
        self.tools
            .retain(|earlier| earlier.spec.name != tool.spec.name);
        self.tools.push(tool);
    }

    /// The error is the name, if that is taken.
    pub fn add_new(&mut self, tool: Tool) -> Result<(), String> {
        if self.find(&tool.spec.name).is_some() {
            return Err(tool.spec.name);
        }
        self.tools.push(tool);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter()
    }

    pub fn find(&self, name: &str) -> Option<&Tool> {
        self.iter().find(|tool| tool.spec.name == name)
    }

    /// Has these results answer the calls from now on, so that no tool reaches the workspace.
    pub fn answer_from(&mut self, results: Vec<ToolResult>) {
        self.recorded = results.into();
        for tool in self
            .tools
            .iter_mut()
            .filter(|tool| tool.kind == ToolKind::Workspace)
        {
            let missing = format!("the journal has no further result for {}", tool.spec.name);
            tool.handler = Box::new(async move |_: &Invocation| Err(missing.clone()));
        }
    }

    /// The tool's next recorded result. Hand-built journals may leave the name out.
    pub fn take_recorded(&self, name: &str) -> Option<ToolOutcome> {
        let mut recorded = self.recorded.borrow_mut();
        let position = recorded
            .iter()
            .position(|result| result.name == name || result.name.is_empty())?;
        let ToolResult { output, error, .. } = recorded.remove(position);
        Some(ToolOutcome {
            output: Text::given(output),
            error: (!error.is_empty()).then_some(error),
            ..ToolOutcome::default()
        })
    }
}
