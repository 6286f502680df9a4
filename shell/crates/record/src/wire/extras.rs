//! The fields that schema 2 adds to a request.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Component, Path, PathBuf};

use nexus_base::clip;
use nexus_contract::json;
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

use super::fields::{Fault, Fields, invalid, malformed, string};
use super::messages;
use crate::input::{Effort, HarnessTool, Sampling, Schema2Input};

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Fields2<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    config_path: Option<&'a RawValue>,
    config_inline: Option<&'a RawValue>,
    user_input: Option<&'a RawValue>,
    max_turns: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    messages: Option<&'a RawValue>,
    model: Option<&'a RawValue>,
    sampling: Option<&'a RawValue>,
    workspace: Option<&'a RawValue>,
    image: Option<&'a RawValue>,
    workdir: Option<&'a RawValue>,
    files: Option<&'a RawValue>,
    checks: Option<&'a RawValue>,
    tests: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
}

impl<'a> Fields2<'a> {
    pub(super) fn of_schema_1(&self) -> Fields<'a> {
        Fields {
            schema: self.schema,
            config_path: self.config_path,
            config_inline: self.config_inline,
            user_input: self.user_input,
            max_turns: self.max_turns,
            metadata: self.metadata,
        }
    }

    pub(super) fn extras(&self, is_session: bool) -> Result<Schema2Input, Fault> {
        let said = field("messages", self.messages)?;
        let sampling: SamplingFields = field("sampling", self.sampling)?;
        let Entries(files) = field("files", self.files)?;
        let tools: Vec<ToolFields> = field("tools", self.tools)?;
        let checks: Vec<Map<String, Value>> = field("checks", self.checks)?;
        let extras = Schema2Input {
            model: string("model", self.model)?,
            workspace: string("workspace", self.workspace)?,
            image: string("image", self.image)?,
            workdir: string("workdir", self.workdir)?,
            tests: string("tests", self.tests)?,
            checks: self
                .checks
                .filter(|_| !checks.is_empty())
                .and_then(json::compact),
            sampling: sampling.verify()?,
            messages: messages::conversation(said).map_err(invalid)?,
            files: verify_files(files)?,
            tools: verify_tools(tools)?,
            is_session,
        };
        if !is_session && !extras.tools.is_empty() {
            return Err(invalid(
                "tools needs a harness to answer them; use `nexus eval session`",
            ));
        }
        Ok(extras)
    }
}

fn field<T: Default + DeserializeOwned>(name: &str, value: Option<&RawValue>) -> Result<T, Fault> {
    let parse = |value: &RawValue| parse(name, value.get()).map_err(|cause| malformed(&cause));
    Ok(value.map(parse).transpose()?.unwrap_or_default())
}

/// The error starts with the path to the fault, from `name`.
pub fn parse<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, String> {
    let text = json::decode_surrogates(text);
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(
        |error| {
            let (path, cause) = (error.path().to_string(), error.inner().to_string());
            // A position would count from the field, and not from the request.
            let cause = cause
                .rsplit_once(" at line ")
                .map_or(&*cause, |(words, _)| words);
            match path.as_str() {
                "." => format!("{name}: {cause}"),
                _ if path.starts_with('[') => format!("{name}{path}: {cause}"),
                _ => format!("{name}.{path}: {cause}"),
            }
        },
    )
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct SamplingFields {
    temperature: Option<f64>,
    top_p: Option<f64>,
    seed: Option<Integer>,
    reasoning_effort: Option<Effort>,
    max_tokens: Option<Integer>,
}

#[derive(Deserialize)]
#[serde(try_from = "Number")]
struct Integer(i64);

impl TryFrom<Number> for Integer {
    type Error = &'static str;

    fn try_from(number: Number) -> Result<Self, Self::Error> {
        let whole = json::whole_number(&number).and_then(|whole| whole.try_into().ok());
        whole.map(Self).ok_or("expected an integer")
    }
}

impl SamplingFields {
    fn verify(self) -> Result<Option<Sampling>, Fault> {
        if self.temperature.is_some_and(|value| value < 0.0) {
            return Err(invalid("sampling.temperature must not be negative"));
        }
        if self.top_p.is_some_and(|it| !(0.0..=1.0).contains(&it)) {
            return Err(invalid("sampling.top_p must be from 0 to 1"));
        }
        if self.max_tokens.as_ref().is_some_and(|max| max.0 < 1) {
            return Err(invalid("sampling.max_tokens must be 1 or more"));
        }
        let sampling = Sampling {
            temperature: self.temperature,
            top_p: self.top_p,
            seed: self.seed.map(|seed| seed.0),
            reasoning_effort: self.reasoning_effort,
            max_tokens: self.max_tokens.map(|max| max.0.unsigned_abs()),
        };
        Ok((sampling != Sampling::default()).then_some(sampling))
    }
}

/// An object's entries. A dataset's table gives `null` for the paths that only other rows have.
#[derive(Default)]
struct Entries(Vec<(String, String)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object of paths and their text")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some((path, text)) = entries.next_entry::<String, Option<String>>()? {
            if !seen.insert(path.clone()) {
                return Err(A::Error::custom(format!("{:?} is repeated", clip(&path))));
            }
            self.0.extend(text.map(|text| (path, text)));
        }
        Ok(self)
    }
}

fn verify_files(entries: Vec<(String, String)>) -> Result<BTreeMap<PathBuf, String>, Fault> {
    let mut files = BTreeMap::new();
    for (name, text) in entries {
        let refuse = |why| Err(invalid(format!("files: {:?} {why}", clip(&name))));
        let parts = Path::new(&name)
            .components()
            .filter(|part| *part != Component::CurDir);
        let path: PathBuf = parts.collect();
        let stays_inside = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || path.file_name().is_none() || name.ends_with('/') || name.contains('\0')
        {
            return refuse("is not a file in the workspace; give a relative path with no `..`");
        }
        if files.insert(path, text).is_some() {
            return refuse("is given twice; keep one");
        }
    }
    let mut pairs = files.keys().zip(files.keys().skip(1));
    match pairs.find(|(file, next)| next.starts_with(file)) {
        Some((file, _)) => Err(invalid(format!(
            "files: {file:?} is both a file and a folder; rename one"
        ))),
        None => Ok(files),
    }
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with `name`, `description` and `parameters`"
)]
struct ToolFields {
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
}

fn verify_tools(tools: Vec<ToolFields>) -> Result<Vec<HarnessTool>, Fault> {
    let mut names = BTreeSet::new();
    let verify = |(index, tool): (usize, ToolFields)| {
        let parameters = json::schema_object(tool.parameters);
        if !names.insert(tool.name.clone()) {
            return Err(invalid(format!(
                "tools[{index}]: the name `{}` clashes with an earlier tool's; rename one",
                clip(&tool.name)
            )));
        }
        Ok(HarnessTool {
            name: tool.name,
            description: tool.description.unwrap_or_default(),
            parameters,
        })
    };
    tools.into_iter().enumerate().map(verify).collect()
}
