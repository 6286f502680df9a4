//! The operator's `--config` file, which holds defaults for the eval commands and the judge.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::wire::MAX_CONFIG_BYTES;
use crate::{folder, paths, text};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EvalConfig {
    pub eval: EvalSection,
    core: CoreSection,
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
        let text = text::read_file(&path, MAX_CONFIG_BYTES)?;
        let config: Option<Self> = folder::parse_yaml(&text, &path)?;
        Ok(Self {
            text,
            ..config.unwrap_or_default()
        })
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
        paths::expand_home(
            self.core
                .sessions
                .root
                .as_deref()
                .unwrap_or("~/.nexus/sessions".as_ref()),
        )
    }
}
