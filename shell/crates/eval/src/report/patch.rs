//! A workspace's diff, file by file.

use nexus_base::shorten;

const HEADING: &str = "diff --git ";
/// Enough for a file's name, and a little of its change.
const MIN_FILE_BYTES: usize = 400;

pub struct FileChange<'a> {
    pub name: &'a str,
    /// What follows its heading.
    lines: &'a str,
}

/// A line of a file starts with its sign, so it cannot pose as a heading.
fn sections(diff: &str) -> Vec<&str> {
    let headings = diff.match_indices(HEADING).map(|(at, _)| at);
    let starts = headings.filter(|at| diff[..*at].ends_with('\n'));
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([diff.len()]));
    bounds.windows(2).map(|it| &diff[it[0]..it[1]]).collect()
}

pub fn files(diff: &str) -> Vec<FileChange<'_>> {
    sections(diff).into_iter().map(FileChange::of).collect()
}

/// Cuts each file's part, so that a large change hides no other file.
pub fn trim(diff: &mut String, bytes: usize) {
    if diff.len() <= bytes {
        return;
    }
    let mut sections = Vec::from_iter(sections(diff).into_iter().map(String::from));
    let each = (bytes / sections.len()).max(MIN_FILE_BYTES);
    sections
        .iter_mut()
        .for_each(|section| shorten(section, each));
    *diff = sections.concat();
    shorten(diff, bytes.max(4 * MIN_FILE_BYTES) * 2);
}

impl<'a> FileChange<'a> {
    fn of(section: &'a str) -> Self {
        let named = section.strip_prefix(HEADING).and_then(|rest| {
            // Both sides have the same name, which may have spaces.
            let (names, lines) = rest.split_once('\n')?;
            Some(Self {
                name: names.get("a/".len()..names.len() / 2)?,
                lines,
            })
        });
        named.unwrap_or(Self {
            name: "The workspace",
            lines: section,
        })
    }

    pub fn word(&self) -> &'static str {
        match self.lines.split_once(" file mode ") {
            Some(("new", _)) => "added",
            Some(("deleted", _)) => "deleted",
            _ => "changed",
        }
    }

    /// Runs of lines, each with its class. What only git needs is left out.
    pub fn runs(&self) -> Vec<(&'static str, String)> {
        let class = |line: &str| match line.as_bytes() {
            [b'+', ..] => "PASS",
            [b'-', ..] => "FAIL",
            _ => "dim",
        };
        let body = self
            .lines
            .find("\n@@")
            .map_or(self.lines, |at| &self.lines[at + 1..]);
        let lines: Vec<_> = body.split_inclusive('\n').collect();
        let runs = lines.chunk_by(|a, b| class(a) == class(b));
        runs.map(|run| (class(run[0]), run.concat())).collect()
    }
}
