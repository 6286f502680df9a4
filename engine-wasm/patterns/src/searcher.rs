//! The `searcher` interface, on ripgrep's crates.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use grep_matcher::Matcher as _;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use ignore::overrides::{Override, OverrideBuilder};

use crate::exports::nexus::engine::searcher::{Guest, Hit, Query, Standing};
use crate::needles;

const MAX_REGEX_BYTES: usize = 16 << 20;
const MAX_LINE_BYTES: usize = 400;

thread_local! {
    static SEARCH: RefCell<Option<Search>> = RefCell::default();
}

struct Search {
    matcher: RegexMatcher,
    searcher: Searcher,
    glob: Override,
    top: PathBuf,
    /// The ignore rules of the folders that the walk is in, the outermost first.
    rules: Vec<(PathBuf, Gitignore)>,
}

impl Search {
    fn judge(&self, path: &Path, is_dir: bool) -> Standing {
        // Models write a glob from the folder that is searched, or as the results spell paths.
        let spellings = || [path.strip_prefix(&self.top).unwrap_or(path), path];
        if !self.glob.is_empty() {
            let shut_out = spellings().map(|path| self.glob.matched(path, is_dir).is_ignore());
            if shut_out == [true; 2] || shut_out.contains(&true) && self.glob.num_ignores() > 0 {
                return Standing::Unwanted;
            }
        }
        let nearest = (self.rules.iter().rev())
            .filter_map(|(folder, rules)| {
                Some(rules.matched(path.strip_prefix(folder).ok()?, is_dir))
            })
            .find(|verdict| !verdict.is_none());
        if nearest.is_some_and(|verdict| verdict.is_ignore()) {
            Standing::Ignored
        } else {
            Standing::Wanted
        }
    }
}

fn with_search<T>(action: impl FnOnce(&mut Search) -> T) -> T {
    SEARCH.with_borrow_mut(|search| action(search.as_mut().expect("a search has begun")))
}

impl Guest for crate::Matcher {
    fn begin(query: Query, top: String) -> Result<Vec<Vec<u8>>, String> {
        let matcher = RegexMatcherBuilder::new()
            .fixed_strings(query.is_literal)
            .case_insensitive(query.ignores_case)
            .multi_line(true)
            .line_terminator(Some(b'\n'))
            .crlf(true)
            .size_limit(MAX_REGEX_BYTES)
            .dfa_size_limit(MAX_REGEX_BYTES)
            .build(&query.pattern)
            .map_err(|error| {
                format!("{error}\nA pattern matches within one line. For plain text, set `literal`")
            })?;
        let searcher = SearcherBuilder::new()
            .line_terminator(grep_matcher::LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .before_context(query.context as usize)
            .after_context(query.context as usize)
            .max_matches(query.first_only.then_some(1))
            .build();
        let glob = OverrideBuilder::new(".")
            .add(query.glob.trim_start_matches("./"))
            .and_then(|glob| glob.build())
            .map_err(|error| error.to_string())?;
        SEARCH.set(Some(Search {
            matcher,
            searcher,
            glob,
            top: top.into(),
            rules: Vec::new(),
        }));
        Ok(needles::of(&query))
    }

    fn obey(folder: String, rules: String) {
        let mut builder = GitignoreBuilder::new(".");
        // As git does, pass over a line that means nothing.
        for line in rules.lines() {
            drop(builder.add_line(None, line));
        }
        with_search(|search| {
            search
                .rules
                .extend(builder.build().map(|it| (folder.into(), it)))
        });
    }

    fn judge(folder: String, entries: Vec<(String, bool)>) -> Vec<Standing> {
        let folder = Path::new(&folder);
        with_search(|search| {
            search.rules.retain(|(above, _)| folder.starts_with(above));
            let judge = |(name, is_dir)| search.judge(&folder.join::<String>(name), is_dir);
            entries.into_iter().map(judge).collect()
        })
    }

    fn scan(content: Vec<u8>, max_bytes: u64) -> Vec<Hit> {
        with_search(|search| {
            let Search {
                matcher, searcher, ..
            } = search;
            let mut hits = Hits {
                matcher,
                found: Vec::new(),
                room: max_bytes,
            };
            // Only reading can fail, and the content is in memory.
            drop(searcher.search_slice(&*matcher, &content, &mut hits));
            hits.found
        })
    }
}

struct Hits<'a> {
    matcher: &'a RegexMatcher,
    found: Vec<Hit>,
    room: u64,
}

impl Hits<'_> {
    /// Says whether there is room for more.
    fn add(&mut self, number: Option<u64>, line: &[u8], is_context: bool) -> bool {
        let line = String::from_utf8_lossy(line);
        let text = self.around_match(line.trim_end_matches(['\r', '\n']));
        self.room = self.room.saturating_sub(text.len() as u64 + 1);
        self.found.push(Hit {
            line: number.unwrap_or_default(),
            text,
            is_context,
        });
        self.room > 0
    }

    fn around_match(&self, line: &str) -> String {
        if line.len() <= MAX_LINE_BYTES {
            return line.to_owned();
        }
        let found = self.matcher.find(line.as_bytes()).ok().flatten();
        let start = found.map_or(0, |found| found.start().saturating_sub(MAX_LINE_BYTES / 4));
        let (start, end) = (
            line.floor_char_boundary(start),
            line.floor_char_boundary(start + MAX_LINE_BYTES),
        );
        let mark = |is_cut| if is_cut { "[…]" } else { "" };
        [mark(start > 0), &line[start..end], mark(end < line.len())].concat()
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.add(line.line_number(), line.bytes(), false))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.add(line.line_number(), line.bytes(), true))
    }
}
