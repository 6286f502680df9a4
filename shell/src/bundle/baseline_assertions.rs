//! The assertions that a new case starts with: that it goes on doing what it did.

use nexus_contract::events::{Event, ToolInvoke};

use crate::journal::measure::{self, Standing};
use crate::journal::{Line, SESSION_START};

pub fn yaml(lines: &[Line]) -> String {
    let with_slack = |value: u64, divisor: u64| {
        if value == 0 {
            0
        } else {
            value.saturating_add((value / divisor).max(1))
        }
    };
    let mut counts = measure::counts(lines);
    counts.retain(|kind, _| kind != SESSION_START && measure::standing(kind) == Standing::Written);

    let mut yaml = "deterministic:\n".to_owned();
    if !counts.is_empty() {
        yaml += "  - kind: event_count_bounds\n    bounds:\n";
        yaml.extend(
            counts
                .iter()
                .map(|(kind, count)| format!("      {kind}: {{min: {count}, max: {count}}}\n")),
        );
    }
    let tokens = measure::tokens(lines);
    let (input, output) = (with_slack(tokens.input, 10), with_slack(tokens.output, 10));
    yaml += &format!(
        "  - kind: token_budget\n    max_input_tokens: {input}\n    max_output_tokens: {output}\n    per_turn: false\n"
    );
    let durations = measure::turn_durations(lines);
    let [p50, p95] = [50, 95].map(|rank| with_slack(measure::percentile(&durations, rank), 2));
    yaml += &format!("  - kind: latency\n    p50_ms: {p50}\n    p95_ms: {p95}\n");
    if counts.contains_key(ToolInvoke::KIND) {
        yaml += "  - kind: tool_invocation_parity\n    count_tolerance: 0\n    arg_keys: true\n";
    }
    yaml + "semantic: []\n"
}
