//! Assertions on tool calls.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nexus_base::{Cause, clip};
use nexus_contract::arguments::{self, BUILT_IN_TOOLS};
use nexus_contract::events::{Kind, ToolDefinition, ToolInvoke};
use nexus_contract::tally::ListedCall;
use nexus_host::Patterns;
use nexus_record::journal::Line;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::assertion::{Assertion, Evidence, Range, is_as_expected, printed, require};
use super::result::AssertionResult;
use crate::checks::Checker;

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
        let keys = object(invoke.arguments.as_deref())
            .into_iter()
            .map(|it| it.0);
        tool.keys.extend(keys.filter(|key| key != "_raw"));
    }
    uses
}

impl Assertion for Parity {
    fn needs_recording(&self) -> bool {
        true
    }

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
    /// Values, each of which must equal the call's argument of that name.
    #[serde(default)]
    args: Map<String, Value>,
    /// Patterns, each of which must be found in that argument.
    #[serde(default)]
    args_regex: BTreeMap<String, String>,
    count: Option<Range>,
}

impl Called {
    /// How many calls must match: at least one, unless it says otherwise.
    fn range(&self) -> Range {
        match self.count.unwrap_or_default() {
            range @ Range {
                min: None,
                max: None | Some(1..),
            } => Range {
                min: Some(1),
                ..range
            },
            range => range,
        }
    }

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

    fn outcome(&self, evidence: &Evidence, range: Range) -> AssertionResult {
        let calls = &evidence.response.tool_calls;
        let outcome = match self.count_among(calls) {
            Ok(count) => AssertionResult::of(
                range.complaint(&format!("matching calls to {}", self.tool), count),
                json!({ "tool": self.tool, "count": count }),
            ),
            Err(error) => AssertionResult::error(&error, Cause::Internal),
        };
        match self.why_nothing_matches(evidence) {
            Some(why) if outcome.pass => evidence.vacuous(&why),
            _ => outcome,
        }
    }

    /// Why no call can match, if it names a tool or an argument that the agent does not have, and that
    /// no call had.
    fn why_nothing_matches(&self, evidence: &Evidence) -> Option<String> {
        let Some(tool) = offered(evidence).find(|tool| tool.name == self.tool) else {
            return why_no_call_has(&self.tool, evidence);
        };
        let calls = evidence
            .response
            .tool_calls
            .iter()
            .filter(|call| call.tool == self.tool);
        let given: Vec<_> = calls.map(arguments_of).collect();
        let schema = tool.schema();
        let declared = schema["properties"]
            .as_object()
            .filter(|names| !names.is_empty())?;
        let is_known = |name: &&String| {
            declared
                .keys()
                .any(|known| arguments::are_one(&self.tool, known, name))
                || given.iter().any(|arguments| arguments.contains_key(*name))
        };
        let unknown = self
            .args
            .keys()
            .chain(self.args_regex.keys())
            .find(|name| !is_known(name))?;
        let is_open = schema
            .get("additionalProperties")
            .is_some_and(|more| *more != false);
        let names: Vec<_> = declared.keys().map(String::as_str).collect();
        (!is_open).then(|| {
            format!(
                "{} has no argument {unknown}, only [{}]",
                self.tool,
                names.join(", ")
            )
        })
    }
}

fn offered(evidence: &Evidence) -> impl Iterator<Item = ToolDefinition> {
    let registered = evidence
        .observed
        .iter()
        .filter(|line| line.is(Kind::ToolRegister));
    registered.filter_map(|line| line.parse().ok())
}

/// Why no call can match, if the agent has no tool of this name, and called none.
pub fn why_no_call_has(name: &str, evidence: &Evidence) -> Option<String> {
    let names: Vec<_> = offered(evidence).map(|tool| tool.name).collect();
    let has_namesake = names
        .iter()
        .any(|other| other.ends_with(&format!("__{name}")));
    // A config may well lack one of our tools that it must not call.
    let is_real = names.iter().any(|other| other == name)
        || (evidence.response.tool_calls.iter()).any(|call| call.tool == name)
        || BUILT_IN_TOOLS.contains(&name) && !has_namesake && !evidence.is_of_program();
    (!is_real).then(|| {
        format!(
            "the agent has no tool named {name}, only [{}]",
            names.join(", ")
        )
    })
}

fn arguments_of(call: &ListedCall) -> Map<String, Value> {
    let mut given = object(call.args.as_deref());
    arguments::fill_aliases(&call.tool, &mut given);
    given
}

impl Assertion for Called {
    fn validate(&self) -> Result<()> {
        require(
            !self.range().admits_all(),
            "a `min` above 0 or a `max` in `count`",
        )?;
        self.count_among(&[]).map(drop)
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        self.outcome(evidence, self.range())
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
        self.0.outcome(evidence, Range::NEVER)
    }
}

/// Calls to these tools, in this order.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    tools: Vec<String>,
    /// Whether there may be no other call before, between or after them.
    #[serde(default)]
    exact: bool,
}

impl Assertion for Order {
    fn validate(&self) -> Result<()> {
        require(self.exact || !self.tools.is_empty(), "some `tools`")
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let calls = Vec::from_iter(
            evidence
                .response
                .tool_calls
                .iter()
                .map(|it| it.tool.as_str()),
        );
        let mut later = calls.iter();
        let holds = self.tools.iter().all(|tool| later.any(|call| call == tool))
            && (!self.exact || calls.len() == self.tools.len());
        let complaint = (!holds).then(|| {
            format!(
                "the calls were [{}], and {}[{}] expected",
                clip(&calls.join(", ")),
                if self.exact { "exactly " } else { "" },
                self.tools.join(", ")
            )
        });
        AssertionResult::of(complaint, json!({ "calls": calls }))
    }
}
