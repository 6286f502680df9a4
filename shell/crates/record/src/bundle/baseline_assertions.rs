//! The assertions that a new case starts with: that it goes on doing what it did.

use nexus_contract::events::Kind;

use crate::journal::{Figures, KindOrigin, SESSION_START, percentile};

pub fn yaml(figures: &Figures) -> String {
    let with_slack = |value: u64, divisor: u64| match value {
        0 => 0,
        _ => value.saturating_add((value / divisor).max(1)),
    };
    let mut counts = figures.counts.clone();
    counts.retain(|kind, _| kind != SESSION_START && KindOrigin::of(kind) == KindOrigin::Ours);

    let mut yaml = "deterministic:\n".to_owned();
    if !counts.is_empty() {
        yaml += "  - kind: event_count_bounds\n    bounds:\n";
        yaml.extend(
            counts
                .iter()
                .map(|(kind, count)| format!("      {kind}: {{min: {count}, max: {count}}}\n")),
        );
    }
    let tokens = figures.tokens;
    let (input, output) = (with_slack(tokens.input, 10), with_slack(tokens.output, 10));
    yaml += &format!(
        "  - kind: token_budget\n    max_input_tokens: {input}\n    max_output_tokens: {output}\n    per_turn: false\n"
    );

    let [p50, p95] = [50, 95].map(|rank| with_slack(percentile(&figures.turn_durations, rank), 2));
    yaml += &format!("  - kind: latency\n    p50_ms: {p50}\n    p95_ms: {p95}\n");
    if counts.contains_key(Kind::ToolInvoke.name()) {
        yaml += "  - kind: tool_invocation_parity\n    count_tolerance: 0\n    arg_keys: true\n";
    }
    yaml + "semantic: []\n"
}
