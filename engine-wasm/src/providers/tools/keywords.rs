//! Makes valid JSON Schema 2020-12 of what servers write. A keyword that cannot be mended is dropped,
//! which loses little, since the tool checks its own arguments.

use serde_json::{Map, Value, json};

use crate::providers::rules::Rules;

pub type Schema = Map<String, Value>;

/// What a keyword's value must be.
#[derive(Clone, Copy)]
enum Shape {
    Schema,
    Schemas,
    NamedSchemas,
    Type,
    Text,
    Number,
    Positive,
    Count,
    Flag,
    List,
    Names,
    NamedNames,
    Anything,
    /// It is always dropped. References are kept only as paths from the top, which these would move.
    Nothing,
}

const SHAPES: [(Shape, &str); 14] = [
    (
        Shape::Schema,
        "items additionalItems additionalProperties contains propertyNames not if then else unevaluatedItems unevaluatedProperties contentSchema",
    ),
    (Shape::Schemas, "anyOf oneOf allOf prefixItems"),
    (
        Shape::NamedSchemas,
        "properties patternProperties dependentSchemas $defs definitions",
    ),
    (Shape::Type, "type"),
    (
        Shape::Text,
        "title description pattern format contentEncoding contentMediaType $ref $schema $comment",
    ),
    (
        Shape::Number,
        "minimum maximum exclusiveMinimum exclusiveMaximum",
    ),
    (Shape::Positive, "multipleOf"),
    (
        Shape::Count,
        "minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties",
    ),
    (Shape::Flag, "uniqueItems deprecated readOnly writeOnly"),
    (Shape::List, "enum examples"),
    (Shape::Names, "required"),
    (Shape::NamedNames, "dependentRequired"),
    (Shape::Anything, "const default"),
    (
        Shape::Nothing,
        "$id $anchor $dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef $vocabulary dependencies",
    ),
];

/// Each type, and what programming languages call it.
const TYPES: [&str; 7] = [
    "string str text",
    "integer int long",
    "number float double",
    "boolean bool",
    "array list tuple",
    "object dict map",
    "null none",
];

fn shape_of(keyword: &str) -> Option<Shape> {
    let has_it = |(_, keywords): &(Shape, &str)| keywords.split(' ').any(|it| it == keyword);
    SHAPES.into_iter().find(has_it).map(|(shape, _)| shape)
}

pub fn is_keyword(key: &str) -> bool {
    shape_of(key).is_some() || key.starts_with('$') || key.starts_with("x-")
}

pub fn type_named(name: &str) -> Option<&'static str> {
    let is_it = |names: &&str| names.split(' ').any(|it| it.eq_ignore_ascii_case(name));
    TYPES.into_iter().find(is_it)?.split(' ').next()
}

/// The schemas that lie directly in a mended one.
pub fn subschemas(schema: &mut Schema) -> impl Iterator<Item = &mut Schema> {
    let inner = schema
        .iter_mut()
        .flat_map(|(keyword, value)| match (shape_of(keyword), value) {
            (Some(Shape::Schema), one) => vec![one],
            (Some(Shape::Schemas), Value::Array(list)) => list.iter_mut().collect(),
            (Some(Shape::NamedSchemas), Value::Object(named)) => named.values_mut().collect(),
            _ => Vec::new(),
        });
    inner.filter_map(Value::as_object_mut)
}

/// The schema that a value means. Some servers put a type's name, or an example, in its place.
pub fn mend(value: Value, rules: &Rules) -> Schema {
    let mut schema = match value {
        Value::Object(schema) => schema,
        Value::Null | Value::Bool(_) => Schema::new(),
        Value::String(name) if type_named(&name).is_some() => one("type", name),
        Value::String(text) => one("description", text),
        example => one("description", format!("Such as {example}")),
    };
    update_dialect(&mut schema);
    schema.retain(|keyword, value| {
        shape_of(keyword).is_none_or(|shape| {
            let mended = shape.mend(value.take(), rules);
            mended.map(|mended| *value = mended).is_some()
        })
    });
    let is_unread = |pattern: &str| {
        rules
            .unread_in_patterns
            .iter()
            .any(|it| pattern.contains(it))
    };
    if schema
        .get("pattern")
        .and_then(Value::as_str)
        .is_some_and(is_unread)
    {
        schema.shift_remove("pattern");
    }
    if let Some(Value::Object(by_pattern)) = schema.get("patternProperties")
        && by_pattern.keys().any(|pattern| is_unread(pattern))
    {
        schema.retain(|it, _| it != "patternProperties" && it != "additionalProperties");
    }
    if has_type(&schema, "array") && !schema.get("items").is_some_and(Value::is_object) {
        schema.insert("items".to_owned(), json!({}));
    }
    schema
}

fn one(keyword: &str, text: String) -> Schema {
    Schema::from_iter([(keyword.to_owned(), text.into())])
}

pub fn has_type(schema: &Schema, kind: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|it| it == kind),
        given => given.is_some_and(|it| it == kind),
    }
}

/// Respells what earlier drafts of JSON Schema had in another form.
fn update_dialect(schema: &mut Schema) {
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if schema.get(flag) == Some(&Value::Bool(true))
            && let Some(bound) = schema.shift_remove(bound)
        {
            schema.insert(flag.to_owned(), bound);
        }
    }
    if let Some(tuple @ Value::Array(_)) = schema.get_mut("items") {
        let tuple = tuple.take();
        schema.insert("prefixItems".to_owned(), tuple);
    }
    if let Some(properties) = schema.get_mut("properties") {
        *properties = by_name(properties.take()).into();
    }
    let properties = schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let flagged = properties.filter(|(_, property)| property["required"] == true);
    let flagged: Vec<_> = flagged
        .map(|(name, _)| Value::from(name.as_str()))
        .collect();
    match schema.get_mut("required") {
        Some(Value::Array(names)) => names.extend(flagged),
        _ if flagged.is_empty() => {}
        _ => drop(schema.insert("required".to_owned(), flagged.into())),
    }
}

/// Properties come as JSON text too, or as a list, which is also how PHP and Lua write an empty map.
fn by_name(properties: Value) -> Schema {
    let named = |mut item: Value| match item {
        Value::String(name) => Some((name, Value::Null)),
        _ => Some((
            item.as_object_mut()?
                .shift_remove("name")?
                .as_str()?
                .to_owned(),
            item,
        )),
    };
    match properties {
        Value::Object(properties) => properties,
        Value::Array(list) => list.into_iter().filter_map(named).collect(),
        Value::String(text) => serde_json::from_str(&text).unwrap_or_default(),
        _ => Schema::new(),
    }
}

impl Shape {
    fn mend(self, value: Value, rules: &Rules) -> Option<Value> {
        let schema = |value| Value::from(mend(value, rules));
        match (self, value) {
            (Self::Schema, flag @ Value::Bool(_)) => Some(flag),
            (Self::Schema, Value::Null) => None,
            (Self::Schema, one) => Some(schema(one)),
            (Self::Schemas, Value::Array(list)) if !list.is_empty() => {
                Some(list.into_iter().map(schema).collect())
            }
            (Self::NamedSchemas, Value::Object(named)) => Some(
                named
                    .into_iter()
                    .map(|(name, it)| (name, schema(it)))
                    .collect(),
            ),
            (Self::Type, Value::String(name)) => type_named(&name).map(Value::from),
            (Self::Type, Value::Array(names)) if !names.is_empty() => {
                let kinds = names
                    .iter()
                    .map(|it| type_named(it.as_str().unwrap_or("null")));
                Some(distinct(kinds.collect::<Option<Vec<_>>>()?))
            }
            (Self::Count, Value::Number(count)) => {
                let count = nexus_contract::json::whole_number(&count)?;
                u64::try_from(count).ok().map(Value::from)
            }
            (Self::List, Value::Array(list)) if !list.is_empty() => Some(list.into()),
            (Self::Names, Value::Array(names)) => {
                Some(distinct(names.iter().filter_map(Value::as_str)))
            }
            (Self::NamedNames, Value::Object(named)) => {
                let each = |(name, names)| Some((name, Self::Names.mend(names, rules)?));
                Some(named.into_iter().filter_map(each).collect())
            }
            (Self::Positive, number) if number.as_f64() > Some(0.0) => Some(number),
            (Self::Names, Value::String(name)) => Some(json!([name])),
            (Self::Text, value @ Value::String(_))
            | (Self::Number, value @ Value::Number(_))
            | (Self::Flag, value @ Value::Bool(_))
            | (Self::Anything, value) => Some(value),
            _ => None,
        }
    }
}

pub fn distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    let mut seen = std::collections::BTreeSet::new();
    names
        .into_iter()
        .filter(|name| seen.insert(*name))
        .collect()
}
