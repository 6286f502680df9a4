//! Walks a folder for a search. Several threads sift its files, and the searcher gets only those
//! that may match. A search sees no more than `read_file` does.

mod folder;
mod sieve;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nexus_base::{Deadline, Failure, text, workers};
use nexus_container::protocol::Purpose;
use nexus_environment::{Opened, files};
use nexus_record::effects::files::{FileError, RootId};
use nexus_record::effects::search::{Found, Search, Searcher, Standing};

use self::folder::Folder;
use self::sieve::{Sieve, Sifted};
use super::access::{self, MAX_WHOLE_BYTES, entries_of, for_engine, read_whole, regular_size};
use crate::live::capabilities::{Capabilities, Perform};
use crate::rules::broken_rule;

const MAX_FOUND_BYTES: u64 = 1 << 20;
const RULES_FILE: &str = ".gitignore";
const MAX_RULES_BYTES: usize = 64 << 10;
const MAX_HELD_BYTES: usize = 32 << 10;
/// A round of sifting ends at either, since each of its folders is held open.
const FILES_PER_ROUND: usize = 512;
const FOLDERS_PER_ROUND: usize = 32;
/// Fewer are sifted in the time that a thread takes to start.
const FILES_PER_THREAD: usize = 16;
const VERSION_CONTROL: [&str; 3] = [".git", ".hg", ".svn"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
const CANNOT_SEARCH: &str = "cannot search a file";

static THREADS: LazyLock<usize> = LazyLock::new(|| workers::cpus().min(8));

struct Entry {
    folder: Arc<Folder>,
    name: OsString,
    is_dir: bool,
}

impl Entry {
    fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name)
    }
}

struct Walk<'a> {
    run: &'a mut Capabilities,
    searcher: &'a mut dyn Searcher,
    sieve: Sieve,
    root: RootId,
    /// Where a `.gitignore` is looked for, if those count.
    layers: &'a [RootId],
    timeout: Deadline,
    /// What is still to visit. The next is last.
    pending: Vec<Entry>,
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
        let needles = match searcher.begin(&self.query, &top.to_string_lossy())? {
            Ok(needles) => needles,
            Err(cause) => return Ok(Err(FileError::Other(cause))),
        };
        let walk = Walk {
            run,
            searcher,
            sieve: Sieve::new(&needles),
            root: self.root,
            layers: match self.query.obeys_gitignore {
                true => &self.layers,
                false => &[],
            },
            timeout: Deadline::after(Duration::from_millis(self.timeout_ms)),
            pending: Vec::new(),
            room: self.query.max_bytes.min(MAX_FOUND_BYTES),
            found: Found::default(),
        };
        for_engine(CANNOT_SEARCH, walk.run(&top))
    }
}

impl Walk<'_> {
    fn run(mut self, top: &Path) -> io::Result<Found> {
        let file = self.open(top, Purpose::Read)?.file;
        if file.metadata()?.is_dir() {
            let above: Vec<_> = top.ancestors().skip(1).collect();
            for folder in above.into_iter().rev() {
                self.obey(folder)?;
            }
            self.enter(top, None)?;
        } else {
            self.scan(top, self.sieve.sift(read_whole(&file, MAX_WHOLE_BYTES)?))?;
        }
        while !self.pending.is_empty() && self.may_go_on() {
            let files = self.next_round()?;
            let (sieve, deadline, timeout) = (&self.sieve, self.run.deadline, self.timeout);
            let threads = THREADS.min(files.len() / FILES_PER_THREAD);
            let sifted = workers::map_quietly(&files, threads, |Entry { folder, name, .. }| {
                let is_in_time = deadline.check().is_ok() && !timeout.time_left().is_zero();
                let sifted = sieve.sift(is_in_time.then(|| folder.read(name))??);
                // A round holds little, so a large file that may match is read again in its turn.
                Some(sifted)
                    .filter(|it| it.candidate.as_ref().map_or(0, Vec::len) <= MAX_HELD_BYTES)
            });
            for (file, sifted) in files.iter().zip(sifted) {
                self.run.deadline.check()?;
                if !self.may_go_on() {
                    return Ok(self.found);
                }
                self.attempt(|walk| {
                    let sifted = sifted.map_or_else(|| walk.sift(file), Ok)?;
                    walk.scan(&file.path(), sifted)
                })?;
            }
        }
        self.found.is_complete = self.pending.is_empty() && self.room > 0;
        Ok(self.found)
    }

    fn may_go_on(&self) -> bool {
        self.room > 0 && !self.timeout.time_left().is_zero()
    }

    /// Walks on, and gives the files that it meets.
    fn next_round(&mut self) -> io::Result<Vec<Entry>> {
        let (mut files, mut folders) = (Vec::new(), 0);
        while files.len() < FILES_PER_ROUND
            && folders < FOLDERS_PER_ROUND
            && let Some(entry) = self.pending.pop()
        {
            if entry.is_dir {
                folders += 1;
                self.run.deadline.check()?;
                self.attempt(|walk| walk.enter(&entry.path(), entry.folder.inner(&entry.name)))?;
            } else {
                files.push(entry);
            }
        }
        Ok(files)
    }

    /// Only a fault of the machine ends the search.
    fn attempt(&mut self, visit: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if let Err(error) = visit(self) {
            Failure::check_host(CANNOT_SEARCH, &error)?;
            self.found.unread += u64::from(error.kind() != ErrorKind::NotFound);
        }
        Ok(())
    }

    fn open(&mut self, path: &Path, purpose: Purpose) -> io::Result<Opened> {
        access::open(self.run, self.root, path, purpose)
    }

    fn sift(&mut self, entry: &Entry) -> io::Result<Sifted> {
        let file = match entry.folder.file(&entry.name) {
            Some((file, _)) => file,
            None => self.open(&entry.path(), Purpose::Read)?.file,
        };
        Ok(self.sieve.sift(read_whole(&file, MAX_WHOLE_BYTES)?))
    }

    /// Lists a folder, which may be `open` already.
    fn enter(&mut self, path: &Path, open: Option<Folder>) -> io::Result<()> {
        access::check_length(&path.to_string_lossy())?;
        let (listed, folder) = match open.and_then(|open| Some((open.list()?, open))) {
            Some(both) => both,
            None => {
                let opened = self.open(path, Purpose::List)?;
                let user = files::user(self.run.place.container()?);
                let folder = Folder::new(path, &opened, user)?;
                let entries = access::as_root(self.run, || entries_of(opened))?;
                (folder::names(entries), folder)
            }
        };
        if self.layers.len() > 1 || listed.iter().any(|(name, _)| name == RULES_FILE) {
            self.obey(path)?;
        }
        let folder = Arc::new(folder);
        let mut entries = Vec::new();
        for (name, kind) in listed {
            let entry = Entry {
                folder: Arc::clone(&folder),
                name,
                is_dir: kind.is_dir(),
            };
            let is_passed_over = VERSION_CONTROL.iter().any(|it| entry.name == *it)
                || entry.is_dir
                    && KERNEL_FOLDERS
                        .iter()
                        .any(|it| entry.path() == Path::new(it));
            if (entry.is_dir || kind.is_file()) && !is_passed_over {
                entries.push(entry);
            }
        }
        let named = |it: &Entry| (it.name.to_string_lossy().into_owned(), it.is_dir);
        let names: Vec<_> = entries.iter().map(named).collect();
        let standings = self.searcher.judge(&path.to_string_lossy(), &names)?;
        for (entry, standing) in entries.into_iter().zip(standings).rev() {
            match standing {
                Standing::Wanted => self.pending.push(entry),
                Standing::Ignored => self.found.ignored += 1,
                Standing::Unwanted => {}
            }
        }
        Ok(())
    }

    fn obey(&mut self, folder: &Path) -> io::Result<()> {
        let path = folder.join(RULES_FILE);
        let open = |root: &RootId| access::open(self.run, *root, &path, Purpose::Read).ok();
        if let Some(Opened { file, .. }) = self.layers.iter().find_map(open)
            && let Ok(rules) = regular_size(&file).and_then(|_| text::read(file, MAX_RULES_BYTES))
        {
            self.searcher.obey(&folder.to_string_lossy(), &rules)?;
        }
        Ok(())
    }

    fn scan(&mut self, path: &Path, file: Sifted) -> io::Result<()> {
        self.found.searched += 1;
        self.found.not_text += u64::from(!file.is_text);
        let Some(content) = file.candidate else {
            return Ok(());
        };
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
