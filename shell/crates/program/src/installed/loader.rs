//! Runs a dynamic program with the host's own loader and libraries. No variable tells of them, so the
//! commands that it starts get the image's.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, elf};

use super::place::{existing, word_for};

pub struct Loader {
    /// Its path as the program names it.
    pub named: PathBuf,
    real: PathBuf,
    pub libraries: Vec<PathBuf>,
}

impl Loader {
    /// `None` for a static program. `own` are folders of libraries that came with it.
    pub fn of(program: &Path, own: Vec<PathBuf>) -> Result<Option<Self>> {
        let file = ReadCache::new(File::open(program)?);
        let read = || {
            let header = elf::FileHeader64::<Endianness>::parse(&file)?;
            let endian = header.endian()?;
            let mut segments = header.program_headers(endian, &file)?.iter();
            segments
                .find_map(|it| it.interpreter(endian, &file).transpose())
                .transpose()
        };
        let Some(named) = read()
            .ok()
            .with_context(|| format!("{} is no program for 64-bit Linux", program.display()))?
        else {
            return Ok(None);
        };
        let named = PathBuf::from(OsStr::from_bytes(named));
        let real = named
            .canonicalize()
            .with_context(|| format!("this machine lacks its loader {}", named.display()))?;
        // Where /lib is a folder of its own, /usr/lib has the rest.
        let beside = real.with_file_name("");
        let in_usr = Path::new("/usr")
            .iter()
            .chain(beside.iter().skip(1))
            .collect();
        Ok(Some(Self {
            named,
            real,
            libraries: existing(own.into_iter().chain([beside, in_usr])),
        }))
    }

    /// What goes before the program's own words.
    pub fn words(&self) -> [String; 3] {
        let libraries = Vec::from_iter(self.libraries.iter().map(|it| word_for(it)));
        [
            word_for(&self.real),
            "--library-path".to_owned(),
            libraries.join(":"),
        ]
    }
}
