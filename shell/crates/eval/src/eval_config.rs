//! The operator's `--config` file, which holds defaults for the eval commands and the judge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nexus_base::{fingerprint, folder, paths, text};
use nexus_contract::json;
use nexus_record::wire::MAX_CONFIG_BYTES;
use serde::Deserialize;
use serde_yaml::{Mapping, Value};

/// A provider's settings that have no bearing on what its model says.
const INCIDENTAL_SETTINGS: [&str; 6] = [
    "api_key",
    "api_key_env",
    "idle_timeout",
    "pricing",
    "retry",
    "stream",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EvalConfig {
    pub eval: EvalSection,
    core: CoreSection,
    plugins: Option<Mapping>,
    /// The whole file, from which the engine takes the judge's roles and providers.
    #[serde(skip)]
    pub text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EvalSection {
    cases_dir: Option<PathBuf>,
    reports_dir: Option<PathBuf>,
    pub baseline: Thresholds,
    pub judge: JudgeSection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Thresholds {
    pub fail_on_score_drop: f64,
    pub fail_on_latency_p95_drop: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JudgeSection {
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CoreSection {
    sessions: Sessions,
    models: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sessions {
    root: Option<PathBuf>,
}

impl EvalConfig {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.map(paths::expand_home) else {
            return Ok(Self::default());
        };
        Self::parse(text::read_file(&path, MAX_CONFIG_BYTES)?, &path)
    }

    /// `path` is for messages.
    pub fn parse(text: String, path: &Path) -> Result<Self> {
        let config: Option<Self> = folder::parse_yaml(&text, path)?;
        Ok(Self {
            text,
            ..config.unwrap_or_default()
        })
    }

    /// The judge's model, and a digest of all that decides its verdicts: its role and its providers' settings.
    pub fn judge_name(&self) -> Option<String> {
        let name = self.eval.judge.model.as_ref()?;
        let models = &self.core.models;
        let mut role = models[models[name].as_str().unwrap_or(name)].clone();
        drop(role.apply_merge());
        let blocks = self.plugins.iter().flatten().filter_map(|(id, block)| {
            let (id, mut block) = (id.as_str()?, block.as_mapping()?.clone());
            block.retain(|key, _| !INCIDENTAL_SETTINGS.iter().any(|it| key == it));
            let bears = id.starts_with("nexus.llm.") || id == "nexus.io.test";
            (bears && !block.is_empty())
                .then(|| (id, serde_yaml::to_string(&block).unwrap_or_default()))
        });
        let settings = (
            serde_yaml::to_string(&role).unwrap_or_default(),
            BTreeMap::from_iter(blocks),
        );
        let model = role["model"]
            .as_str()
            .or(role[0]["model"].as_str())
            .unwrap_or(name);
        Some(format!(
            "{model} ({})",
            fingerprint::<4>(&json::to_text(&settings))
        ))
    }

    pub fn cases_dir(&self, flag: Option<&Path>) -> PathBuf {
        paths::expand_home(
            flag.or(self.eval.cases_dir.as_deref())
                .unwrap_or("tests/eval/cases".as_ref()),
        )
    }

    pub fn reports_dir(&self, flag: Option<&Path>) -> PathBuf {
        paths::expand_home(
            flag.or(self.eval.reports_dir.as_deref())
                .unwrap_or("tests/eval/reports".as_ref()),
        )
    }

    pub fn sessions_root(&self) -> PathBuf {
        let root = self.core.sessions.root.as_deref();
        paths::expand_home(root.unwrap_or("~/.nexus/sessions".as_ref()))
    }
}
