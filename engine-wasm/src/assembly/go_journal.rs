//! Replays a journal that Go Nexus wrote. It holds the models' replies and the tools' results, but
//! not what led to them, so these stand in for the real ones and all else runs as usual.

use std::collections::VecDeque;

use nexus_contract::events::LlmResponse;

use super::parts::Parts;
use crate::host::Script;
use crate::providers::CannedReplies;

pub fn stand_in(script: &Script, parts: &mut Parts) -> Result<(), String> {
    let replies = script
        .responses
        .iter()
        .map(|payload| serde_json::from_str(payload))
        .collect::<Result<VecDeque<LlmResponse>, _>>();
    let mut replies =
        replies.map_err(|error| format!("a recorded llm.response is malformed: {error}"))?;
    // The plugin that asked for these is dropped here.
    replies.retain(|reply| reply.metadata.task_kind != "hitl_synthesize");
    parts.stand_ins.replies = Some(CannedReplies::from_go_journal(replies));
    parts.stand_ins.human.away = false;
    let results = script
        .results
        .iter()
        .filter_map(|payload| serde_json::from_str(payload).ok());
    parts.toolbox.answer_from(results.collect());
    Ok(())
}
