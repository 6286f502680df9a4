//! Makes of a tool's schema what every vendor wants at its top: one object, with its properties.

use std::collections::BTreeSet;
use std::ops::BitOr;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::keywords::{self, Schema};
use crate::providers::rules::Rules;

const CHOICES: [&str; 2] = ["anyOf", "oneOf"];
const REFUSED_AT_THE_TOP: [&str; 7] = ["anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref"];
/// How deep, and in how many references and branches, the top's properties are looked for.
const MAX_DEPTH: usize = 16;
const MAX_STEPS: usize = 1000;

pub struct Mended {
    pub schema: Schema,
    /// Each parameter whose name is refused, and the name that it has instead.
    pub aliases: Vec<(String, String)>,
    /// What the schema no longer says, to follow the tool's description.
    pub remark: String,
}

/// `Err` says why no schema can stand for it.
pub fn mend(given: Value, rules: &Rules) -> Result<Mended, String> {
    let mut schema = keywords::mend(with_properties(given), rules);
    if let Some(kind) = schema.get("type")
        && !keywords::has_type(&schema, "object")
    {
        return Err(format!(
            "its schema has the type {kind}, and a call's arguments are an object"
        ));
    }
    let whole = Value::from(schema.clone());
    let mut merger = Merger {
        whole: &whole,
        open: Vec::new(),
        steps_left: MAX_STEPS,
        choices: Vec::new(),
    };
    let Fields {
        mut properties,
        required,
    } = merger.fields(&whole);
    for name in &required {
        properties.entry(*name).or_insert(json!({}));
    }

    let sent = |name: &str| match &rules.parameter_name {
        Some(rule) => rule.mend(name),
        None => name.to_owned(),
    };
    let names = properties.keys().map(|name| (name.clone(), sent(name)));
    let aliases: Vec<_> = names.filter(|(own, alias)| own != alias).collect();
    schema.retain(|keyword, _| !REFUSED_AT_THE_TOP.contains(&keyword.as_str()));
    schema.insert("type".to_owned(), "object".into());
    let properties = properties.into_iter().map(|(name, it)| (sent(&name), it));
    schema.insert("properties".to_owned(), properties.collect());
    if !required.is_empty() {
        let required: Vec<_> = required.into_iter().map(sent).collect();
        let required = keywords::distinct(required.iter().map(String::as_str));
        schema.insert("required".to_owned(), required);
    }
    keep_targets(&mut schema, &whole, !aliases.is_empty());
    let mended = Value::from(schema.clone());
    prune(&mut schema, &mended, rules);

    let remarks = merger.choices.iter().map(|sets| {
        let argument = |(name, value): &Argument| match value {
            Value::Null => sent(name),
            value => format!("{}={value}", sent(name)),
        };
        let spell = |set: &Vec<_>| Vec::from_iter(set.iter().map(argument)).join(", ");
        let sets: Vec<_> = sets.iter().map(spell).collect();
        format!(
            "\n\nGive one of these sets of arguments: ({}).",
            sets.join(") or (")
        )
    });
    Ok(Mended {
        schema,
        aliases,
        remark: remarks.collect(),
    })
}

/// Some servers give the properties alone, with no schema around them.
fn with_properties(given: Value) -> Value {
    let is_bare = |keys: &Schema| {
        let is_schema = ["properties", "$ref", "allOf", "anyOf", "oneOf"];
        !is_schema.iter().any(|keyword| keys.contains_key(*keyword))
            && keys
                .get("type")
                .and_then(Value::as_str)
                .and_then(keywords::type_named)
                .is_none()
            && !keys.keys().all(|key| keywords::is_keyword(key))
    };
    match given {
        Value::Object(keys) if is_bare(&keys) => json!({ "properties": keys }),
        other => other,
    }
}

/// A reference may lead into a branch that is gone, or to properties that have other names only at
/// the top of a call. It then leads into a copy of the schema as it was given.
fn keep_targets(schema: &mut Schema, given: &Value, has_aliases: bool) {
    fn redirect(schema: &mut Schema, is_moved: &impl Fn(&Value) -> bool) -> bool {
        let reference = schema.get_mut("$ref").filter(|it| is_moved(it));
        let is_redirected = reference.is_some();
        if let Some(Value::String(reference)) = reference {
            reference.replace_range(..1, "#/$defs/as_given");
        }
        let inner = keywords::subschemas(schema).map(|inner| redirect(inner, is_moved));
        inner.fold(is_redirected, BitOr::bitor)
    }
    let mended = Value::from(schema.clone());
    let is_moved = |it: &Value| {
        has_aliases && it == "#" || target(&mended, it).is_none() && target(given, it).is_some()
    };
    if redirect(schema, &is_moved) {
        let mut copy = given.as_object().cloned().unwrap_or_default();
        copy.retain(|keyword, _| !["$defs", "definitions", "$schema"].contains(&keyword.as_str()));
        redirect(&mut copy, &is_moved);
        schema.entry("$defs").or_insert(json!({}))["as_given"] = copy.into();
    }
}

/// Drops each reference that leads nowhere, and each keyword that the rules lack.
fn prune(schema: &mut Schema, whole: &Value, rules: &Rules) {
    schema.retain(|keyword, value| {
        rules
            .keywords
            .is_none_or(|taken| taken.contains(&keyword.as_str()))
            && (keyword != "$ref" || target(whole, value).is_some())
    });
    keywords::subschemas(schema).for_each(|inner| prune(inner, whole, rules));
}

fn target<'a>(whole: &'a Value, reference: &Value) -> Option<&'a Value> {
    let fragment = reference.as_str()?.strip_prefix('#')?;
    whole.pointer(&percent_decode_str(fragment).decode_utf8_lossy())
}

/// A name, and the value that it must have, or null.
type Argument<'a> = (&'a str, Value);

#[derive(Default)]
struct Fields<'a> {
    properties: Schema,
    required: Vec<&'a str>,
}

/// Gathers the properties of a schema, of what it refers to, and of its branches.
struct Merger<'a> {
    whole: &'a Value,
    open: Vec<&'a Value>,
    /// References can make a small schema mean a vast one.
    steps_left: usize,
    /// For each choice in which every branch requires something, what each requires.
    choices: Vec<Vec<Vec<Argument<'a>>>>,
}

impl<'a> Merger<'a> {
    fn fields(&mut self, schema: &'a Value) -> Fields<'a> {
        let is_open = self.open.iter().any(|open| std::ptr::eq(*open, schema));
        if is_open || self.open.len() == MAX_DEPTH || self.steps_left == 0 {
            return Fields::default();
        }
        self.open.push(schema);
        self.steps_left -= 1;
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let mut fields = Fields {
            properties: schema["properties"]
                .as_object()
                .cloned()
                .unwrap_or_default(),
            required: list("required").filter_map(Value::as_str).collect(),
        };
        for part in list("allOf").chain(target(self.whole, &schema["$ref"])) {
            let part = self.fields(part);
            fields.add(part);
        }
        for keyword in CHOICES {
            let branches = list(keyword).map(|branch| self.fields(branch)).collect();
            let choice = self.choose(branches);
            fields.add(choice);
        }
        self.open.pop();
        fields
    }

    /// Any branch's properties may be given, and only what all require must be.
    fn choose(&mut self, branches: Vec<Fields<'a>>) -> Fields<'a> {
        let sets: Vec<_> = branches.iter().map(|it| it.required.clone()).collect();
        let mut required = sets.first().cloned().unwrap_or_default();
        for set in &sets {
            let set = BTreeSet::from_iter(set);
            required.retain(|name| set.contains(name));
        }
        if sets.iter().all(|set| !set.is_empty())
            && sets.iter().any(|set| set.len() > required.len())
        {
            self.choices
                .push(branches.iter().map(Fields::arguments).collect());
        }
        let mut properties = Schema::new();
        for (name, form) in branches.into_iter().flat_map(|it| it.properties) {
            let forms = properties.entry(name).or_insert(json!([]));
            if let Value::Array(forms) = forms
                && !forms.contains(&form)
            {
                forms.push(form);
            }
        }
        for forms in properties.values_mut() {
            *forms = match forms.get(1) {
                None => forms[0].take(),
                Some(_) => json!({ "anyOf": forms.take() }),
            };
        }
        Fields {
            properties,
            required,
        }
    }
}

impl<'a> Fields<'a> {
    fn arguments(&self) -> Vec<Argument<'a>> {
        let value = |name| Some(self.properties.get(name)?["const"].clone());
        Vec::from_iter(
            self.required
                .iter()
                .map(|name| (*name, value(*name).unwrap_or_default())),
        )
    }

    fn add(&mut self, more: Self) {
        for (name, property) in more.properties {
            self.properties.entry(name).or_insert(property);
        }
        self.required.extend(more.required);
    }
}
