//! The subtasks that an orchestrator's model proposes, and how each stands.

use nexus_contract::events::StepStatus;
use nexus_contract::json::unfenced;
use serde::Deserialize;
use serde_json::Value;

use crate::text::Text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Subtask {
    pub id: SubtaskId,
    pub description: String,
    pub tools: Option<Vec<String>>,
    depends_on: Option<Vec<SubtaskId>>,
    #[serde(skip)]
    pub state: SubtaskState,
}

#[derive(Default)]
pub(super) enum SubtaskState {
    /// Not begun. It stays so if it is skipped.
    #[default]
    Waiting,
    Running,
    Completed(Text),
    Failed(Text),
}

/// Models number their subtasks as often as they name them.
#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub(super) struct SubtaskId(pub String);

impl From<Value> for SubtaskId {
    fn from(value: Value) -> Self {
        Self(match value {
            Value::String(name) => name,
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        })
    }
}

impl Subtask {
    /// The first `max` that a reply lists, each with an id.
    pub fn listed_in(reply: &str, max: usize) -> Vec<Self> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Listing {
            Bare(Vec<Subtask>),
            Wrapped { subtasks: Vec<Subtask> },
        }

        let Ok(Listing::Bare(mut subtasks) | Listing::Wrapped { mut subtasks }) =
            serde_json::from_str(unfenced(reply))
        else {
            return Vec::new();
        };
        subtasks.retain(|subtask| !subtask.description.trim().is_empty());
        subtasks.truncate(max);
        for (number, subtask) in (1..).zip(&mut subtasks) {
            if subtask.id.0.is_empty() {
                subtask.id.0 = format!("task_{number}");
            }
        }
        subtasks
    }

    pub fn whole_request(input: &str) -> Self {
        Self {
            id: SubtaskId("task_1".to_owned()),
            description: input.to_owned(),
            ..Self::default()
        }
    }

    pub fn status(&self) -> StepStatus {
        match self.state {
            SubtaskState::Completed(_) => StepStatus::Completed,
            SubtaskState::Failed(_) => StepStatus::Failed,
            SubtaskState::Waiting | SubtaskState::Running => StepStatus::Skipped,
        }
    }

    /// Unknown ids, and its own, are dropped.
    pub fn dependencies<'a>(&self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|other| {
            other.id != self.id && self.depends_on.iter().flatten().any(|id| *id == other.id)
        })
    }

    pub fn is_ready(&self, all: &[Self]) -> bool {
        matches!(self.state, SubtaskState::Waiting)
            && self
                .dependencies(all)
                .all(|other| other.status() == StepStatus::Completed)
    }

    pub fn report(&self, tag: &str, attributes: &[(&str, &str)]) -> Text {
        match &self.state {
            SubtaskState::Completed(text) | SubtaskState::Failed(text) => {
                Text::element(tag, attributes, text)
            }
            SubtaskState::Waiting | SubtaskState::Running => {
                Text::element(tag, attributes, &Text::default())
            }
        }
    }
}
