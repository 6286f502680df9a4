//! Files and folders.

use serde::{Deserialize, Serialize};

use super::effect::{Effect, effects};
use super::grants::Refusal;

/// An open folder.
pub type RootId = u32;

pub const WORKSPACE: RootId = 0;

effects! {
    OpenRoot = "effect.open_root" -> Result<RootId, Refusal>;
    ReadText = "effect.read_text" -> Result<String, Refusal>;
    ReadChunk = "effect.read" -> Result<Chunk, FileError>;
    WriteFile = "effect.write" -> Result<(), FileError>;
    ListHostFolder = "effect.list_host_folder" -> Result<HostFolder, Refusal>;
    ReadLines = "effect.read_lines" -> Result<Lines, FileError>;
    ReadBase64 = "effect.read_base64" -> Result<Encoded, FileError>;
    Replace = "effect.replace" -> Result<Edited, FileError>;
    StoreFile = "effect.store" -> Result<(), FileError>;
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
pub struct ListHostFolder {
    pub path: String,
}

#[derive(Serialize, Deserialize)]
pub struct ReadLines {
    pub root: RootId,
    pub path: String,
    /// The first line, from 1.
    pub first: u64,
    pub count: u64,
    pub max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ReadBase64 {
    pub root: RootId,
    pub path: String,
    #[serde(skip)]
    pub max_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Replace {
    pub root: RootId,
    pub beneath: Option<RootId>,
    pub path: String,
    pub all: bool,
    /// The tool call that these come from is in the journal already.
    #[serde(skip)]
    pub old_text: String,
    #[serde(skip)]
    pub new_text: String,
}

#[derive(Serialize, Deserialize)]
pub struct StoreFile {
    pub root: RootId,
    pub name: String,
    /// The new text, or `None` to remove the file. The tool call that it comes from is in the journal
    /// already.
    #[serde(skip)]
    pub content: Option<String>,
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

#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Chunk {
    pub text: String,
    pub bytes: u64,
    pub file_size: u64,
    pub is_utf8: bool,
}

impl Default for Chunk {
    fn default() -> Self {
        Self {
            text: String::new(),
            bytes: 0,
            file_size: 0,
            // An engine that was not told took it to be.
            is_utf8: true,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Lines {
    pub shown: Vec<String>,
    pub total: u64,
    pub is_utf8: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Encoded {
    pub base64: String,
}

#[derive(Serialize, Deserialize)]
pub enum Edited {
    Replaced(Matches),
    Ambiguous(Matches),
    Absent(NearMiss),
}

#[derive(Serialize, Deserialize)]
pub struct Matches {
    pub count: u64,
    pub lines: Vec<u64>,
    pub is_utf8: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NearMiss {
    pub line: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
    pub is_utf8: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub contrast: Contrast,
    pub line: u64,
    pub in_file: String,
    pub in_text: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Contrast {
    WhiteSpace,
    Composition,
    Invisible,
    LookAlike,
}

#[derive(Serialize, Deserialize)]
pub struct HostFolder {
    pub path: String,
    pub entries: Vec<FolderEntry>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderEntry {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
}
