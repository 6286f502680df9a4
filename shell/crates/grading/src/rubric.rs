//! An entry of `semantic`, and what its judge is asked.

use anyhow::{Context, Result, bail};
use nexus_base::fingerprint;
use nexus_contract::json;
use nexus_record::wire::Response;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub const SEES_CALLS: &str = "sees_calls";

pub struct Rubric {
    pub text: String,
    sees_calls: bool,
}

/// What a verdict is about, beside the run's inputs.
pub struct Question<'a> {
    pub rubric: &'a str,
    pub answer: &'a str,
    pub calls: Option<Vec<ShownCall<'a>>>,
}

#[derive(Serialize)]
pub struct ShownCall<'a> {
    pub tool: &'a str,
    pub args: Option<&'a RawValue>,
    pub result: &'a str,
}

impl Rubric {
    pub fn read(spec: &Value) -> Result<Self> {
        let text = spec.as_str().or(spec["rubric"].as_str());
        let text = text.filter(|text| !text.trim().is_empty());
        Ok(Self {
            text: text.context("it needs a `rubric`")?.to_owned(),
            sees_calls: match spec[SEES_CALLS] {
                Value::Bool(sees) => sees,
                Value::Null => false,
                _ => bail!("`{SEES_CALLS}` takes true or false"),
            },
        })
    }

    pub fn about<'a>(&'a self, response: &'a Response) -> Question<'a> {
        let calls = response.tool_calls.iter().map(|call| ShownCall {
            tool: &call.tool,
            args: call.args.as_deref(),
            result: &call.result_summary,
        });
        Question {
            rubric: &self.text,
            answer: &response.final_assistant_message,
            calls: self.sees_calls.then(|| calls.collect()),
        }
    }
}

impl Question<'_> {
    pub fn digest_of_calls(&self) -> Option<String> {
        Some(fingerprint::<12>(&json::to_text(self.calls.as_ref()?)))
    }
}
