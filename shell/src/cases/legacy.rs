//! Replays a Go Nexus journal, which holds replies and results but not what led to them.

use nexus_contract::events::{Event, Input, LlmRequest, LlmResponse, ToolName, ToolResult};

use crate::journal::{Journal, Line};
use crate::wasm::Script;

const TOOL_REGISTER: &str = "tool.register";
const MEDIA_TOOLS: [&str; 2] = ["read_image", "read_document"];

fn of_kind<'a>(journal: &'a Journal, kind: &'a str) -> impl Iterator<Item = &'a Line> {
    journal.lines.iter().filter(move |line| line.kind == kind)
}

pub fn inputs(journal: &Journal) -> Vec<String> {
    of_kind(journal, Input::KIND)
        .filter_map(|line| line.parse::<Input>().ok())
        .map(|input| input.content)
        .collect()
}

pub fn script(journal: &Journal) -> Script {
    // The gates run again, and make their own results.
    let ran = |line: &&Line| {
        !line
            .parse::<ToolResult>()
            .is_ok_and(|result| result.error.starts_with("Tool call vetoed"))
    };
    Script {
        responses: of_kind(journal, LlmResponse::KIND)
            .map(|line| line.payload().to_owned())
            .collect(),
        results: of_kind(journal, ToolResult::KIND)
            .filter(ran)
            .map(|line| line.payload().to_owned())
            .collect(),
    }
}

/// Removes the two differences that have nothing to do with the case: Go Nexus journals no
/// request for a mock, and it registers two media tools that we lack.
pub fn align(observed: &mut Vec<Line>, golden: &Journal) {
    if of_kind(golden, LlmRequest::KIND).next().is_none()
        && of_kind(golden, "before:llm.request").next().is_some()
    {
        observed.retain(|line| line.kind != LlmRequest::KIND);
    }
    let media = of_kind(golden, TOOL_REGISTER).filter(|line| {
        line.parse::<ToolName>()
            .is_ok_and(|tool| MEDIA_TOOLS.contains(&tool.name.as_str()))
    });
    if let Some(first) = observed.iter().position(|line| line.kind == TOOL_REGISTER) {
        observed.splice(first..first, media.cloned());
    }
}
