//! Files and folders.

use serde::{Deserialize, Serialize};

use super::grants::Refusal;
use super::{Effect, effects};

/// An open folder.
pub type RootId = u32;

pub const WORKSPACE: RootId = 0;

effects! {
    OpenRoot = "effect.open_root" -> Result<RootId, Refusal>;
    ReadText = "effect.read_text" -> Result<String, Refusal>;
    ReadChunk = "effect.read" -> Result<Chunk, FileError>;
    WriteFile = "effect.write" -> Result<(), FileError>;
    ListFolder = "effect.entries" -> Result<Vec<FolderEntry>, FileError>;
}

#[derive(Serialize, Deserialize)]
pub struct OpenRoot {
    pub path: String,
    pub writable: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Locate {
    pub root: RootId,
    pub path: String,
}

impl Effect for Locate {
    const KIND: &'static str = "effect.locate";
    type Output = Option<String>;

    /// An engine that never asked re-rooted every path.
    fn if_unrecorded() -> Option<Self::Output> {
        Some(None)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadText {
    pub path: String,
}

#[derive(Serialize, Deserialize)]
pub struct ReadChunk {
    pub root: RootId,
    pub path: String,
    pub offset: u64,
    pub length: u64,
}

#[derive(Serialize, Deserialize)]
pub struct WriteFile {
    pub root: RootId,
    pub path: String,
    pub bytes: usize,
    /// The tool call that it comes from is in the journal already.
    #[serde(skip)]
    pub content: String,
}

#[derive(Serialize, Deserialize)]
pub struct ListFolder {
    pub root: RootId,
    pub path: String,
}

#[derive(Serialize, Deserialize)]
pub enum FileError {
    NotFound,
    Other(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chunk {
    pub text: String,
    pub bytes: u64,
    pub file_size: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderEntry {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
}
