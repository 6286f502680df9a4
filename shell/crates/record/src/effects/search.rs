//! A search of files. Only what it finds is stored.

use nexus_base::Failure;
use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::files::{FileError, RootId};

#[derive(Serialize, Deserialize)]
pub struct Search<'a> {
    pub root: RootId,
    pub path: String,
    pub query: Query,
    /// A `.gitignore` is read from the first of these that has it. `root` is one of them.
    #[serde(skip)]
    pub layers: Vec<RootId>,
    #[serde(skip)]
    pub timeout_ms: u64,
    #[serde(skip)]
    pub searcher: Option<&'a mut dyn Searcher>,
}

impl Effect for Search<'_> {
    const KIND: &'static str = "effect.search";
    type Output = Result<Found, FileError>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    pub pattern: String,
    pub is_literal: bool,
    pub ignores_case: bool,
    pub glob: String,
    pub context: u32,
    pub first_only: bool,
    pub obeys_gitignore: bool,
    pub max_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub files: Vec<(String, Vec<Hit>)>,
    pub searched: u64,
    pub not_text: u64,
    pub ignored: u64,
    pub unread: u64,
    pub is_complete: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Hit {
    pub line: u64,
    pub text: String,
    pub is_context: bool,
}

/// Strings of which every match holds one. With none, any file may match.
pub type Needles = Vec<Vec<u8>>;

pub enum Standing {
    Wanted,
    Unwanted,
    Ignored,
}

/// What runs the patterns, which are not trusted. `wit/search.wit` documents each call.
pub trait Searcher {
    fn begin(&mut self, query: &Query, top: &str) -> Result<Result<Needles, String>, Failure>;
    fn obey(&mut self, folder: &str, rules: &str) -> Result<(), Failure>;
    fn judge(&mut self, folder: &str, entries: &[(String, bool)])
    -> Result<Vec<Standing>, Failure>;
    fn scan(&mut self, content: &[u8], max_bytes: u64) -> Result<Vec<Hit>, Failure>;
}
