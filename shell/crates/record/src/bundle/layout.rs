//! The files of a bundle, and the two small ones that describe it.

use anyhow::Result;
use nexus_base::{Cause, ErrorCode, Folder, LARGE_FILE};
use serde::{Deserialize, Serialize};

pub const CASE_FILE: &str = "case.yaml";
pub const CONFIG_FILE: &str = "input/config.yaml";
pub const INPUTS_FILE: &str = "input/inputs.yaml";
pub const WORKSPACE_FOLDER: &str = "input/workspace";
pub const TESTS_FOLDER: &str = "tests";
pub const JOURNAL_FOLDER: &str = "journal";
pub const ASSERTIONS_FILE: &str = "assertions.yaml";
pub const CHECKS_FILE: &str = "checks.json";
/// The `checks` and `changes` of a response of schema 2.
pub const FINDINGS_FILE: &str = "findings.json";

/// The content of `case.yaml`. The rest of Go Nexus's keys are written for readers, and never read.
#[derive(Default, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub description: Option<String>,
    pub tags: Option<Vec<String>>,
    #[serde(skip_deserializing)]
    pub owner: String,
    #[serde(skip_deserializing)]
    pub freshness_days: u32,
    #[serde(skip_deserializing)]
    pub model_baseline: String,
    #[serde(skip_deserializing)]
    pub recorded_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect_error: Option<ExpectedError>,
}

/// How a run is meant to fail.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "expect_error takes an error's code, such as TIMEOUT, or its cause, such as policy_block"
)]
pub enum ExpectedError {
    Code(ErrorCode),
    Cause(Cause),
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "a mapping, such as `inputs: [Hello]`")]
struct Inputs {
    inputs: Option<Vec<String>>,
}

pub fn inputs_yaml(inputs: &[String]) -> Result<String> {
    Ok(serde_yaml::to_string(&Inputs {
        inputs: Some(inputs.to_vec()),
    })?)
}

pub fn read_inputs(folder: &Folder, name: &str) -> Result<Vec<String>> {
    Ok(folder
        .yaml::<Inputs>(name, LARGE_FILE)?
        .inputs
        .unwrap_or_default())
}
