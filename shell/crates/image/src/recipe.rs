//! What it takes to make a layer's archive again from its unpacked files, to the byte: all of the
//! archive but those files' contents, and where they go. So an exported image keeps its digests,
//! though the cache holds no archive.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use nexus_container::protocol::AnyPath;
use serde::{Deserialize, Serialize};

use crate::digest::stop_at_a_signal;

const HEADERS_FILE: &str = "headers.gz";
const CONTENTS_FILE: &str = "contents.json";

/// A file in the layer's folder, and how many bytes of the headers come before it.
#[derive(Serialize, Deserialize)]
pub struct Content {
    pub offset: u64,
    pub file: AnyPath,
}

/// Takes the archive's bytes as they are read.
pub struct Recipe {
    headers: BufWriter<GzEncoder<File>>,
    pub offset: u64,
    /// Whether the bytes now are a file's that is stored as it is.
    pub is_in_content: bool,
}

impl Recipe {
    pub fn begin(folder: &Path) -> io::Result<Self> {
        let file = File::create(folder.join(HEADERS_FILE))?;
        Ok(Self {
            headers: BufWriter::new(GzEncoder::new(file, Compression::fast())),
            offset: 0,
            is_in_content: false,
        })
    }

    pub fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_in_content {
            return Ok(());
        }
        self.offset += bytes.len() as u64;
        self.headers.write_all(bytes)
    }

    pub fn finish(self, folder: &Path, contents: &[Content]) -> Result<()> {
        self.headers
            .into_inner()
            .map_err(io::Error::from)?
            .finish()?;
        let list = serde_json::to_vec(contents)?;
        Ok(fs::write(folder.join(CONTENTS_FILE), list)?)
    }
}

/// Writes the archive of the layer in this folder.
pub fn write_archive(folder: &Path, out: &mut impl Write) -> Result<()> {
    let contents: Vec<Content> = serde_json::from_slice(&fs::read(folder.join(CONTENTS_FILE))?)?;
    let mut headers = BufReader::new(GzDecoder::new(File::open(folder.join(HEADERS_FILE))?));
    let mut written = 0;
    for Content { offset, file } in contents {
        stop_at_a_signal()?;
        written += io::copy(&mut (&mut headers).take(offset - written), out)?;
        io::copy(&mut File::open(folder.join(file.0))?, out)?;
    }
    Ok(io::copy(&mut headers, out).map(drop)?)
}
