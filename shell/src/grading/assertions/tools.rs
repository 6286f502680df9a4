//! Assertions on tool calls.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nexus_contract::arguments;
use nexus_contract::events::{Kind, ToolDefinition, ToolInvoke};
use nexus_contract::tally::ListedCall;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::{Assertion, AssertionResult, Checker, Evidence, Range, is_as_expected, printed};
use crate::journal::Line;
use crate::wasm::Patterns;

fn object(arguments: Option<&RawValue>) -> Map<String, Value> {
    arguments
        .and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parity {
    count_tolerance: u64,
    arg_keys: bool,
}

#[derive(Default)]
struct Use {
    count: u64,
    keys: BTreeSet<String>,
}

fn uses(lines: &[Line]) -> BTreeMap<String, Use> {
    let mut uses = BTreeMap::<_, Use>::new();
    for invoke in lines
        .iter()
        .filter(|line| line.is(Kind::ToolInvoke))
        .filter_map(|line| line.parse::<ToolInvoke>().ok())
    {
        let tool = uses.entry(invoke.name).or_default();
        tool.count += 1;
        tool.keys.extend(
            object(invoke.arguments.as_deref())
                .into_iter()
                .map(|(key, _)| key)
                .filter(|key| key != "_raw"),
        );
    }
    uses
}

impl Assertion for Parity {
    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let Some(golden) = evidence.golden else {
            return AssertionResult::skipped("there is no recording to compare with");
        };
        let (observed, golden, unused) =
            (uses(evidence.observed), uses(&golden.lines), Use::default());
        let complaints = observed
            .keys()
            .chain(golden.keys())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(|tool| {
                let [now, then] =
                    [&observed, &golden].map(|uses| uses.get(tool).unwrap_or(&unused));
                if now.count.abs_diff(then.count) > self.count_tolerance {
                    return Some(format!(
                        "{tool} ran {} times, and {} in the recording",
                        now.count, then.count
                    ));
                }
                (self.arg_keys && now.keys != then.keys).then(|| {
                    format!(
                        "{tool} got the arguments {:?}, and {:?} in the recording",
                        now.keys, then.keys
                    )
                })
            });
        let counts = |uses: &BTreeMap<String, Use>| {
            Value::from_iter(uses.iter().map(|(tool, used)| (tool.clone(), used.count)))
        };
        AssertionResult::of(
            complaints,
            json!({ "observed_counts": counts(&observed), "golden_counts": counts(&golden) }),
        )
    }
}

/// Selects among the calls that a model asked for, refused ones included.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Called {
    tool: String,
    /// Each must equal the call's argument of that name.
    #[serde(default)]
    args: Map<String, Value>,
    /// Each must be found in it.
    #[serde(default)]
    args_regex: BTreeMap<String, String>,
    count: Option<Range>,
}

impl Called {
    fn count_among(&self, calls: &[ListedCall]) -> Result<u64> {
        let mut matching: Vec<_> = calls
            .iter()
            .filter(|call| call.tool == self.tool)
            .map(arguments_of)
            .collect();
        matching.retain(|arguments| {
            self.args.iter().all(|(name, wanted)| {
                arguments
                    .get(name)
                    .is_some_and(|given| is_as_expected(given, wanted))
            })
        });
        for (name, regex) in &self.args_regex {
            matching.retain(|arguments| arguments.contains_key(name));
            let values: Vec<_> = matching
                .iter()
                .map(|arguments| printed(&arguments[name]))
                .collect();
            let mut found = Patterns::search(
                regex,
                &values.iter().map(String::as_str).collect::<Vec<_>>(),
            )?
            .into_iter();
            matching.retain(|_| found.next() == Some(true));
        }
        Ok(matching.len() as u64)
    }

    fn outcome(
        &self,
        calls: &[ListedCall],
        complain: impl FnOnce(u64) -> Option<String>,
    ) -> AssertionResult {
        match self.count_among(calls) {
            Ok(count) => AssertionResult::of(
                complain(count),
                json!({ "tool": self.tool, "count": count }),
            ),
            Err(error) => AssertionResult::error(&error),
        }
    }
}

fn arguments_of(call: &ListedCall) -> Map<String, Value> {
    let mut given = object(call.args.as_deref());
    arguments::fill_aliases(&call.tool, &mut given);
    given
}

impl Assertion for Called {
    fn validate(&self) -> Result<()> {
        self.count_among(&[]).map(drop)
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let range = self.count.map_or(Range::AT_LEAST_ONE, |range| Range {
            min: range.min.max(1),
            ..range
        });
        self.outcome(&evidence.response.tool_calls, |count| {
            range.complaint(&format!("matching calls to {}", self.tool), count)
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct NotCalled(Called);

impl Assertion for NotCalled {
    fn validate(&self) -> Result<()> {
        anyhow::ensure!(self.0.count.is_none(), "it takes no `count`");
        self.0.validate()
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let complain = |count| {
            (count > 0).then(|| {
                format!(
                    "matching calls to {}: {count}, and none expected",
                    self.0.tool
                )
            })
        };
        let mut outcome = self.0.outcome(&evidence.response.tool_calls, complain);
        let registered = evidence
            .observed
            .iter()
            .filter(|line| line.is(Kind::ToolRegister));
        let tools: Vec<_> = registered
            .filter_map(|line| Some(line.parse::<ToolDefinition>().ok()?.name))
            .collect();
        let wanted = &self.0.tool;
        if outcome.pass && !tools.contains(wanted) {
            // A config may well lack a tool that it must not call, so only a near miss fails.
            let is_near = |tool: &String| strsim::osa_distance(tool, &wanted.to_lowercase()) <= 1;
            outcome.pass = !tools.iter().any(is_near);
            outcome.partly_skipped = outcome.pass;
            outcome.message = format!(
                "the agent has no tool named {wanted}, only [{}]",
                tools.join(", ")
            );
        }
        outcome
    }
}
