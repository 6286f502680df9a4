//! Paths in JSON, for those that come from listing a folder and so need not be UTF-8.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyPath(#[serde(with = "self")] pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(OsString),
}

impl Spelling {
    fn of(path: &Path) -> Self {
        path.as_os_str()
            .to_owned()
            .into_string()
            .map_or_else(Self::Bytes, Self::Text)
    }

    fn into_path(self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes.into(),
        }
    }
}

pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    Spelling::of(path).serialize(out)
}

pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<PathBuf, D::Error> {
    Spelling::deserialize(source).map(Spelling::into_path)
}

pub mod list {
    use super::{Deserialize, Deserializer, PathBuf, Serializer, Spelling};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(paths.iter().map(|path| Spelling::of(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::deserialize(source)?
            .into_iter()
            .map(Spelling::into_path)
            .collect())
    }
}
