//! JSON Schema passes over a keyword that it does not know, so a misspelt one would check nothing.

use anyhow::{Result, bail};
use serde_json::Value;

/// The keywords that hold a schema, or a list of them.
const APPLICATORS: [&str; 16] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// The keywords that hold schemas by name.
const MAPS: [&str; 6] = [
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// The rest of drafts 4 to 2020-12, and the remarks that OpenAPI and Gemini add.
const OTHERS: &str = "$anchor $comment $dynamicAnchor $dynamicRef $id $recursiveAnchor $recursiveRef $ref $schema $vocabulary \
    const contentEncoding contentMediaType default dependentRequired deprecated description discriminator enum example examples \
    exclusiveMaximum exclusiveMinimum format id maxContains maxItems maxLength maxProperties maximum minContains minItems minLength \
    minProperties minimum multipleOf nullable pattern propertyOrdering readOnly required title type uniqueItems writeOnly";

pub fn refuse_unknown_keywords(schema: &Value) -> Result<()> {
    visit(schema, "json_schema", &schema.to_string())
}

/// Checks a schema and those in it. `whole` is the text of the root.
fn visit(schema: &Value, path: &str, whole: &str) -> Result<()> {
    if let Value::Array(schemas) = schema {
        return schemas
            .iter()
            .enumerate()
            .try_for_each(|(index, schema)| visit(schema, &format!("{path}[{index}]"), whole));
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let (keyword, inner) = (keyword.as_str(), format!("{path}.{keyword}"));
        let is_referred_to = || whole.contains(&format!("\"#/{keyword}/"));
        if APPLICATORS.contains(&keyword) {
            visit(value, &inner, whole)?;
        } else if MAPS.contains(&keyword) {
            for (name, schema) in value.as_object().into_iter().flatten() {
                visit(schema, &format!("{inner}.{name}"), whole)?;
            }
        } else if !OTHERS.split(' ').any(|known| known == keyword)
            && !keyword.starts_with("x-")
            && !is_referred_to()
        {
            let known = APPLICATORS.into_iter().chain(MAPS).chain(OTHERS.split(' '));
            let advice = match known.min_by_key(|known| strsim::osa_distance(known, keyword)) {
                Some(near) if strsim::osa_distance(near, keyword) <= 2 => format!("write `{near}`"),
                _ => "a field goes under `properties`, and a remark starts with `x-`".to_owned(),
            };
            bail!("{inner} is no keyword of JSON Schema, so it would check nothing; {advice}");
        }
    }
    Ok(())
}
