//! Routes by rules over who asks, and what for.

use std::cmp::Ordering;

use serde_json::{Map, Value};

use super::{Decision, Facts, Router, Routing};
use crate::plugin::{Boot, Invalid, Plugin};

const TASK_KINDS: [&str; 8] = [
    "react_main",
    "plan",
    "planexec_step",
    "planexec_synthesize",
    "orchestrator_decompose",
    "orchestrator_synthesize",
    "subagent",
    "delegate",
];
const COMPARISONS: [(&str, Comparison); 5] = [
    ("lt", Ordering::is_lt),
    ("lte", Ordering::is_le),
    ("gt", Ordering::is_gt),
    ("gte", Ordering::is_ge),
    ("eq", Ordering::is_eq),
];

settings! {
    /// Picks each call's model by [rules](routing.md#rules).
    pub struct MetadataRouter {
        /// The first that matches applies.
        rules: Vec<Rule>,
        /// For a call that no rule matches, even one that names its own role.
        default_model: String,
        /// The role for a call that no rule matches, even one that names its own.
        default_role: String,
    }
}

settings! {
    struct Rule {
        /// For the journal. `rule#N` if unset, from 0.
        name: String,
        /// Conditions on `role`, `model`, `tags.NAME` or `metadata.NAME`, which must all hold.
        r#match: Map<String, Value>,
        /// A model's id.
        r#use: String,
        role: String,
        #[serde(skip)]
        conditions: Vec<(Fact, Test)>,
    }
}

type Comparison = fn(Ordering) -> bool;
type Fact = fn(&Facts) -> String;

enum Test {
    Is(String),
    Compares(Comparison, f64),
}

impl Plugin for MetadataRouter {
    type Part = Routing;

    fn install(mut self, boot: &mut Boot, routing: &mut Routing) -> Result<(), Invalid> {
        for (index, rule) in self.rules.iter_mut().enumerate() {
            let key = format!("rules[{index}]");
            if rule.r#match.is_empty() {
                return Err(Invalid::new(
                    key,
                    "needs a condition under `match`; for every call, use default_model or default_role",
                ));
            }
            if rule.r#use.is_empty() && rule.role.is_empty() {
                return Err(Invalid::new(
                    key,
                    "needs `use`, with a model's id, or `role`",
                ));
            }
            for (name, expected) in &rule.r#match {
                let key = format!("{key}.match.{name}");
                if name == "metadata.task_kind" && !TASK_KINDS.iter().any(|kind| expected == kind) {
                    boot.warn(
                        &key,
                        format!(
                            "no routed call is of this kind; use one of {}",
                            TASK_KINDS.join(", ")
                        ),
                    );
                }
                rule.conditions.push((
                    fact(boot, &key, name)?,
                    Test::of(expected).map_err(|cause| Invalid::new(&key, cause))?,
                ));
            }
            if rule.name.is_empty() {
                rule.name = format!("rule#{index}");
            }
            boot.wanted_models.push(rule.r#use.clone());
            if !rule.role.is_empty() {
                boot.want_role(&format!("{key}.role"), &rule.role);
            }
        }
        boot.wanted_models.push(self.default_model.clone());
        if !self.default_role.is_empty() {
            boot.want_role("default_role", &self.default_role);
        }
        routing.routers.push((boot.id.clone(), Box::new(self)));
        Ok(())
    }
}

fn fact(boot: &mut Boot, key: &str, name: &str) -> Result<Fact, Invalid> {
    Ok(match name {
        "role" => |facts| facts.role.to_owned(),
        "model" => |facts| facts.model.to_owned(),
        "tags.source_plugin" | "metadata._source" => |facts| facts.source.to_owned(),
        "metadata.task_kind" => |facts| facts.task_kind.to_owned(),
        "metadata.posture" => |facts| facts.posture.to_owned(),
        "metadata.iteration" => |facts| facts.iteration.to_string(),
        _ if name.starts_with("tags.") || name.starts_with("metadata.") => {
            boot.warn(key, "no call carries this, so it is always empty; calls have tags.source_plugin, metadata.task_kind, metadata.iteration and metadata.posture");
            |_| String::new()
        }
        _ => {
            return Err(Invalid::new(
                key,
                "unknown condition; use role, model, tags.NAME or metadata.NAME",
            ));
        }
    })
}

impl Test {
    fn of(expected: &Value) -> Result<Self, &'static str> {
        let test = match expected {
            Value::String(text) => Some(Self::Is(text.clone())),
            Value::Bool(flag) => Some(Self::Is(flag.to_string())),
            Value::Number(number) => number
                .as_f64()
                .map(|number| Self::Compares(Ordering::is_eq, number)),
            Value::Object(comparison) if comparison.len() == 1 => {
                COMPARISONS.into_iter().find_map(|(name, holds)| {
                    Some(Self::Compares(holds, comparison.get(name)?.as_f64()?))
                })
            }
            _ => None,
        };
        test.ok_or("must be a string, a number, or one of lt, lte, gt, gte and eq with a number, such as {gte: 3}")
    }

    fn passes(&self, actual: &str) -> bool {
        match self {
            Self::Is(expected) => actual == expected,
            Self::Compares(holds, bound) => actual
                .parse::<u64>()
                .is_ok_and(|actual| holds((actual as f64).total_cmp(bound))),
        }
    }
}

impl Router for MetadataRouter {
    fn decide(&self, facts: &Facts) -> Option<Decision<'_>> {
        let holds = |rule: &&Rule| {
            rule.conditions
                .iter()
                .all(|(fact, test)| test.passes(&fact(facts)))
        };
        let (rule, role, model) = match self.rules.iter().find(holds) {
            Some(rule) => (rule.name.as_str(), &rule.role, &rule.r#use),
            None => ("default", &self.default_role, &self.default_model),
        };
        (!role.is_empty() || !model.is_empty()).then_some(Decision { rule, role, model })
    }
}
