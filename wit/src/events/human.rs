//! Questions to the human in the loop. Go Nexus spells these in snake case.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerMode {
    #[default]
    FreeText,
    Choices,
    Both,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub id: String,
    pub label: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HitlRequest {
    pub id: String,
    pub requester_plugin: String,
    pub action_kind: String,
    pub prompt: String,
    pub mode: AnswerMode,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<Choice>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub default_choice_id: String,
    pub turn_id: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HitlResponse {
    pub request_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub choice_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub free_text: String,
}
