//! Finds the one image that is meant, among what an OCI index or Docker's manifest lists.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::blob::{Blob, Blobs};
use crate::config::{Contents, Platform};
use crate::digest::Digest;
use crate::source::{DOCKER_MANIFEST, Layout, OCI_INDEX};

const MAX_NESTED_INDEXES: usize = 4;
pub const NAME_ANNOTATION: &str = "org.opencontainers.image.ref.name";
const NAME_ANNOTATIONS: [&str; 2] = [NAME_ANNOTATION, "io.containerd.image.name"];
/// containerd and BuildKit mark what is about an image with these.
const ATTACHMENT_ANNOTATIONS: [&str; 2] = [
    "io.containerd.manifest.subject",
    "vnd.docker.reference.type",
];

/// An index, which lists manifests, or a manifest, which has a config.
#[derive(Default, Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    /// The image that it is about, as a signature is.
    subject: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    media_type: Option<String>,
    digest: Digest,
    size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// An image's config and its layers.
type Parts = (Blob, Vec<Blob>);

/// The image in a layout. `tag` is needed only if there are several.
pub fn in_layout(layout: &Layout, tag: Option<&str>) -> Result<Contents> {
    let mut index = Manifest::default();
    if layout.has_file(OCI_INDEX) {
        index = Blob::named(OCI_INDEX).parse(layout)?;
    }
    // Docker leaves the index empty for an image that it saves by digest.
    let (config, layers) = match index.manifests.filter(|all| !all.is_empty()) {
        Some(entries) => from_index(layout, entries, tag)?,
        None => from_docker(layout, tag)?,
    };
    Contents::read(layout, &config, layers)
}

impl Manifest {
    /// Its image, or its first for this machine if it is an index.
    pub fn contents(self, blobs: &dyn Blobs) -> Result<Contents> {
        let (config, layers) = self.parts(blobs, 0)?.context("it holds no image")?;
        Contents::read(blobs, &config, layers)
    }

    /// `None` if it is no image, but a signature, an attestation or the like.
    fn parts(self, blobs: &dyn Blobs, depth: usize) -> Result<Option<Parts>> {
        if let Some(config) = self.config {
            let layers = self.layers.unwrap_or_default();
            let is_image = self.subject.is_none()
                && config.is_of_kind(".image.")
                && layers.iter().all(|layer| layer.is_of_kind("tar"));
            return Ok(
                is_image.then(|| (config.blob(), layers.iter().map(|it| it.blob()).collect()))
            );
        }
        ensure!(
            depth < MAX_NESTED_INDEXES,
            "its indexes are nested more than {MAX_NESTED_INDEXES} deep"
        );
        match for_this_machine(blobs, self.manifests.unwrap_or_default())?.first() {
            Some(entry) => entry.manifest(blobs)?.parts(blobs, depth + 1),
            None => Ok(None),
        }
    }
}

impl Descriptor {
    fn blob(&self) -> Blob {
        Blob {
            size: Some(self.size),
            ..Blob::of_digest(&self.digest)
        }
    }

    pub fn manifest(&self, blobs: &dyn Blobs) -> Result<Manifest> {
        let blob = Blob {
            is_manifest: true,
            ..self.blob()
        };
        blob.parse(blobs)
    }

    fn is_of_kind(&self, part: &str) -> bool {
        self.media_type.as_ref().is_none_or(|it| it.contains(part))
    }

    pub fn annotation(&self, key: &str) -> Option<&String> {
        self.annotations.as_ref()?.get(key)
    }

    fn names(&self) -> Vec<String> {
        let names = NAME_ANNOTATIONS
            .iter()
            .filter_map(|key| self.annotation(key));
        names.cloned().collect()
    }

    /// The least sorts first. Each is `v` and a digit.
    fn variant(&self) -> Option<&str> {
        self.platform.as_ref()?.variant.as_deref()
    }
}

/// The entries that may be images for this machine. Of the builds for several generations of a CPU,
/// the oldest comes first, so that every machine takes the same.
fn for_this_machine(blobs: &dyn Blobs, mut entries: Vec<Descriptor>) -> Result<Vec<Descriptor>> {
    entries.retain(|it| {
        ATTACHMENT_ANNOTATIONS
            .iter()
            .all(|key| it.annotation(key).is_none())
    });
    let fit = |it: &Descriptor| it.platform.as_ref().map_or(Ok(()), Platform::require_ours);
    let (mut ours, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|it| fit(it).is_ok());
    if let ([], [other, ..]) = (&ours[..], &others[..]) {
        fit(other)?;
    }
    if ours.iter().any(|it| blobs.has(&it.blob())) {
        ours.retain(|it| blobs.has(&it.blob()));
    }
    ours.sort_by_cached_key(|it| (it.platform.is_none(), it.variant().map(String::from)));
    Ok(ours)
}

fn from_index(layout: &Layout, entries: Vec<Descriptor>, tag: Option<&str>) -> Result<Parts> {
    let entries = for_this_machine(layout, entries)?;
    let all = Vec::from_iter(entries.iter().flat_map(|it| match it.names() {
        names if names.is_empty() => vec![it.digest.to_string()],
        names => names,
    }));
    let is_meant = |it: &&Descriptor| {
        has_tag(&it.names(), tag) || tag.is_some_and(|tag| tag == it.digest.to_string())
    };
    let (mut images, mut taken) = (Vec::<Parts>::new(), Vec::<&Descriptor>::new());
    for entry in entries.iter().filter(is_meant) {
        let is_twin =
            |it: &&Descriptor| it.names() == entry.names() && it.variant() != entry.variant();
        if images.len() > 1 || taken.iter().any(is_twin) {
            continue;
        }
        // One image under several names is no choice.
        let parts = entry.manifest(layout)?.parts(layout, 1)?;
        images.extend(parts.filter(|(new, _)| images.iter().all(|it| it.0.digest != new.digest)));
        taken.push(entry);
    }
    only_one(images, tag, &all)
}

fn from_docker(layout: &Layout, tag: Option<&str>) -> Result<Parts> {
    ensure!(
        layout.has_file(DOCKER_MANIFEST),
        "it lists no image in {OCI_INDEX} or {DOCKER_MANIFEST}. If it is a root file system, extract it and give the folder"
    );
    let mut images: Vec<DockerImage> = Blob::named(DOCKER_MANIFEST).parse(layout)?;
    let names = |image: &DockerImage| image.repo_tags.clone().unwrap_or_default();
    let all = Vec::from_iter(images.iter().flat_map(names));
    images.retain(|image| has_tag(&names(image), tag));
    images.dedup_by(|one, other| one.config == other.config);
    let image = only_one(images, tag, &all)?;
    // Only the config's own name vouches for it.
    let name = image.config.rsplit(['/', ':']).next().unwrap_or_default();
    let stem = name.trim_end_matches(".json");
    let config = Blob {
        digest: format!("sha256:{stem}").try_into().ok(),
        ..Blob::named(&image.config)
    };
    let layers = image.layers.iter().map(|name| Blob::named(name));
    Ok((config, layers.collect()))
}

fn has_tag(names: &[String], tag: Option<&str>) -> bool {
    let ends_with = |name: &str, tag: &str| {
        name.strip_suffix(tag)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/', '@']))
    };
    tag.is_none_or(|tag| {
        let mut names = names.iter();
        names.any(|name| ends_with(name, tag) || ends_with(name, &format!("{tag}:latest")))
    })
}

fn only_one<T>(mut images: Vec<T>, tag: Option<&str>, names: &[String]) -> Result<T> {
    let names = match names {
        [] => "none".to_owned(),
        names => Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(", "),
    };
    ensure!(
        images.len() <= 1,
        "it holds several images; add :TAG to the path (tags: {names})"
    );
    images.pop().with_context(|| match tag {
        Some(_) => format!("it has no image with that tag (tags: {names})"),
        None => "it holds no image".to_owned(),
    })
}
