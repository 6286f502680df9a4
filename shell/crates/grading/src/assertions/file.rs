//! Reads `assertions.yaml`. Go Nexus passes over unknown keys, so its cases may have any. But one
//! that may be an assertion, misplaced or misspelt, would let every answer pass, and is refused.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Cause, Folder, LARGE_FILE, SMALL_FILE, Warnings, folder, text};
use nexus_contract::json::drop_needless_points;
use nexus_record::bundle::{ASSERTIONS_FILE, CASE_FILE, INPUTS_FILE};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::assertion::Assertion;
use super::list::{Assertions, KINDS};
use super::written;
use crate::rubric::{Rubric, SEES_CALLS};

const MAX_ASSERTIONS: usize = 1000;
const LISTS: [&str; 2] = ["deterministic", "semantic"];
/// Wherever one of these stands, an assertion was meant.
const TELLING_KEYS: [&str; 29] = [
    "arg_keys",
    "args",
    "args_regex",
    "assertions",
    "bounds",
    "contains",
    "contains_any",
    "count",
    "count_tolerance",
    "equals",
    "expect",
    "expected",
    "json_schema",
    "kind",
    "max",
    "max_input_tokens",
    "max_output_tokens",
    "max_usd",
    "min",
    "not_contains",
    "not_equals",
    "not_regex",
    "p50_ms",
    "p95_ms",
    "regex",
    "rubric",
    "threshold",
    "tolerance",
    "where",
];

type Spec = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(expecting = "a mapping with the lists `deterministic` and `semantic`")]
struct File {
    deterministic: Option<Vec<Spec>>,
    semantic: Option<Vec<Value>>,
    #[serde(flatten)]
    others: Spec,
}

impl Assertions {
    /// What is wrong with the assertions themselves is a [`Cause::InvalidCheck`].
    pub fn load(case: &Folder) -> Result<Self> {
        let text = case.text(ASSERTIONS_FILE, SMALL_FILE)?;
        let about = case.yaml(CASE_FILE, SMALL_FILE)?;
        let inputs = case.yaml(INPUTS_FILE, LARGE_FILE).unwrap_or_default();
        let read = || {
            refuse_lists(CASE_FILE, &about)?;
            refuse_lists(INPUTS_FILE, &inputs)?;
            let path = case.path().join(ASSERTIONS_FILE);
            let name = path.display().to_string();
            Self::of_tree(
                parse_as_written(&text, &path)?,
                &name,
                Warnings::new(Some(&name)),
            )
        };
        read().map_err(|error| Cause::InvalidCheck.error(format!("{error:#}")))
    }

    /// A request's `checks`, which are read as a case's `deterministic` list is.
    pub fn of_request(list: &str, label: Option<&str>) -> Result<Self> {
        let mut tree: serde_yaml::Value =
            nexus_contract::json::from_python(list).context("checks")?;
        let specs: Vec<Spec> = written::restore(&mut tree, list)
            .and_then(|()| serde_yaml::from_value(tree))
            .context("checks")?;
        ensure!(
            specs.len() <= MAX_ASSERTIONS,
            "there are over {MAX_ASSERTIONS} checks"
        );
        let mut warnings = Warnings::new(label);
        let read = |(index, spec)| {
            let (kind, assertion) =
                read_assertion(spec, &mut warnings).with_context(|| format!("checks[{index}]"))?;
            ensure!(
                !assertion.needs_recording(),
                "checks[{index}]: {kind} needs a case's recording to compare with, so here it would check nothing"
            );
            ensure!(
                !assertion.only_measures(),
                "checks[{index}]: {kind} has no limit above 0, so it would check nothing"
            );
            Ok((kind, assertion))
        };
        Ok(Self {
            deterministic: specs
                .into_iter()
                .enumerate()
                .map(read)
                .collect::<Result<_>>()?,
            rubrics: Vec::new(),
        })
    }

    /// Reads the lists from what [`parse_as_written`] gave. `path` is for messages.
    pub fn of_tree(tree: serde_yaml::Value, path: &str, mut warnings: Warnings) -> Result<Self> {
        let file = serde_yaml::from_value::<Option<File>>(tree);
        let File {
            deterministic,
            semantic,
            others,
        } = file.context(path.to_owned())?.unwrap_or_default();
        let specs = deterministic.unwrap_or_default();
        let rubrics = semantic.unwrap_or_default();
        ensure!(
            specs.len() + rubrics.len() <= MAX_ASSERTIONS,
            "{path} has over {MAX_ASSERTIONS} assertions"
        );

        let listed: Vec<_> = specs
            .iter()
            .chain(rubrics.iter().filter_map(Value::as_object))
            .collect();
        for (key, value) in &others {
            ensure!(
                !is_telling(key) && !resembles(key, LISTS) && !holds_assertion(value, &listed),
                "{path}: `{key}` is outside the lists, where it would check nothing; an assertion starts with `- ` under `deterministic:` or `semantic:`"
            );
            warnings.write(&format!("the unknown key `{key}` is ignored"));
        }
        let deterministic = specs.into_iter().enumerate().map(|(index, spec)| {
            read_assertion(spec, &mut warnings)
                .with_context(|| format!("{path}: deterministic[{index}]"))
        });
        let deterministic = deterministic.collect::<Result<_>>()?;
        let rubrics = rubrics.iter().enumerate().map(|(index, spec)| {
            read_rubric(spec).with_context(|| format!("{path}: semantic[{index}]"))
        });
        Ok(Self {
            deterministic,
            rubrics: rubrics.collect::<Result<_>>()?,
        })
    }
}

/// Parses a file that has assertions, and keeps each expected value's own spelling.
pub fn parse_as_written(text: &str, path: &Path) -> Result<serde_yaml::Value> {
    let mut tree = folder::parse_yaml(text, path)?;
    written::restore(&mut tree, text)
        .and_then(|()| tree.apply_merge())
        .with_context(|| path.display().to_string())?;
    Ok(tree)
}

fn read_assertion(
    mut spec: Spec,
    warnings: &mut Warnings,
) -> Result<(&'static str, Box<dyn Assertion>)> {
    spec.retain(|_, value| !value.is_null());
    for (_, setting) in spec
        .iter_mut()
        .filter(|(key, _)| !written::is_free_form(key))
    {
        drop_needless_points(setting);
    }
    let kind = spec.shift_remove("kind").unwrap_or_default();
    let kinds = KINDS.map(|(name, _)| name);
    let unknown = || match &kind {
        Value::Null => format!("it has no `kind`; use one of {}", kinds.join(", ")),
        kind => format!("unknown kind {kind}; use one of {}", kinds.join(", ")),
    };
    let (name, parse) = KINDS
        .into_iter()
        .find(|(name, _)| kind == *name)
        .with_context(unknown)?;
    let (assertion, known) = parse(&spec).context(name)?;
    for (key, value) in spec.iter().filter(|(key, _)| !known.contains(key)) {
        // A number may be a limit, a boolean a negation, and a mapping a filter.
        let is_limit = value.as_str().is_some_and(|text| {
            text.starts_with(|first: char| first.is_ascii_digit()) && !text.contains(' ')
        });
        let is_remark = (value.is_string() || value.is_array())
            && !(is_limit && known.iter().any(|known| known.starts_with(key.as_str())));
        ensure!(
            is_remark
                && !resembles(key, known.iter().map(String::as_str))
                && !is_telling(key)
                && !holds_assertion(value, &[]),
            "{name} has no key `{key}`, so that would check nothing; it has {}",
            known.join(", ")
        );
        warnings.write(&format!("the unknown key `{key}` of {name} is ignored"));
    }
    Ok((name, assertion))
}

fn read_rubric(spec: &Value) -> Result<Rubric> {
    let keys = spec.as_object().into_iter().flat_map(Map::keys);
    let mut misplaced = keys
        .clone()
        .filter(|key| is_telling(key) && !["kind", "rubric", "threshold"].contains(&key.as_str()));
    if misplaced.next().is_some() || KINDS.iter().any(|(kind, _)| spec["kind"] == *kind) {
        bail!("the judge does not check this; move it under `deterministic:`");
    }
    let mut others = keys.filter(|key| *key != SEES_CALLS);
    if let Some(key) = others.find(|key| resembles(key, [SEES_CALLS]) || key.ends_with("calls")) {
        bail!("a rubric has no key `{key}`; did you mean `{SEES_CALLS}`?");
    }
    Rubric::read(spec)
}

fn refuse_lists(file: &str, content: &BTreeMap<String, IgnoredAny>) -> Result<()> {
    let mut keys = content.keys().map(String::as_str);
    match keys.find(|key| LISTS.contains(key) || *key == "assertions") {
        Some(key) => {
            bail!("{file}: `{key}` would check nothing there; move it to {ASSERTIONS_FILE}")
        }
        None => Ok(()),
    }
}

fn is_telling(key: &str) -> bool {
    TELLING_KEYS.contains(&key)
        || LISTS.contains(&key)
        || KINDS.iter().any(|(kind, _)| *kind == key)
}

/// A mapping that is used in one that is `listed` only holds an anchor.
fn holds_assertion(value: &Value, listed: &[&Spec]) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| holds_assertion(item, listed)),
        Value::Object(spec) => {
            let is_in = |other: &&Spec| {
                let mut settings = spec.iter().filter(|(key, _)| *key != "kind").peekable();
                let is_bare = settings.peek().is_none();
                spec.keys().all(|key| other.contains_key(key))
                    && (is_bare || settings.any(|(key, value)| other[key] == *value))
            };
            if spec.keys().any(|key| is_telling(key)) {
                let mut parts = listed.iter().flat_map(|spec| spec.values());
                let is_part = |part: &Value| {
                    let mut inner = part.as_object().into_iter().flat_map(Map::values);
                    part == value || inner.any(|inner| inner == value)
                };
                return !listed.iter().any(is_in) && !parts.any(is_part);
            }
            spec.values().any(|inner| holds_assertion(inner, listed))
        }
        _ => false,
    }
}

fn resembles<'a>(key: &str, names: impl IntoIterator<Item = &'a str>) -> bool {
    let key = text::clip(key).to_lowercase();
    names
        .into_iter()
        .any(|name| strsim::normalized_damerau_levenshtein(&key, name) >= 0.6)
}
