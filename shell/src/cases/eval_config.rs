//! The operator's `--config` file, which holds defaults for the eval commands and the judge.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{bundle, text};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EvalConfig {
    pub eval: Eval,
    pub core: Core,
    pub plugins: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Eval {
    cases_dir: Option<PathBuf>,
    reports_dir: Option<PathBuf>,
    pub baseline: Thresholds,
    pub judge: Judge,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Thresholds {
    pub fail_on_score_drop: f64,
    pub fail_on_latency_p95_drop: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Judge {
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Core {
    pub models: Map<String, Value>,
    sessions: Sessions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sessions {
    root: Option<PathBuf>,
}

impl EvalConfig {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        Ok(path
            .map(|path| bundle::read_yaml::<Option<Self>>(&text::expand_home(path)))
            .transpose()?
            .flatten()
            .unwrap_or_default())
    }

    pub fn cases_dir(&self, flag: Option<&Path>) -> PathBuf {
        text::expand_home(
            flag.or(self.eval.cases_dir.as_deref())
                .unwrap_or("tests/eval/cases".as_ref()),
        )
    }

    pub fn reports_dir(&self, flag: Option<&Path>) -> PathBuf {
        text::expand_home(
            flag.or(self.eval.reports_dir.as_deref())
                .unwrap_or("tests/eval/reports".as_ref()),
        )
    }

    pub fn sessions_root(&self) -> PathBuf {
        text::expand_home(
            self.core
                .sessions
                .root
                .as_deref()
                .unwrap_or("~/.nexus/sessions".as_ref()),
        )
    }
}
