//! `task.toml`, with Harbor's names and defaults.

use std::collections::BTreeMap;

use nexus_grading::Strategy;
use nexus_record::TaskServer;
use serde::Deserialize;

use crate::health_check::{HealthCheck, Number, Seconds};

pub type Variables = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub task: Package,
    pub metadata: toml::Table,
    pub agent: AgentTable,
    pub verifier: VerifierTable,
    pub environment: EnvironmentTable,
    pub solution: SolutionTable,
    pub multi_step_reward_strategy: Strategy,
    pub steps: Vec<StepTable>,
    pub artifacts: Vec<ArtifactEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Package {
    pub description: String,
    pub keywords: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AgentTable {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<UserName>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VerifierTable {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<UserName>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub env: Variables,
    pub environment_mode: Option<EnvironmentMode>,
    pub environment: Option<EnvironmentTable>,
    pub collect: Vec<CollectHook>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EnvironmentTable {
    pub docker_image: Option<String>,
    pub build_timeout_sec: Option<Seconds>,
    pub os: Option<String>,
    pub cpus: Option<Number>,
    pub memory_mb: Option<Number>,
    pub storage_mb: Option<Number>,
    pub memory: Option<toml::Value>,
    pub storage: Option<toml::Value>,
    pub gpus: Number,
    pub tpu: Option<toml::Value>,
    pub mcp_servers: Vec<TaskServer>,
    pub skills_dir: Option<String>,
    pub env: Variables,
    pub workdir: Option<String>,
    pub healthcheck: Option<HealthCheck>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Option<Vec<String>>,
    pub allow_internet: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SolutionTable {
    pub env: Variables,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StepTable {
    pub name: String,
    pub agent: AgentTable,
    pub verifier: VerifierTable,
    pub min_reward: Option<MinReward>,
    pub healthcheck: Option<HealthCheck>,
    pub artifacts: Vec<ArtifactEntry>,
}

#[derive(Clone, Deserialize)]
pub struct CollectHook {
    pub command: String,
    pub service: Option<String>,
    #[serde(default = "Seconds::of::<60>")]
    pub timeout_sec: Seconds,
    pub user: Option<UserName>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path, or a table with a `source`")]
pub enum ArtifactEntry {
    Path(String),
    Table {
        source: String,
        #[serde(default)]
        exclude: Vec<String>,
        service: Option<String>,
    },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or a table of numbers")]
pub enum MinReward {
    Of(f64),
    ByName(BTreeMap<String, f64>),
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a user's name or id")]
pub enum UserName {
    Name(String),
    Id(u32),
}

impl std::fmt::Display for UserName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Name(name) => name.fmt(out),
            Self::Id(id) => id.fmt(out),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    Public,
    NoNetwork,
    Allowlist,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EnvironmentMode {
    Shared,
    Separate,
}

/// The name and the default, if a variable's whole value is `${NAME}` or `${NAME:-default}`.
pub fn host_variable(value: &str) -> Option<(&str, Option<&str>)> {
    let inside = value.strip_prefix("${")?.strip_suffix('}')?;
    let (name, default) = inside
        .split_once(":-")
        .map_or((inside, None), |(name, default)| (name, Some(default)));
    (!name.is_empty() && !name.contains(['}', ':'])).then_some((name, default))
}
