//! `--model vendor/model`: points a config's default role at that vendor's model.

use serde_json::{Map, Value, json};

use crate::providers::Roles;

pub const PROVIDER_PREFIX: &str = "nexus.llm.";

/// The provider's id and the model, if the name starts with a vendor.
pub fn split(name: &str) -> Option<(&'static str, &str)> {
    let (vendor, model) = name.split_once('/')?;
    let provider = match vendor {
        "anthropic" => "nexus.llm.anthropic",
        "gemini" | "google" => "nexus.llm.gemini",
        "openai" => "nexus.llm.openai",
        _ => return None,
    };
    (!model.is_empty()).then_some((provider, model))
}

/// Gives the role that is now the default, or `None` if the name means something else.
pub fn apply(root: &mut Map<String, Value>, name: &str) -> Option<String> {
    let (provider, model) = split(name)?;
    let models = mapping(mapping(root, "core")?, "models")?;
    if models.contains_key(name) {
        return None;
    }
    let default = Roles::default_in(models);
    let role = if models.contains_key(default) {
        default
    } else {
        name
    }
    .to_owned();
    // The role keeps its limit and its sampling settings.
    let first = models.get(&role).and_then(|role| targets(role).first());
    let mut target = first
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    target.shift_remove("providers");
    target.extend([
        ("provider".into(), provider.into()),
        ("model".into(), model.into()),
    ]);
    models.insert(role.clone(), target.into());

    // A provider that is left with no role would only ask for a key.
    let all_targets = models
        .values()
        .flat_map(targets)
        .filter(|target| target.is_object());
    let named: Vec<_> = all_targets
        .map(|target| target["provider"].clone())
        .collect();
    let is_needed = |id: &Value| named.contains(id) || named.contains(&Value::Null);
    active_plugins(root)?.retain(|id| {
        is_needed(id)
            || !id
                .as_str()
                .is_some_and(|id| id.starts_with(PROVIDER_PREFIX))
    });
    activate(root, provider);
    Some(role)
}

pub fn activate(root: &mut Map<String, Value>, provider: &str) {
    if let Some(active) = active_plugins(root).filter(|ids| !ids.contains(&provider.into())) {
        active.push(provider.into());
    }
}

fn active_plugins(root: &mut Map<String, Value>) -> Option<&mut Vec<Value>> {
    root.get_mut("plugins")?.get_mut("active")?.as_array_mut()
}

/// A role is one target, or a list of them.
pub fn targets(role: &Value) -> &[Value] {
    role.as_array()
        .map_or(std::slice::from_ref(role), Vec::as_slice)
}

fn mapping<'a>(
    parent: &'a mut Map<String, Value>,
    key: &str,
) -> Option<&'a mut Map<String, Value>> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = json!({});
    }
    value.as_object_mut()
}
