//! The part of the Compose format that a task may use. Every scalar is text by the time that it is
//! read, since any may have been a variable.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use nexus_contract::duration;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_yaml::Value;

/// A key that is accepted, and has no effect.
type Unused = Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
    pub services: BTreeMap<String, Option<Service>>,
    pub networks: BTreeMap<String, Option<Network>>,
    pub volumes: BTreeMap<String, Option<NamedVolume>>,
    name: Unused,
    version: Unused,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub build: Option<Form<Build>>,
    pub image: Option<String>,
    pub entrypoint: Option<Form<Vec<String>>>,
    pub command: Option<Form<Vec<String>>>,
    pub environment: Pairs,
    pub env_file: Option<Form<Vec<Form<EnvFile>>>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub depends_on: Keyed<Dependency>,
    pub healthcheck: Option<Health>,
    pub volumes: Vec<Form<Mount>>,
    pub tmpfs: Option<Form<Vec<String>>>,
    pub networks: Keyed<Membership>,
    pub network_mode: Option<String>,
    pub hostname: Option<String>,
    pub container_name: Option<String>,
    pub links: Vec<String>,
    pub extra_hosts: Pairs,
    pub expose: Vec<String>,
    pub ports: Vec<Form<Port>>,
    pub restart: Option<String>,
    pub stdin_open: Parsed<bool>,
    pub tty: Parsed<bool>,
    pub privileged: Parsed<bool>,
    pub profiles: Vec<String>,
    pub cpus: Parsed<f64>,
    pub mem_limit: Parsed<Size>,
    pub pids_limit: Parsed<i64>,
    pub deploy: Deploy,
    init: Unused,
    labels: Unused,
    logging: Unused,
    mem_reservation: Unused,
    memswap_limit: Unused,
    platform: Unused,
    pull_policy: Unused,
    shm_size: Unused,
    stop_grace_period: Unused,
    stop_signal: Unused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Build {
    pub context: Option<String>,
    pub dockerfile: Option<String>,
    pub args: Pairs,
    pub target: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnvFile {
    pub path: String,
    #[serde(default)]
    pub required: Parsed<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dependency {
    pub condition: Condition,
    pub required: Parsed<bool>,
    restart: Unused,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub enum Condition {
    #[default]
    #[serde(rename = "service_started")]
    Started,
    #[serde(rename = "service_healthy")]
    Healthy,
    #[serde(rename = "service_completed_successfully")]
    Completed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Health {
    pub test: Option<Form<Vec<String>>>,
    pub interval: Parsed<Time>,
    pub timeout: Parsed<Time>,
    pub start_period: Parsed<Time>,
    pub retries: Parsed<u32>,
    pub disable: Parsed<bool>,
    start_interval: Unused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mount {
    #[serde(rename = "type")]
    pub kind: MountKind,
    pub source: Option<String>,
    pub target: String,
    pub read_only: Parsed<bool>,
    pub volume: VolumeOptions,
    bind: Unused,
    consistency: Unused,
    tmpfs: Unused,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    #[default]
    Volume,
    Bind,
    Tmpfs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VolumeOptions {
    pub nocopy: Parsed<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Membership {
    pub aliases: Vec<String>,
}

/// Its other keys say where the host would have it.
#[derive(Deserialize)]
pub struct Port {
    pub protocol: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deploy {
    pub resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: Limits,
    reservations: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub cpus: Parsed<f64>,
    pub memory: Parsed<Size>,
    pub pids: Parsed<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub internal: Parsed<bool>,
    driver: Option<NetworkDriver>,
    attachable: Unused,
    labels: Unused,
    name: Unused,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum NetworkDriver {
    Bridge,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NamedVolume {
    driver: Option<VolumeDriver>,
    name: Unused,
    labels: Unused,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum VolumeDriver {
    Local,
}

/// What may be written as one line of text, or in full.
pub enum Form<T> {
    Short(String),
    Long(T),
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Form<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        match Value::deserialize(source)? {
            Value::String(text) => Ok(Self::Short(text)),
            value => T::deserialize(value).map(Self::Long).map_err(Error::custom),
        }
    }
}

/// A mapping, or a list of its keys alone.
#[derive(Default)]
pub struct Keyed<T>(pub Vec<(String, T)>);

/// A mapping, or a list of `NAME=value`. A name may have no value.
pub type Pairs = Keyed<Option<String>>;

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let entries: Result<Vec<(String, Option<T>)>, _> = match Value::deserialize(source)? {
            list @ Value::Sequence(_) => {
                Vec::deserialize(list).map(|keys| keys.into_iter().map(|key| (key, None)).collect())
            }
            map => BTreeMap::deserialize(map).map(Vec::from_iter),
        };
        let entries = entries.map_err(Error::custom)?.into_iter();
        Ok(Self(
            entries
                .map(|(key, it)| (key, it.unwrap_or_default()))
                .collect(),
        ))
    }
}

impl Pairs {
    /// `marks` may stand between a name and its value.
    pub fn split(self, marks: &[char]) -> impl Iterator<Item = (String, Option<String>)> {
        self.0
            .into_iter()
            .map(move |(key, value)| match (key.split_once(marks), value) {
                (Some((name, value)), None) => (name.to_owned(), Some(value.to_owned())),
                (_, value) => (key, value),
            })
    }
}

/// `None` if it is left out, or is a variable that has no value.
pub struct Parsed<T>(pub Option<T>);

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(source)?.filter(|it| !it.trim().is_empty());
        let parsed = text
            .map(|it| it.trim().to_ascii_lowercase().parse())
            .transpose();
        parsed.map(Self).map_err(Error::custom)
    }
}

impl Parsed<bool> {
    pub fn is_on(&self) -> bool {
        self.0 == Some(true)
    }
}

/// In bytes.
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_end_matches('b').trim_end_matches('i');
        let power = (1..)
            .zip(['k', 'm', 'g', 't'])
            .find(|(_, unit)| text.ends_with(*unit));
        let number = power
            .map_or(text, |_| &text[..text.len() - 1])
            .trim()
            .parse::<f64>();
        let factor = 1024_f64.powi(power.map_or(0, |(power, _)| power));
        number
            .map(|it| Self((it * factor) as u64))
            .or(Err("give a size such as 512m or 2g"))
    }
}

pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        duration::parse(text).map(Self)
    }
}
