//! Walks a folder for a search. Each file is opened as `read_file` would open it, so a search sees
//! no more than that does.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use nexus_base::{Deadline, Failure, text};
use nexus_container::protocol::Purpose;
use nexus_environment::Opened;
use nexus_record::effects::files::{FileError, RootId};
use nexus_record::effects::search::{Found, Search, Searcher, Standing};

use super::access::{self, MAX_WHOLE_BYTES, entries_of, for_engine, read_whole, regular_size};
use crate::live::capabilities::{Capabilities, Perform};
use crate::rules::broken_rule;

const MAX_FOUND_BYTES: u64 = 1 << 20;
const MAX_RULES_BYTES: usize = 64 << 10;
const VERSION_CONTROL: [&str; 3] = [".git", ".hg", ".svn"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
const CANNOT_SEARCH: &str = "cannot search a file";

struct Walk<'a> {
    run: &'a mut Capabilities,
    searcher: &'a mut dyn Searcher,
    root: RootId,
    obeys_gitignore: bool,
    /// The paths to visit, each with whether it is a folder. The next is last.
    pending: Vec<(PathBuf, bool)>,
    room: u64,
    found: Found,
}

impl Perform for Search<'_> {
    fn perform(&mut self, run: &mut Capabilities) -> Result<Self::Output, Failure> {
        let searcher = self
            .searcher
            .take()
            .ok_or_else(|| broken_rule("searched with nothing"))?;
        let parts = Path::new(&self.path).components();
        let top: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        if let Err(cause) = searcher.begin(&self.query, &top.to_string_lossy())? {
            return Ok(Err(FileError::Other(cause)));
        }
        let walk = Walk {
            run,
            searcher,
            root: self.root,
            obeys_gitignore: self.query.obeys_gitignore,
            pending: Vec::new(),
            room: self.query.max_bytes.min(MAX_FOUND_BYTES),
            found: Found::default(),
        };
        for_engine(
            CANNOT_SEARCH,
            walk.run(&top, Duration::from_millis(self.timeout_ms)),
        )
    }
}

impl Walk<'_> {
    fn run(mut self, top: &Path, timeout: Duration) -> io::Result<Found> {
        let timeout = Deadline::after(timeout);
        if self.open(top, Purpose::Read)?.file.metadata()?.is_dir() {
            let above: Vec<_> = top.ancestors().skip(1).collect();
            above
                .into_iter()
                .rev()
                .try_for_each(|folder| self.obey(folder))?;
            self.enter(top)?;
        } else {
            self.scan(top)?;
        }
        while self.room > 0 && !timeout.time_left().is_zero() {
            let Some((path, is_dir)) = self.pending.pop() else {
                self.found.is_complete = true;
                break;
            };
            if let Err(error) = self.visit(&path, is_dir) {
                Failure::check_host(CANNOT_SEARCH, &error)?;
                self.found.unread += u64::from(error.kind() != ErrorKind::NotFound);
            }
        }
        Ok(self.found)
    }

    fn open(&mut self, path: &Path, purpose: Purpose) -> io::Result<Opened> {
        access::open(self.run, self.root, path, purpose)
    }

    fn visit(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        match self.searcher.judge(&path.to_string_lossy(), is_dir)? {
            Standing::Wanted if is_dir => self.enter(path)?,
            Standing::Wanted => self.scan(path)?,
            Standing::Ignored => self.found.ignored += 1,
            Standing::Unwanted => {}
        }
        Ok(())
    }

    fn enter(&mut self, folder: &Path) -> io::Result<()> {
        let opened = self.open(folder, Purpose::List)?;
        for entry in access::as_root(self.run, || entries_of(opened))?
            .iter()
            .rev()
        {
            let (name, kind) = (entry.file_name(), entry.file_type()?);
            if name == ".gitignore" {
                self.obey(folder)?;
            }
            let path = folder.join(&name);
            let is_passed_over = VERSION_CONTROL.iter().any(|it| name == *it)
                || KERNEL_FOLDERS.iter().any(|it| path == Path::new(it));
            if (kind.is_dir() || kind.is_file()) && !is_passed_over {
                self.pending.push((path, kind.is_dir()));
            }
        }
        Ok(())
    }

    fn obey(&mut self, folder: &Path) -> io::Result<()> {
        if self.obeys_gitignore
            && let Ok(opened) = self.open(&folder.join(".gitignore"), Purpose::Read)
            && let Ok(rules) =
                regular_size(&opened.file).and_then(|_| text::read(opened.file, MAX_RULES_BYTES))
        {
            self.searcher.obey(&folder.to_string_lossy(), &rules)?;
        }
        Ok(())
    }

    fn scan(&mut self, path: &Path) -> io::Result<()> {
        let content = read_whole(&self.open(path, Purpose::Read)?.file, MAX_WHOLE_BYTES)?;
        self.found.searched += 1;
        self.found.not_text +=
            u64::from(memchr::memchr(0, &content).is_some() || str::from_utf8(&content).is_err());
        let mut hits = self.searcher.scan(&content, self.room)?;
        let name = path.to_string_lossy();
        hits.retain(|hit| {
            let left = self
                .room
                .saturating_sub((name.len() + hit.text.len()) as u64);
            std::mem::replace(&mut self.room, left) > 0
        });
        if !hits.is_empty() {
            self.found.files.push((name.into_owned(), hits));
        }
        Ok(())
    }
}
