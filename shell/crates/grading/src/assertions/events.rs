//! Go Nexus's assertions on the event stream. What they say about its bus is skipped.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use nexus_contract::events::Kind;
use nexus_record::journal::{Figures, KindOrigin, Line, SESSION_END, SESSION_START};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::assertion::{Assertion, Evidence, Range, is_as_expected, require};
use super::result::AssertionResult;
use super::tools::why_no_call_has;
use crate::checks::Checker;

const ON_THE_BUS: &str = "only Go Nexus's event bus has";

/// Whether only Go Nexus could meet the range. It starts each session twice.
fn needs_go_nexus(kind: &str, range: Range) -> bool {
    KindOrigin::of(kind) == KindOrigin::GoBus || kind == SESSION_START && range.least() > 1
}

/// Refuses a near miss of one of our types, and no other, since Go Nexus's plugins have many that we lack.
fn refuse_typos<'a>(kinds: impl IntoIterator<Item = &'a String>) -> Result<()> {
    for kind in kinds
        .into_iter()
        .filter(|kind| KindOrigin::of(kind) == KindOrigin::Unknown)
    {
        let is_near = |ours: &&&str| strsim::osa_distance(&kind.to_lowercase(), ours) <= 1;
        if let Some(ours) = Kind::NAMES.iter().find(is_near) {
            bail!("no event has the type {kind:?}; write {ours}");
        }
    }
    Ok(())
}

/// A ceiling on a type that no run emits could never be passed. Only a Go Nexus journal excuses one.
fn cap_on_nothing(kind: &str, range: Range, evidence: &Evidence) -> Option<AssertionResult> {
    let is_vain = range.least() == 0
        && KindOrigin::of(kind) == KindOrigin::Unknown
        && evidence.go_journal().is_none();
    is_vain.then(|| {
        AssertionResult::invalid(&format!(
            "no event has the type {kind:?}, so this checks nothing"
        ))
    })
}

#[derive(Serialize, Deserialize)]
pub struct Emitted {
    r#type: String,
    #[serde(default)]
    r#where: Map<String, Value>,
    count: Option<Range>,
}

impl Emitted {
    fn outcome(&self, evidence: &Evidence, range: Range) -> AssertionResult {
        if let Some(invalid) = cap_on_nothing(&self.r#type, range, evidence) {
            return invalid;
        }
        if needs_go_nexus(&self.r#type, range) {
            return AssertionResult::skipped(&format!("{ON_THE_BUS} {}", self.r#type));
        }
        let payloads = |lines: &[Line]| -> Vec<Map<String, Value>> {
            let lines = lines.iter().filter(|line| line.kind == self.r#type);
            lines.map(|line| line.parse().unwrap_or_default()).collect()
        };
        let legacy = evidence.go_journal();
        let ours = payloads(evidence.observed);
        let theirs = legacy
            .map(|golden| payloads(&golden.lines))
            .unwrap_or_default();
        let has = |payloads: &[_], name: &str| {
            payloads
                .iter()
                .any(|payload| field(payload, name).is_some())
        };
        let is_theirs_alone =
            |name: &&String| !ours.is_empty() && !has(&ours, name) && has(&theirs, name);
        if let Some(name) = self.r#where.keys().find(is_theirs_alone) {
            return AssertionResult::skipped(&format!(
                "only Go Nexus's {} has the field {name}",
                self.r#type
            ));
        }
        let fields = Kind::named(&self.r#type).map(Kind::fields);
        let is_unknown = |name: &&String| {
            !has(&ours, name)
                && fields.map_or(!ours.is_empty(), |fields| {
                    !fields.iter().any(|field| field.eq_ignore_ascii_case(name))
                })
        };
        if let Some(name) = self.r#where.keys().find(is_unknown) {
            let known = fields
                .map(|fields| format!("; it has {}", fields.join(", ")))
                .unwrap_or_default();
            return AssertionResult::invalid(&format!(
                "{} has no field {name}{known}",
                self.r#type
            ));
        }
        let is_ban_on_a_call = range.least() == 0
            && legacy.is_none()
            && matches!(
                Kind::named(&self.r#type),
                Some(Kind::ToolInvoke | Kind::ToolResult | Kind::ToolRefused)
            );
        let tool = field(&self.r#where, "name")
            .and_then(Value::as_str)
            .filter(|_| is_ban_on_a_call);
        if let Some(why) = tool.and_then(|tool| why_no_call_has(tool, evidence)) {
            return evidence.vacuous(&why);
        }
        let matches = |payload: &&Map<String, Value>| {
            self.r#where.iter().all(|(name, wanted)| {
                field(payload, name).is_some_and(|found| is_as_expected(found, wanted))
            })
        };
        let count = ours.iter().filter(matches).count() as u64;
        AssertionResult::of(
            range.complaint(&format!("matching {} events", self.r#type), count),
            json!({ "count": count, "type": self.r#type }),
        )
    }
}

fn field<'a>(payload: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    payload
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

impl Assertion for Emitted {
    fn validate(&self) -> Result<()> {
        require(
            !self.count.is_some_and(Range::admits_all),
            "a `min` above 0 or a `max` in `count`",
        )?;
        require(!self.r#type.is_empty(), "a `type`").and(refuse_typos([&self.r#type]))
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        self.outcome(evidence, self.count.unwrap_or(Range::AT_LEAST_ONE))
    }
}

#[derive(Serialize, Deserialize)]
pub struct NotEmitted(Emitted);

impl Assertion for NotEmitted {
    fn validate(&self) -> Result<()> {
        let (kind, count) = (&self.0.r#type, self.0.count);
        ensure!(count.is_none(), "it takes no `count`");
        ensure!(
            KindOrigin::of(kind) == KindOrigin::Ours,
            "no event has the type {kind:?}"
        );
        Ok(())
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        self.0.outcome(evidence, Range::NEVER)
    }
}

#[derive(Serialize, Deserialize)]
pub struct CountBounds {
    bounds: BTreeMap<String, Range>,
}

impl Assertion for CountBounds {
    fn validate(&self) -> Result<()> {
        require(
            !self.bounds.values().all(|range| range.admits_all()),
            "at least one entry in `bounds`, with a `min` above 0 or a `max`",
        )
        .and(refuse_typos(self.bounds.keys()))
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let mut bounds = self.bounds.iter();
        if let Some(invalid) = bounds.find_map(|(kind, it)| cap_on_nothing(kind, *it, evidence)) {
            return invalid;
        }
        let seen = Figures::of(evidence.observed).counts;
        let (skipped, checked): (Vec<_>, Vec<_>) = self
            .bounds
            .iter()
            .partition(|(kind, range)| needs_go_nexus(kind, **range));
        let counts: BTreeMap<_, _> = checked
            .iter()
            .map(|(kind, _)| (*kind, seen.get(*kind).copied().unwrap_or(0)))
            .collect();
        let complaints = checked
            .iter()
            .filter_map(|(kind, range)| range.complaint(kind, counts[kind]));
        let outcome = AssertionResult::of(complaints, json!({ "counts": counts }));
        noting(
            outcome,
            skipped.iter().map(|(kind, _)| kind.as_str()).collect(),
            checked.iter().all(|(_, range)| range.admits_all()),
        )
    }
}

fn noting(
    mut outcome: AssertionResult,
    skipped: Vec<&str>,
    nothing_checked: bool,
) -> AssertionResult {
    if !skipped.is_empty() {
        let note = AssertionResult::skipped(&format!("{ON_THE_BUS} {}", skipped.join(", ")));
        if nothing_checked {
            return note;
        }
        if outcome.pass {
            outcome.partly_skipped = true;
            outcome.message = note.message;
        }
        outcome.diagnostics["skipped"] = skipped.into();
    }
    outcome
}

fn fits_a_sequence(kind: &str) -> bool {
    KindOrigin::of(kind) != KindOrigin::GoBus && kind != SESSION_START
}

/// The kinds of `lines`, kept to `filter`. With no filter, our own kinds count only if `named`.
fn sequence<'a>(
    lines: &'a [Line],
    filter: &[String],
    named: impl Fn(&str) -> bool,
) -> Vec<&'a str> {
    let kinds = lines
        .iter()
        .filter(|line| !line.is_effect())
        .map(|line| line.kind.as_str())
        .filter(|kind| fits_a_sequence(kind));
    let counts = |kind| !Kind::named(kind).is_some_and(Kind::is_unknown_to_go_nexus) || named(kind);
    let is_kept = |kind: &str| filter.iter().any(|kept| kept == kind);
    Vec::from_iter(kinds.filter(|kind| is_kept(kind) || filter.is_empty() && counts(kind)))
}

#[derive(Serialize, Deserialize)]
pub struct StrictSequence {
    pattern: Vec<String>,
    #[serde(default)]
    filter: Vec<String>,
}

impl Assertion for StrictSequence {
    fn validate(&self) -> Result<()> {
        require(!self.pattern.is_empty(), "at least one entry in `pattern`")
            .and(refuse_typos(&self.filter))
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let (pattern, mut skipped): (Vec<_>, Vec<_>) = self
            .pattern
            .iter()
            .map(String::as_str)
            .partition(|kind| fits_a_sequence(kind));
        skipped.sort_unstable();
        skipped.dedup();
        let observed = sequence(evidence.observed, &self.filter, |kind| {
            pattern.contains(&kind)
        });
        let complaint = (0..pattern.len().max(observed.len()))
            .find(|at| pattern.get(*at) != observed.get(*at))
            .map(|at| {
                let [expected, found] =
                    [&pattern, &observed].map(|kinds| kinds.get(at).copied().unwrap_or("the end"));
                format!("event {} is {found}, and {expected} was expected", at + 1)
            });
        let diagnostics = json!({ "observed": observed, "pattern": pattern });
        let outcome = AssertionResult::of(complaint, diagnostics);
        noting(outcome, skipped, pattern.is_empty())
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SequenceDistance {
    threshold: f64,
    filter: Vec<String>,
}

impl Assertion for SequenceDistance {
    fn validate(&self) -> Result<()> {
        ensure!(
            (0.0..1.0).contains(&self.threshold),
            "`threshold` must be from 0 to below 1, which any run would meet"
        );
        let is_real = |kind: &String| KindOrigin::of(kind) != KindOrigin::Unknown;
        refuse_typos(&self.filter)?;
        require(
            self.filter.is_empty() || self.filter.iter().any(is_real),
            "a type in `filter` that events have",
        )
    }

    fn needs_recording(&self) -> bool {
        true
    }

    fn apply(&self, evidence: &Evidence, _: &mut Checker) -> AssertionResult {
        let Some(golden) = evidence.golden else {
            return AssertionResult::skipped("there is no recording to compare with");
        };
        // A hand-built journal leaves out whole kinds, which say nothing about the case.
        let recorded = Figures::of(&golden.lines).counts;
        let is_ours = golden.header.nexus.is_some();
        let [observed, golden] = [evidence.observed, &golden.lines].map(|lines| {
            let mut kinds = sequence(lines, &self.filter, |_| is_ours);
            kinds.retain(|kind| {
                let optional = [Kind::LlmRequest, Kind::ToolRegister].map(Kind::name);
                let is_optional = optional.contains(kind) || *kind == SESSION_END;
                is_ours || recorded.contains_key(*kind) || !is_optional
            });
            kinds
        });
        let distance = strsim::generic_levenshtein(&observed, &golden);
        let ratio = distance as f64 / observed.len().max(golden.len()).max(1) as f64;
        let threshold = self.threshold;
        let complaint = (ratio > threshold).then(|| {
            format!("the sequences differ by {ratio:.3}, over the threshold of {threshold}")
        });
        let diagnostics = json!({
            "observed_len": observed.len(), "golden_len": golden.len(), "distance": distance, "ratio": ratio, "threshold": self.threshold,
        });
        let kinds = self.filter.iter().map(String::as_str);
        let skipped: Vec<_> = kinds.filter(|kind| !fits_a_sequence(kind)).collect();
        let nothing_checked = skipped.len() == self.filter.len();
        noting(
            AssertionResult::of(complaint, diagnostics),
            skipped,
            nothing_checked,
        )
    }
}
