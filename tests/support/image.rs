//! Builds small images from this machine's own programs, byte by byte, so that they can be wrong.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::lab::Lab;

const PROGRAMS: [&str; 11] = [
    "sh", "cat", "chown", "chroot", "id", "ls", "rm", "sleep", "stat", "touch", "true",
];

#[derive(Clone, Default)]
pub struct Layer(pub Vec<u8>);

impl Layer {
    /// A shell and a few programs, with their libraries, and a user called `cook`.
    pub fn base() -> Self {
        static BASE: LazyLock<Layer> = LazyLock::new(|| {
            Layer::default()
                .link("bin", "usr/bin")
                .programs(&PROGRAMS)
                .file(
                    "etc/passwd",
                    "root:x:0:0::/root:/bin/sh\ncook:x:1000:100::/home/cook:/bin/sh\n",
                )
                .file("etc/group", "root:x:0:\nusers:x:100:\nkitchen:x:50:cook\n")
        });
        BASE.clone()
    }

    /// This machine's own, with their libraries.
    pub fn programs(mut self, names: &[&str]) -> Self {
        let mut libraries = BTreeSet::new();
        for name in names {
            let mut paths = ["/usr/bin", "/bin", "/usr/sbin"]
                .iter()
                .map(|folder| format!("{folder}/{name}"));
            let path = paths
                .find(|path| std::path::Path::new(path).exists())
                .unwrap();
            let listed =
                String::from_utf8(Command::new("ldd").arg(&path).output().unwrap().stdout).unwrap();
            libraries.extend(
                listed
                    .split_whitespace()
                    .filter(|word| word.starts_with('/'))
                    .map(String::from),
            );
            self = self.file(&format!("usr/bin/{name}"), std::fs::read(path).unwrap());
        }
        libraries.iter().fold(self, |layer, path| {
            layer.file(&path[1..], std::fs::read(path).unwrap())
        })
    }

    /// What a Harbor task needs beside the base.
    pub fn for_tasks() -> Self {
        Self::default().programs(&[
            "bash", "chmod", "ln", "mkdir", "mv", "nproc", "setpriv", "sort",
        ])
    }

    /// The names go in unchecked.
    pub fn entry(
        mut self,
        kind: EntryType,
        name: &str,
        target: &str,
        change: impl FnOnce(&mut Header),
        content: &[u8],
    ) -> Self {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        fields.name[..name.len()].copy_from_slice(name.as_bytes());
        fields.linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        change(&mut header);
        header.set_cksum();
        self.0.extend(header.as_bytes().iter().chain(content));
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, "", |_| {}, content.as_ref())
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, target, |_| {}, b"")
    }

    pub fn unpack(&self, lab: &Lab, folder: &str) {
        tar::Archive::new(&self.0[..])
            .unpack(lab.path(folder))
            .unwrap();
    }
}

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .unwrap()
}

/// In several frames, one of them skippable.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    let frame = |bytes: &[u8]| {
        ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Uncompressed)
    };
    let (first, second) = bytes.split_at(bytes.len() / 2);
    [
        frame(first),
        vec![0x50, 0x2A, 0x4D, 0x18, 1, 0, 0, 0, 0],
        frame(second),
    ]
    .concat()
}

pub struct Image {
    pub layers: Vec<Layer>,
    pub config: Value,
    pub compress: fn(&[u8]) -> Vec<u8>,
}

impl Image {
    /// The base, and these above it.
    pub fn of(layers: impl IntoIterator<Item = Layer>) -> Self {
        Self::of_only([Layer::base()].into_iter().chain(layers))
    }

    pub fn of_only(layers: impl IntoIterator<Item = Layer>) -> Self {
        let layers = Vec::from_iter(layers);
        let architecture = if cfg!(target_arch = "x86_64") {
            "amd64"
        } else {
            "arm64"
        };
        let digests: Value = layers.iter().map(|layer| digest(&layer.0)).collect();
        let config = json!({ "os": "linux", "architecture": architecture, "rootfs": { "type": "layers", "diff_ids": digests } });
        Self {
            layers,
            config,
            compress: gzip,
        }
    }

    pub fn with(mut self, settings: Value) -> Self {
        self.config["config"] = settings;
        self
    }

    /// Writes its blobs into an OCI layout, and gives its entry for the index.
    pub fn write_blobs(&self, lab: &Lab, folder: &str) -> Value {
        let blob = |bytes: &[u8]| {
            lab.write(
                &format!("{folder}/blobs/{}", digest(bytes).replace(':', "/")),
                bytes,
            );
            json!({ "digest": digest(bytes), "size": bytes.len() })
        };
        let layers: Value = self
            .layers
            .iter()
            .map(|layer| blob(&(self.compress)(&layer.0)))
            .collect();
        blob(json!({ "schemaVersion": 2, "config": blob(self.config.to_string().as_bytes()), "layers": layers }).to_string().as_bytes())
    }

    pub fn write(&self, lab: &Lab, folder: &str) {
        let index = json!({ "schemaVersion": 2, "manifests": [self.write_blobs(lab, folder)] });
        lab.write(&format!("{folder}/index.json"), index.to_string());
    }
}
