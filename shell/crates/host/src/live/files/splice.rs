//! Finds a text in a file's bytes, and puts another in its place. Models write `\n` whatever the
//! file has, so that stands for either line ending, unless one of their texts holds a `\r`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use memchr::memmem;
use nexus_record::effects::files::{Edited, Matches, NearMiss};

const MAX_LISTED: usize = 20;
/// The bounds on the search for a near miss.
const MAX_COMPARED_LINES: usize = 50_000;
const MAX_COMPARED_BYTES: usize = 200;
const MAX_VOTES: usize = 1_000_000;
const MIN_LIKENESS: f64 = 0.6;

pub struct Splice<'a> {
    content: &'a [u8],
    /// The content as the texts spell it.
    view: Cow<'a, [u8]>,
    /// The line breaks of the view that are CRLF in the content, in order.
    folded: Vec<usize>,
    old: &'a str,
    new: &'a str,
    all: bool,
}

impl<'a> Splice<'a> {
    pub fn find(content: &'a [u8], old: &'a str, new: &'a str, all: bool) -> Self {
        let (mut view, mut folded) = (Cow::Borrowed(content), Vec::new());
        if !old.contains('\r') && !new.contains('\r') && memmem::find(content, b"\r\n").is_some() {
            let (mut plain, mut copied) = (Vec::with_capacity(content.len()), 0);
            for at in memmem::find_iter(content, b"\r\n") {
                plain.extend_from_slice(&content[copied..at]);
                folded.push(plain.len());
                copied = at + 1;
            }
            plain.extend_from_slice(&content[copied..]);
            view = plain.into();
        }
        Self {
            content,
            view,
            folded,
            old,
            new,
            all,
        }
    }

    fn starts(&self) -> impl Iterator<Item = usize> {
        memmem::find_iter(&self.view, self.old).take_while(|_| !self.old.is_empty())
    }

    pub fn outcome(&self) -> Edited {
        let mut starts: Vec<_> = self.starts().take(MAX_LISTED).collect();
        // A second match may begin inside the first.
        if let ([only], false) = (&starts[..], self.all) {
            let after = only + 1;
            starts.extend(
                memmem::find(&self.view[after..], self.old.as_bytes()).map(|at| after + at),
            );
        }
        let line_of = |at: &usize| memchr::memchr_iter(b'\n', &self.view[..*at]).count() as u64 + 1;
        let is_utf8 = str::from_utf8(self.content).is_ok();
        let mut lines: Vec<_> = starts.iter().map(line_of).collect();
        lines.dedup();
        let matches = Matches {
            count: self.starts().count().max(starts.len()) as u64,
            lines,
            is_utf8,
        };
        match matches.count {
            0 => Edited::Absent(NearMiss {
                line: nearest_line(&String::from_utf8_lossy(&self.view), self.old),
                is_utf8,
            }),
            2.. if !self.all => Edited::Ambiguous(matches),
            _ => Edited::Replaced(matches),
        }
    }

    /// The content with every match replaced, unless that is too long.
    pub fn apply(&self, max_bytes: usize) -> Option<Vec<u8>> {
        let in_content = |at: usize| at + self.folded.partition_point(|folded| *folded < at);
        let is_crlf = |at: usize| self.folded.binary_search(&at).is_ok();
        // What the two texts share at either end stays as the file has it.
        let (old, new) = (self.old.as_bytes(), self.new.as_bytes());
        let is_same = |(a, b): &(&u8, &u8)| a == b;
        let head = old.iter().zip(new).take_while(is_same).count();
        let backwards = old[head..].iter().rev().zip(new[head..].iter().rev());
        let tail = backwards.take_while(is_same).count();
        let mut breaks = memchr::memchr_iter(b'\n', &self.view).peekable();
        let (mut result, mut copied, mut last_break) = (Vec::new(), 0, None);
        for start in self.starts() {
            let (start, end) = (start + head, start + old.len() - tail);
            while let Some(passed) = breaks.next_if(|at| *at < start) {
                last_break = Some(passed);
            }
            result.extend_from_slice(&self.content[copied..in_content(start)]);
            for byte in &new[head..new.len() - tail] {
                if *byte == b'\n' {
                    // As the break that it replaces, or else the next one, or else the last.
                    last_break = breaks
                        .next_if(|at| *at < end)
                        .or(breaks.peek().copied())
                        .or(last_break);
                    result.extend(last_break.is_some_and(is_crlf).then_some(b'\r'));
                }
                result.push(*byte);
            }
            copied = in_content(end);
            if result.len() + self.content.len() - copied > max_bytes {
                return None;
            }
        }
        result.extend_from_slice(&self.content[copied..]);
        Some(result)
    }
}

/// Where the text would begin, going by its lines that differ only in spacing. Failing that, by
/// the line that is most like its longest.
fn nearest_line(content: &str, text: &str) -> Option<u64> {
    let bare = |line: &str| {
        let start = line.trim_start();
        start[..start.floor_char_boundary(MAX_COMPARED_BYTES)].replace(char::is_whitespace, "")
    };
    let lines: Vec<_> = content.lines().take(MAX_COMPARED_LINES).map(bare).collect();
    let mut wanted = BTreeMap::<String, Vec<usize>>::new();
    for (offset, line) in text.lines().map(bare).enumerate() {
        wanted.entry(line).or_default().push(offset);
    }

    let mut votes = vec![0; lines.len()];
    let ballots = lines.iter().enumerate().flat_map(|(index, line)| {
        let offsets = wanted.get(line).into_iter().flatten();
        offsets.map(move |offset| (index.saturating_sub(*offset), line.len()))
    });
    ballots
        .take(MAX_VOTES)
        .for_each(|(start, weight)| votes[start] += weight);
    let (longest, offsets) = wanted.iter().max_by_key(|(line, _)| line.len())?;
    // A lone brace is no sign of the place.
    let voted = votes
        .iter()
        .enumerate()
        .rev()
        .max_by_key(|(_, weight)| **weight);
    let voted = voted
        .filter(|(_, weight)| **weight > longest.len() / 2)
        .map(|(start, _)| start);

    let likest = || {
        // Models slip on quotes and on letter case, and often give only a part of a line.
        let letters = |line: &str| {
            line.replace(|it: char| !it.is_alphanumeric(), "")
                .to_lowercase()
        };
        let sought = letters(longest);
        let likeness = |(whole, line): (&str, &String)| match letters(whole).contains(&sought) {
            true => 1.0,
            false => strsim::sorensen_dice(line, longest),
        };
        let scored = Vec::from_iter(content.lines().zip(&lines).map(likeness))
            .into_iter()
            .enumerate()
            .rev();
        let (index, best) = scored.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (best >= MIN_LIKENESS && !sought.is_empty()).then(|| index.saturating_sub(offsets[0]))
    };
    voted.or_else(likest).map(|index| index as u64 + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn edited(content: &[u8], old: &str, new: &str) -> Vec<u8> {
        Splice::find(content, old, new, true)
            .apply(usize::MAX)
            .unwrap()
    }

    #[test]
    fn each_line_keeps_its_own_ending() {
        assert_eq!(
            edited(b"a\r\na\n\xff\r\na", "a", "b\nc"),
            b"b\r\nc\r\nb\nc\n\xff\r\nb\r\nc"
        );
        assert_eq!(edited(b"a\r\nb\r\n", "\nb", "\nc"), b"a\r\nc\r\n");
        assert_eq!(
            edited(b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "A\nb\nc\nD\n"),
            b"A\r\nb\nc\r\nD\n"
        );
        assert_eq!(
            edited(b"a\r\nb\nc\r\n", "a\nb\nc\n", "z\na\nb\nc\n"),
            b"z\r\na\r\nb\nc\r\n"
        );
        assert_eq!(edited(b"a\r\nb\r\n", "\r\n", "\n"), b"a\nb\n");
    }

    #[test]
    fn overlapping_matches_are_ambiguous() {
        let outcome = Splice::find(b"x\naaa", "aa", "b", false).outcome();
        assert!(
            matches!(outcome, Edited::Ambiguous(Matches { count: 2, lines, .. }) if lines == [2])
        );
    }

    #[test]
    fn a_near_miss_is_found_by_spacing_or_by_likeness() {
        let content = "}\nfn count() {\n\tlet jars = shelf.len();\n}\n";
        assert_eq!(
            nearest_line(content, "fn count() {\n    let jars = shelf.len();"),
            Some(2)
        );
        assert_eq!(nearest_line(content, "let jar = shelf.len();\n}"), Some(3));
        assert_eq!(
            nearest_line("\npay(total, tax=RATE, currency=\"EUR\")", "currency='eur'"),
            Some(2)
        );
        assert_eq!(nearest_line(content, "import os, sys\n}"), None);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_crlf_file_is_edited_as_its_twin(content in "[ab\n]{0,12}\n", old in "[ab\n]{1,3}", new in "[ac\n]{0,3}") {
            let expected = content.replace(&old, &new);
            prop_assert_eq!(edited(content.as_bytes(), &old, &new), expected.as_bytes());
            let crlf = |text: &str| text.replace('\n', "\r\n").into_bytes();
            prop_assert_eq!(edited(&crlf(&content), &old, &new), crlf(&expected));
        }
    }
}
