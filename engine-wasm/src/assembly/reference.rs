//! Generates the JSON Schema and the reference page from the settings' declarations, and fails if
//! the committed ones differ. `UPDATE_DOCS=1 cargo test` rewrites them.

use std::path::{Path, PathBuf};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::registry::{DROPPED, REFUSED, REPLACED, SUPPORTED, Supported};
use crate::config::Config;
use crate::providers::{Role, Target};

const INTRODUCTION: &str = "# Config keys

Generated from the engine's declarations by `UPDATE_DOCS=1 cargo test`. [Configs](config.md) explains the format. \
A key listed under \"No effect\" is accepted so that Go Nexus configs load.
";

const PROVIDERS: &str = "nexus.llm.";

fn generator() -> SchemaGenerator {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
}

fn schema() -> Value {
    let mut root = Config::json_schema(&mut generator()).to_value();
    let ids: Vec<_> = SUPPORTED
        .iter()
        .map(|plugin| plugin.id)
        .chain(REPLACED)
        .chain(DROPPED)
        .collect();
    let instance = json!({ "type": "string", "pattern": "^nexus\\.[a-z_.0-9]+/" });
    let mut blocks = Map::from_iter([(
        "active".to_owned(),
        json!({ "type": "array", "items": { "anyOf": [{ "enum": ids }, instance] } }),
    )]);
    for plugin in SUPPORTED {
        let mut block = (plugin.schema)(&mut generator()).to_value();
        block["type"] = json!(["object", "null"]);
        blocks.insert(plugin.id.to_owned(), block);
    }
    let instances = json!({ "^nexus\\.agent\\.subagent/": { "$ref": "#/properties/plugins/properties/nexus.agent.subagent" } });
    root["properties"]["plugins"] =
        json!({ "type": "object", "properties": blocks, "patternProperties": instances });
    let models = &mut root["properties"]["core"]["properties"]["models"];
    models["additionalProperties"] =
        json!({ "anyOf": [{ "type": "string" }, Role::json_schema(&mut generator())] });
    // Other top-level keys may hold anchors.
    root["additionalProperties"] = true.into();
    root["title"] = "Nexus config".into();
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root
}

/// The forms that a value may take, `null` aside.
fn forms(schema: &Value) -> Vec<&Value> {
    match schema["anyOf"].as_array() {
        Some(forms_) => forms_
            .iter()
            .filter(|form| form["type"] != "null")
            .flat_map(forms)
            .collect(),
        None => vec![schema],
    }
}

fn type_name(schema: &Value) -> String {
    let names = forms(schema).into_iter().map(|form| {
        if let Some(words) = form["enum"].as_array() {
            return words
                .iter()
                .filter_map(Value::as_str)
                .map(|word| format!("`{word}`"))
                .collect::<Vec<_>>()
                .join(", ");
        }
        match form["title"]
            .as_str()
            .or(form["type"].as_str())
            .or(form["type"][0].as_str())
            .unwrap_or("any")
        {
            "array" => format!("list of {}", type_name(&form["items"])),
            "object" => "mapping".to_owned(),
            name => name.to_owned(),
        }
    });
    names.collect::<Vec<_>>().join(" or ")
}

#[derive(Default)]
struct Table {
    rows: String,
    idle: Vec<String>,
}

impl Table {
    fn add_keys(&mut self, prefix: &str, schema: &Value) {
        for form in forms(schema) {
            for (key, value) in form["properties"].as_object().into_iter().flatten() {
                self.add_key(&format!("{prefix}{key}"), value);
            }
            for (inner, mark) in [("items", "[]."), ("additionalProperties", ".<name>.")] {
                if form[inner].is_object() {
                    self.add_keys(
                        &format!("{}{mark}", prefix.trim_end_matches('.')),
                        &form[inner],
                    );
                }
            }
        }
    }

    fn add_key(&mut self, path: &str, schema: &Value) {
        let notes = schema["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ");
        if notes == "No effect." {
            return self.idle.push(format!("`{path}`"));
        }
        let default = match &schema["default"] {
            Value::String(text) if !text.is_empty() => format!("`{text}`"),
            Value::Number(number) if number.as_f64() != Some(0.0) => number.to_string(),
            Value::Bool(flag) => flag.to_string(),
            _ => String::new(),
        };
        if schema["properties"].is_null() {
            self.rows += &format!(
                "| `{path}` | {} | {default} | {notes} |\n",
                type_name(schema)
            );
        }
        self.add_keys(&format!("{path}."), schema);
    }
}

fn section(title: &str, schema: &Value) -> String {
    let mut table = Table::default();
    table.add_keys("", schema);
    let paragraphs = [
        Some(format!("## {title}\n")),
        schema["description"]
            .as_str()
            .map(|about| format!("{about}\n")),
        (!table.rows.is_empty()).then(|| {
            format!(
                "| Key | Type | Default | Notes |\n|---|---|---|---|\n{}",
                table.rows
            )
        }),
        (!table.idle.is_empty()).then(|| format!("No effect: {}.\n", table.idle.join(", "))),
    ];
    paragraphs
        .into_iter()
        .flatten()
        .map(|paragraph| format!("\n{paragraph}"))
        .collect()
}

fn docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../docs")
        .join(name)
}

fn assert_current(name: &str, content: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(docs(name), content).unwrap();
    }
    assert!(
        std::fs::read_to_string(docs(name)).unwrap() == content,
        "docs/{name} is out of date; run UPDATE_DOCS=1 cargo test"
    );
}

#[test]
fn the_json_schema_is_current() {
    assert_current("config.schema.json", &format!("{:#}\n", schema()));
}

#[test]
fn the_reference_page_is_current() {
    let mut top = Config::json_schema(&mut generator()).to_value();
    top["properties"]
        .as_object_mut()
        .unwrap()
        .shift_remove("plugins");
    let schema_of = |plugin: &Supported| (plugin.schema)(&mut generator()).to_value();
    let providers = SUPPORTED.iter().filter(|it| it.id.starts_with(PROVIDERS));
    let providers = Vec::from_iter(providers.map(schema_of));
    let mut shared = providers[0]["properties"].as_object().unwrap().clone();
    shared.retain(|key, form| providers.iter().all(|it| it["properties"][key] == *form));
    let plugins = SUPPORTED.iter().map(|plugin| {
        let mut schema = schema_of(plugin);
        if let Some(keys) = schema["properties"].as_object_mut() {
            keys.retain(|key, _| !plugin.id.starts_with(PROVIDERS) || !shared.contains_key(key));
        }
        section(plugin.id, &schema)
    });
    let about = format!("Each `{PROVIDERS}*` plugin has these, beside its own.");
    let of_providers = json!({ "description": about, "properties": shared });
    let role = Target::json_schema(&mut generator()).to_value();
    let sections = [
        section("Top level", &top),
        section("A role", &role),
        section("Any provider", &of_providers),
    ];
    let sections: String = sections.into_iter().chain(plugins).collect();
    assert_current(
        "reference/config-keys.md",
        &format!("{INTRODUCTION}{sections}"),
    );
}

#[test]
fn the_schema_admits_the_examples_and_refuses_a_typo() {
    let validator = jsonschema::options().offline().build(&schema()).unwrap();
    let admits = |text: &str| validator.is_valid(&crate::config::parse(text).unwrap().into());
    for example in [
        "notes.yaml",
        "local-model.yaml",
        "cases/fix-the-build/input/config.yaml",
    ] {
        assert!(
            admits(&std::fs::read_to_string(docs("examples").join(example)).unwrap()),
            "{example}"
        );
    }
    assert!(!admits(
        "plugins: {nexus.agent.subagent/a: {sytem_prompt: x}}"
    ));
}

#[test]
fn the_compatibility_page_files_every_plugin_rightly() {
    let page = std::fs::read_to_string(docs("reference/go-nexus.md")).unwrap();
    let supported = SUPPORTED.iter().map(|plugin| plugin.id).collect();
    for (fate, mut ids) in [
        ("Supported", supported),
        ("Dropped", [&REPLACED[..], &DROPPED].concat()),
        ("Refused", REFUSED.to_vec()),
    ] {
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| {fate}")))
            .unwrap();
        let mut listed: Vec<_> = row
            .split('`')
            .filter(|piece| piece.starts_with("nexus."))
            .collect();
        listed.sort_unstable();
        ids.sort_unstable();
        assert_eq!(listed, ids, "{fate}");
    }
}
