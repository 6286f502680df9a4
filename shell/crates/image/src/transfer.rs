//! Carries images to another machine, as an OCI layout that other tools can read too.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{paths, staging};
use serde::Serialize;
use serde_json::json;

use crate::blob::Blob;
use crate::cache::Cache;
use crate::digest::{Digest, Hashing};
use crate::manifest::{Manifest, NAME_ANNOTATION};
use crate::names::{Name, Record};
use crate::source::{OCI_INDEX, Source};
use crate::store::{CONFIG_FILE, Store};
use crate::{recipe, unpack};

const KEY_ANNOTATION: &str = "dev.nexus.task-key";
const REGISTRY_ANNOTATION: &str = "dev.nexus.name";
const PULLED_ANNOTATION: &str = "dev.nexus.pulled-as";
const LAYOUT_FILE: &str = "oci-layout";

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    media_type: String,
    digest: Digest,
    size: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<&'a str, &'a str>,
}

impl Cache {
    /// Writes the images that were prepared or pulled, and whose labels are wanted. Gives how many.
    pub fn export(&self, folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<usize> {
        let is_unfinished = folder.join(LAYOUT_FILE).exists() && !folder.join(OCI_INDEX).exists();
        ensure!(
            is_unfinished || paths::entries(folder).next().is_none(),
            "{} has other files; give a new folder",
            folder.display()
        );
        let store = self.store()?;
        let _kept = store.lock_to_add()?;
        let mut records = store.records();
        records
            .iter_mut()
            .for_each(|it| it.labels.retain(|label| is_wanted(label)));
        records.retain(|it| !matches!(it.name, Name::Path(..)) && !it.labels.is_empty());
        ensure!(
            !records.is_empty(),
            "no such image was prepared or pulled; `nexus cache list` has their names"
        );
        staging::require_writable(&folder.join("blobs/sha256"))?;
        let version = json!({ "imageLayoutVersion": "1.0.0" });
        staging::replace_json(&folder.join(LAYOUT_FILE), &version)?;
        let mut manifests = Vec::new();
        for record in &records {
            let entry = write_image(&store, folder, record);
            let entry = entry.with_context(|| format!("cannot export {}", record.image))?;
            for label in &record.labels {
                manifests
                    .push_mut(entry.clone())
                    .annotations
                    .insert(NAME_ANNOTATION, label);
            }
        }
        let index = json!({ "schemaVersion": 2, "manifests": manifests });
        staging::replace_json(&folder.join(OCI_INDEX), &index).map(|()| manifests.len())
    }

    /// Takes in what [`Self::export`] wrote, or an archive of that. Gives how many images it had.
    pub fn import(&self, path: &Path) -> Result<usize> {
        let store = self.store()?;
        let _adding = store.lock_to_add()?;
        let source = Source::find(path).context("there is no such file or folder")?;
        let not_ours =
            "it was not written by `nexus cache export`; give any other image as --image";
        let layout = source.open(store.path())?.context(not_ours)?;
        ensure!(layout.has_file(OCI_INDEX), not_ours);
        let index: Manifest = Blob::named(OCI_INDEX).parse(&layout)?;
        let entries = index.manifests.unwrap_or_default();
        for entry in &entries {
            let annotation = |key| entry.annotation(key).cloned();
            let name = match (annotation(KEY_ANNOTATION), annotation(REGISTRY_ANNOTATION)) {
                (Some(key), _) => Name::TaskKey(key),
                (_, Some(name)) => Name::Registry(name),
                _ => bail!(not_ours),
            };
            let label = annotation(NAME_ANNOTATION).unwrap_or_default();
            let add =
                || unpack::image(&store, &layout, entry.manifest(&layout)?.contents(&layout)?);
            let image = add().with_context(|| format!("{label:?}"))?;
            let mut record = Record::new(name, label, image);
            record.pulled_as = annotation(PULLED_ANNOTATION);
            record.labels.extend(
                store
                    .record(&record.name)
                    .into_iter()
                    .flat_map(|it| it.labels),
            );
            store.remember(&record)?;
        }
        Ok(entries.len())
    }
}

fn write_image<'a>(store: &Store, layout: &Path, record: &'a Record) -> Result<Entry<'a>> {
    let folder = store.image_folder(&record.image);
    let (facts, _) = Store::facts(&folder, |_| Ok(())).context("it has gone from the cache")?;
    let mut layers = Vec::new();
    for layer in &facts.layers {
        let fill = |out: &mut _| recipe::write_archive(&store.layer(&layer.chain), out);
        layers.push(write_blob(layout, "layer.v1.tar", &layer.digest, fill)?);
    }
    let document = |kind, bytes: Vec<u8>| {
        write_blob(layout, kind, &Digest::of(&bytes), |out| {
            Ok(out.write_all(&bytes)?)
        })
    };
    let config = document("config.v1+json", fs::read(folder.join(CONFIG_FILE))?)?;
    let manifest = json!({ "schemaVersion": 2, "config": config, "layers": layers });
    let mut entry = document("manifest.v1+json", serde_json::to_vec(&manifest)?)?;
    entry.annotations.extend(match &record.name {
        Name::TaskKey(key) => Some((KEY_ANNOTATION, key.as_str())),
        Name::Registry(name) => Some((REGISTRY_ANNOTATION, name.as_str())),
        Name::Path(..) => None,
    });
    let pulled_as = record.pulled_as.as_deref();
    entry
        .annotations
        .extend(pulled_as.map(|it| (PULLED_ANNOTATION, it)));
    Ok(entry)
}

/// Writes a blob, unless the layout has it.
fn write_blob<'a>(
    layout: &Path,
    kind: &str,
    digest: &Digest,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<Entry<'a>> {
    let path = layout.join(Blob::of_digest(digest).name);
    if !path.exists() {
        let partial = path.with_extension("partial");
        let mut out = BufWriter::new(File::create(&partial)?);
        fill(&mut out)?;
        out.flush()?;
        ensure!(
            Hashing::new(File::open(&partial)?).finish()? == *digest,
            "its files have been changed in the cache; run `nexus cache clear`, and prepare it again"
        );
        fs::rename(partial, &path)?;
    }
    Ok(Entry {
        media_type: format!("application/vnd.oci.image.{kind}"),
        digest: digest.clone(),
        size: path.metadata()?.len(),
        annotations: BTreeMap::new(),
    })
}
