//! An image's config, which says how it runs and names its layers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nexus_base::env;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::blob::{Blob, Blobs};
use crate::digest::Digest;

/// An overlay takes 500, and each may have a thin one above it. Docker itself stops at 127.
const MAX_LAYERS: usize = 240;

/// One image, of which only the config has been read.
pub struct Contents {
    pub digest: Digest,
    /// The config as it was written.
    pub config: Vec<u8>,
    pub settings: ImageConfig,
    /// The lowest first, each with the digest of its tar archive, before that was compressed.
    pub layers: Vec<(Blob, Digest)>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    pub healthcheck: Option<HealthTest>,
}

/// An image's `HEALTHCHECK`. Times are in nanoseconds, and 0 stands for Docker's default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthTest {
    /// `CMD` and a program's arguments, `CMD-SHELL` and a script, or `NONE`.
    pub test: Option<Vec<String>>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub retries: u32,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<ImageConfig>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<Digest>>,
}

#[derive(Deserialize)]
pub struct Platform {
    os: String,
    architecture: String,
    pub variant: Option<String>,
}

impl Contents {
    pub fn read(blobs: &dyn Blobs, config: &Blob, layers: Vec<Blob>) -> Result<Self> {
        let bytes = config.document(blobs)?;
        let parsed: Config = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is malformed", config.name))?;
        parsed.platform.require_ours()?;
        let unpacked = parsed.rootfs.diff_ids.unwrap_or_default();
        ensure!(
            unpacked.len() == layers.len(),
            "its manifest lists {} layers, and its config {}",
            layers.len(),
            unpacked.len()
        );
        ensure!(!layers.is_empty(), "it has no layers, and so no files");
        ensure!(
            layers.len() <= MAX_LAYERS,
            "it is over the limit of {MAX_LAYERS} layers; build it with fewer"
        );
        Ok(Self {
            digest: Digest::of(&bytes),
            config: bytes,
            settings: parsed.config.unwrap_or_default(),
            layers: layers.into_iter().zip(unpacked).collect(),
        })
    }
}

impl Platform {
    pub fn require_ours(&self) -> Result<()> {
        let ours = env::go_architecture();
        ensure!(
            self.os == "linux" && self.architecture == ours,
            "it is for the architecture {}/{}, and this machine needs linux/{ours}; build or pull it with --platform linux/{ours}",
            self.os.escape_debug(),
            self.architecture.escape_debug()
        );
        Ok(())
    }
}
