//! Replays a Go Nexus journal, which holds replies and results but not what led to them.

use nexus_contract::events::{Input, Kind, ToolDefinition, ToolResult};
use nexus_record::GoScript;
use nexus_record::journal::{Journal, Line};

const MEDIA_TOOLS: [&str; 2] = ["read_image", "read_document"];

fn of_kind(journal: &Journal, kind: Kind) -> impl Iterator<Item = &Line> {
    journal.lines.iter().filter(move |line| line.is(kind))
}

pub fn inputs(journal: &Journal) -> Vec<String> {
    of_kind(journal, Kind::Input)
        .filter_map(|line| line.parse::<Input>().ok())
        .map(|input| input.content)
        .collect()
}

pub fn script(journal: &Journal) -> GoScript {
    // The gates run again, and make their own results.
    let ran = |line: &&Line| {
        !line
            .parse::<ToolResult>()
            .is_ok_and(|result| result.error.starts_with("Tool call vetoed"))
    };
    GoScript {
        responses: of_kind(journal, Kind::LlmResponse)
            .map(|line| line.payload().to_owned())
            .collect(),
        results: of_kind(journal, Kind::ToolResult)
            .filter(ran)
            .map(|line| line.payload().to_owned())
            .collect(),
    }
}

/// Removes the two differences that have nothing to do with the case: Go Nexus journals no
/// request for a mock, and it registers two media tools that we lack.
pub fn align(observed: &mut Vec<Line>, golden: &Journal) {
    let was_mocked = of_kind(golden, Kind::LlmRequest).next().is_none()
        && golden
            .lines
            .iter()
            .any(|line| line.kind == "before:llm.request");
    if was_mocked {
        observed.retain(|line| !line.is(Kind::LlmRequest));
    }
    let media = of_kind(golden, Kind::ToolRegister).filter(|line| {
        line.parse::<ToolDefinition>()
            .is_ok_and(|tool| MEDIA_TOOLS.contains(&tool.name.as_str()))
    });
    if let Some(first) = observed.iter().position(|line| line.is(Kind::ToolRegister)) {
        observed.splice(first..first, media.cloned());
    }
}
