//! Makes the config of a judge: one model with no tools, on the providers of the operator's config.

use serde_json::{Map, Value, json};

use super::IO_TEST;
use super::vendor_model::{self, PROVIDER_PREFIX};
use crate::host::Judge;

const ROLE: &str = "nexus_judge";

pub fn config(operators: Map<String, Value>, judge: &Judge) -> Map<String, Value> {
    let operators = Value::Object(operators);
    let (provider, model) = default_target(&operators, &judge.model);
    let models = &operators["core"]["models"];
    // `default` holds the name of a role.
    let role = match &models[models[&judge.model].as_str().unwrap_or(&judge.model)] {
        role @ (Value::Object(_) | Value::Array(_)) => role.clone(),
        _ => json!({ "provider": provider, "model": model }),
    };
    let providers = vendor_model::targets(&role)
        .iter()
        .map(|target| target["provider"].as_str().unwrap_or(provider));
    let active = ["nexus.agent.react", "nexus.provider.fallback"]
        .into_iter()
        .chain(providers)
        .collect();

    let mut blocks = operators["plugins"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    blocks.retain(|id, _| id.starts_with(PROVIDER_PREFIX) || id == IO_TEST);
    blocks.insert("active".to_owned(), active);
    blocks.insert(
        "nexus.agent.react".to_owned(),
        json!({ "system_prompt": judge.system_prompt, "model_role": ROLE }),
    );
    Map::from_iter([
        ("core".to_owned(), json!({ "models": { ROLE: role } })),
        ("plugins".to_owned(), blocks.into()),
    ])
}

/// A provider and its model. It is the config's one provider, or else the vendor that the name suggests.
fn default_target<'a>(config: &'a Value, model: &'a str) -> (&'a str, &'a str) {
    let active = config["plugins"]["active"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let providers: Vec<_> = active
        .filter(|id| id.starts_with(PROVIDER_PREFIX))
        .collect();
    let provider = match providers[..] {
        [] if let Some(target) = vendor_model::split(model) => return target,
        [only] => only,
        _ if model.starts_with("claude") => "nexus.llm.anthropic",
        _ if model.starts_with("gemini") => "nexus.llm.gemini",
        _ => "nexus.llm.openai",
    };
    (provider, model)
}
