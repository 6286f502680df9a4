//! Finds a text in a file's bytes, and puts another in its place. Models write `\n` whatever the
//! file has, so that stands for either line ending, unless one of their texts holds a `\r`.

use std::borrow::Cow;

use memchr::memmem;
use nexus_record::effects::files::{Edited, Matches};

use super::near_miss;

const MAX_LISTED: usize = 20;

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
            0 => Edited::Absent(near_miss::find(
                &String::from_utf8_lossy(&self.view),
                self.old,
                is_utf8,
            )),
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
