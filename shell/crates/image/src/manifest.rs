//! From an OCI index or Docker's manifest to one image's config and layers.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{env, over};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::compression;
use crate::digest::{Digest, Hashing};
use crate::layer::{self, MAX_IMAGE_BYTES};
use crate::source::{Blobs, DOCKER_MANIFEST, OCI_INDEX};

const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
const MAX_NESTED_INDEXES: usize = 4;
const NAME_ANNOTATIONS: [&str; 2] = [
    "org.opencontainers.image.ref.name",
    "io.containerd.image.name",
];

pub struct Contents {
    pub digest: Digest,
    pub settings: ImageConfig,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub blob: Blob,
    /// The digest of the tar archive, before it was compressed.
    pub unpacked: Digest,
}

/// A file of the image, with what the image says of it.
pub struct Blob {
    pub name: String,
    digest: Option<Digest>,
    size: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageConfig {
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub healthcheck: Option<HealthTest>,
}

/// An image's `HEALTHCHECK`. Times are in nanoseconds, and 0 stands for Docker's default.
#[derive(Default, Serialize, Deserialize)]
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
struct Platform {
    os: String,
    architecture: String,
}

/// An index, which lists manifests, or a manifest, which has a config.
#[derive(Deserialize)]
struct Listing {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

impl Contents {
    pub fn read(blobs: &Blobs, tag: Option<&str>) -> Result<Self> {
        let (config, layers) = if blobs.has(OCI_INDEX) {
            from_oci(blobs, tag)?
        } else {
            ensure!(
                blobs.has(DOCKER_MANIFEST),
                "it has neither {OCI_INDEX} nor {DOCKER_MANIFEST}. If it is a root file system, extract it and give the folder"
            );
            from_docker(blobs, tag)?
        };
        let (
            Config {
                platform,
                config: settings,
                rootfs,
            },
            digest,
        ) = config.parse(blobs)?;
        platform.require_ours()?;
        let unpacked = rootfs.diff_ids.unwrap_or_default();
        ensure!(
            unpacked.len() == layers.len(),
            "its manifest lists {} layers, and its config {}",
            layers.len(),
            unpacked.len()
        );
        let layers = layers
            .into_iter()
            .zip(unpacked)
            .map(|(blob, unpacked)| Layer { blob, unpacked });
        Ok(Self {
            digest,
            settings: settings.unwrap_or_default(),
            layers: layers.collect(),
        })
    }
}

fn from_oci(blobs: &Blobs, tag: Option<&str>) -> Result<(Blob, Vec<Blob>)> {
    let (mut listing, mut tag): (Listing, _) = (Blob::named(OCI_INDEX).parse(blobs)?.0, tag);
    for _ in 0..=MAX_NESTED_INDEXES {
        if let Some(config) = listing.config {
            let layers = listing.layers.into_iter().flatten();
            return Ok((config.into(), layers.map(Blob::from).collect()));
        }
        let is_ours = |platform: &Platform| platform.require_ours().is_ok();
        let (mut ours, others): (Vec<_>, Vec<_>) = (listing.manifests.into_iter().flatten())
            .partition(|entry| entry.platform.as_ref().is_none_or(is_ours));
        let other = others.first().and_then(|entry| entry.platform.as_ref());
        if let Some(platform) = other.filter(|_| ours.is_empty()) {
            platform.require_ours()?;
        }
        // One image under several names is no choice.
        if tag.is_none() {
            ours.dedup_by(|a, b| a.digest == b.digest);
        }
        let names = |entry: &Descriptor| {
            let name = |key: &&str| entry.annotations.get(*key).cloned();
            NAME_ANNOTATIONS.iter().filter_map(name).collect()
        };
        listing = Blob::from(choose(ours, tag.take(), names)?).parse(blobs)?.0;
    }
    bail!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")
}

fn from_docker(blobs: &Blobs, tag: Option<&str>) -> Result<(Blob, Vec<Blob>)> {
    let (images, _) = Blob::named(DOCKER_MANIFEST).parse::<Vec<DockerImage>>(blobs)?;
    let image = choose(images, tag, |image| {
        image.repo_tags.clone().unwrap_or_default()
    })?;
    // Only the config's own name vouches for it.
    let name = image.config.rsplit(['/', ':']).next().unwrap_or_default();
    let stem = name.trim_end_matches(".json");
    let config = Blob {
        digest: format!("sha256:{stem}").try_into().ok(),
        ..Blob::named(&image.config)
    };
    Ok((
        config,
        image.layers.iter().map(|name| Blob::named(name)).collect(),
    ))
}

fn choose<T>(
    mut images: Vec<T>,
    tag: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<T> {
    ensure!(!images.is_empty(), "it holds no image");
    let all: Vec<_> = images
        .iter()
        .flat_map(&names)
        .map(|name| format!("{name:?}"))
        .collect();
    let all = if all.is_empty() {
        "none".to_owned()
    } else {
        all.join(", ")
    };
    if let Some(tag) = tag {
        let ends_with = |name: &str, tag: &str| {
            name.strip_suffix(tag)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
        };
        let fits =
            |name: &String| ends_with(name, tag) || ends_with(name, &format!("{tag}:latest"));
        images.retain(|image| names(image).iter().any(fits));
    }
    ensure!(
        images.len() <= 1,
        "it holds several images; add :TAG to the path (tags: {all})"
    );
    images
        .pop()
        .with_context(|| format!("it has no image with that tag (tags: {all})"))
}

impl Layer {
    pub fn verify(&self, blobs: &Blobs) -> Result<()> {
        let (file, size) = self.blob.open(blobs)?;
        layer::admit_size(size)?;
        if self.blob.digest.is_some() {
            return self.blob.require(&Hashing::new(file).finish()?);
        }
        // Docker's manifest has no digests.
        self.require(&Hashing::new(compression::decoded(file)?.take(MAX_IMAGE_BYTES)).finish()?)
    }

    pub fn require(&self, found: &Digest) -> Result<()> {
        ensure!(
            *found == self.unpacked,
            "its contents have the digest {found}, and the config says {}; export the image again",
            self.unpacked
        );
        Ok(())
    }
}

impl Platform {
    fn require_ours(&self) -> Result<()> {
        let (Self { os, architecture }, ours) = (self, env::go_architecture());
        ensure!(
            os == "linux" && architecture == ours,
            "it is for the architecture {}/{}, and this machine needs linux/{ours}; build or pull it with --platform linux/{ours}",
            os.escape_debug(),
            architecture.escape_debug()
        );
        Ok(())
    }
}

impl From<Descriptor> for Blob {
    fn from(Descriptor { digest, size, .. }: Descriptor) -> Self {
        Self {
            name: format!("blobs/sha256/{}", digest.hex()),
            digest: Some(digest),
            size: Some(size),
        }
    }
}

impl Blob {
    fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            digest: None,
            size: None,
        }
    }

    fn open(&self, blobs: &Blobs) -> Result<(impl Read, u64)> {
        let (file, size) = blobs.open(&self.name)?;
        let stated = self.size.unwrap_or(size);
        ensure!(
            size == stated,
            "{} has a size of {size} bytes, and the manifest says {stated}; export the image again",
            self.name
        );
        Ok((file, size))
    }

    fn require(&self, found: &Digest) -> Result<()> {
        let is_right = self.digest.as_ref().is_none_or(|stated| stated == found);
        ensure!(
            is_right,
            "{} does not match its digest, and has {found}; export the image again",
            self.name
        );
        Ok(())
    }

    fn parse<T: DeserializeOwned>(&self, blobs: &Blobs) -> Result<(T, Digest)> {
        let ((mut file, size), mut bytes) = (self.open(blobs)?, Vec::new());
        if size > MAX_DOCUMENT_BYTES {
            bail!("{} is {}", self.name, over(MAX_DOCUMENT_BYTES as usize));
        }
        file.read_to_end(&mut bytes)?;
        let digest = Digest::of(&bytes);
        self.require(&digest)?;
        Ok((
            serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is malformed", self.name))?,
            digest,
        ))
    }
}
