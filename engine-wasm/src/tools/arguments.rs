//! A call's arguments, in the types that its tool declares.

use nexus_contract::{arguments, json};
use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};

use super::{Tool, ToolKind};

pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    /// The gates see the same values as the tool. Another program's tool gets them as they came.
    pub fn parse(tool: &Tool, text: &str) -> Result<Self, String> {
        let mut map = arguments::parse(text)
            .map_err(|error| format!("the arguments must be a JSON object: {error}"))?;
        arguments::fill_aliases(&tool.spec.name, &mut map);
        if tool.kind == ToolKind::Foreign {
            return Ok(Self(map));
        }
        let mut typed = Map::with_capacity(map.len());
        for (name, value) in map {
            let kind = tool.spec.parameters["properties"][&name]["type"].as_str();
            // Models fill a parameter that they do not want with one of these.
            if !value.is_null() && (value != "" || kind == Some("string")) {
                let value = conform(value, kind)
                    .map_err(|wanted| format!("the `{name}` argument must be {wanted}"))?;
                typed.insert(name, value);
            }
        }
        Ok(Self(typed))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        T::deserialize(&self.0).map_err(|error| format!("the arguments do not fit: {error}"))
    }

    /// Refuses these arguments. Go Nexus's tools pass over an unknown argument. With one of these, the
    /// call would then do something other than was meant.
    pub fn refuse(&self, names: &[&str], advice: &str) -> Result<(), String> {
        match names
            .iter()
            .find(|name| self.0.get(**name).is_some_and(|value| *value != false))
        {
            Some(name) => Err(format!("this tool has no `{name}` argument; {advice}")),
            None => Ok(()),
        }
    }

    /// A string that is not empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str, String> {
        self.text(name)
            .ok_or_else(|| format!("the `{name}` argument is required, as a string"))
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.as_f64()
    }
}

/// Models often send a value as the text of its JSON. `Err` says what is wanted.
fn conform(value: Value, kind: Option<&str>) -> Result<Value, &'static str> {
    let Some(kind) = kind else { return Ok(value) };
    let value = match value {
        Value::String(text) if kind == "boolean" => {
            serde_json::from_str(&text.to_ascii_lowercase()).unwrap_or_default()
        }
        Value::String(text) if kind != "string" => serde_json::from_str(&text).unwrap_or_default(),
        value => value,
    };
    let count = |number: &Number| u64::try_from(json::whole_number(number)?).ok();
    let (conformed, wanted) = match kind {
        "integer" => (
            value.as_number().and_then(count).map(Value::from),
            "a whole number, and not negative",
        ),
        "number" => (Some(value).filter(Value::is_number), "a number"),
        "boolean" => (Some(value).filter(Value::is_boolean), "true or false"),
        "array" => (Some(value).filter(Value::is_array), "a list"),
        "object" => (Some(value).filter(Value::is_object), "an object"),
        _ => (Some(value).filter(Value::is_string), "a string"),
    };
    conformed.ok_or(wanted)
}
