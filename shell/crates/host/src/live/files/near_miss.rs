//! Where a text that is not in a file was probably meant to be, and how it differs from that place.

use std::collections::BTreeMap;
use std::iter;

use memchr::memmem;
use nexus_record::common_prefix;
use nexus_record::effects::files::{Contrast, Difference, NearMiss};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_security::skeleton;

/// The bounds on the search for a near miss.
const MAX_COMPARED_LINES: usize = 50_000;
const MAX_COMPARED_BYTES: usize = 200;
const MAX_VOTES: usize = 1_000_000;
const MIN_LIKENESS: f64 = 0.6;
const MAX_FOLDED_BYTES: usize = 4 << 20;
const MAX_NAMED_CHARS: usize = 40;

pub fn find(content: &str, text: &str, is_utf8: bool) -> NearMiss {
    let start = &content[..content.floor_char_boundary(MAX_FOLDED_BYTES)];
    let twin = twin(start, text).or_else(|| reordered(start, text));
    NearMiss {
        line: twin
            .as_ref()
            .map(|(line, _)| *line)
            .or_else(|| nearest_line(content, text)),
        difference: twin.map(|(_, difference)| difference),
        is_utf8,
    }
}

/// What letters look like: the same for all that Unicode lists as confusable, and nothing for white
/// space and for what is invisible.
#[derive(Default)]
struct Looks(BTreeMap<char, String>);

impl Looks {
    fn of(&mut self, letter: char) -> &str {
        self.0.entry(letter).or_insert_with(|| {
            let shapes = String::from_iter(letter.nfkd());
            skeleton(&shapes)
                .filter(|it| !it.is_whitespace() && !it.is_control())
                .collect()
        })
    }

    fn of_all(&mut self, text: &str) -> String {
        let mut all = String::new();
        text.chars().for_each(|letter| all += self.of(letter));
        all
    }

    /// Where the first visible letter lies that comes after so many bytes of looks.
    fn position(&mut self, text: &str, mut skipped: usize) -> Option<usize> {
        let is_past = |(_, letter): &(usize, char)| {
            let rest = skipped.checked_sub(self.of(*letter).len());
            rest.map(|rest| skipped = rest).is_none()
        };
        text.char_indices().find(is_past).map(|(at, _)| at)
    }

    /// The letters that open a text and show as nothing.
    fn unseen<'t>(&mut self, text: &'t str) -> &'t str {
        &text[..self.position(text, 0).unwrap_or(text.len())]
    }

    /// The shortest starts of two texts that look the same, and are not both empty.
    fn counterparts(&mut self, texts: [&str; 2]) -> [String; 2] {
        let mut starts = texts.map(|text| {
            self.unseen(text)
                .chars()
                .take(MAX_NAMED_CHARS)
                .collect::<String>()
        });
        if starts.iter().all(String::is_empty) {
            let (mut letters, mut lengths) = (texts.map(str::chars), [0; 2]);
            while (lengths[0] != lengths[1] || lengths[0] == 0)
                && let side = usize::from(lengths[1] < lengths[0])
                && let Some(letter) = letters[side]
                    .next()
                    .filter(|_| starts[side].len() < MAX_NAMED_CHARS)
            {
                lengths[side] += self.of(letter).len();
                starts[side].push(letter);
            }
        }
        starts
    }
}

/// The line of a place that looks the same as the text, and the first difference between the two.
fn twin(content: &str, text: &str) -> Option<(u64, Difference)> {
    let mut looks = Looks::default();
    let sought = Some(looks.of_all(text)).filter(|it| !it.is_empty())?;
    let found = memmem::find(looks.of_all(content).as_bytes(), sought.as_bytes())?;
    let (start, lead) = (looks.position(content, found)?, looks.unseen(text));
    let (at, [in_file, in_text]) = if content[..start].ends_with(lead) {
        let (file, text) = (&content[start..], &text[lead.len()..]);
        let same = common_prefix(file, text);
        (
            start + same,
            looks.counterparts([&file[same..], &text[same..]]),
        )
    } else {
        let before = content[..start]
            .trim_end_matches(|letter| letter != '\n' && looks.of(letter).is_empty());
        let [file, lead] = [&content[before.len()..start], lead];
        (
            start,
            [file, lead].map(|it| it.chars().take(MAX_NAMED_CHARS).collect()),
        )
    };
    let line_of = |at: usize| content[..at].matches('\n').count() as u64 + 1;
    let both = [&*in_file, &in_text].concat();
    let contrast = if both.chars().all(char::is_whitespace) {
        Contrast::WhiteSpace
    } else if looks.of_all(&both).is_empty() {
        Contrast::Invisible
    } else if in_file.nfc().eq(in_text.nfc()) {
        Contrast::Composition
    } else {
        Contrast::LookAlike
    };
    let first_line = line_of(start)
        .saturating_sub(lead.matches('\n').count() as u64)
        .max(1);
    Some((
        first_line,
        Difference {
            contrast,
            line: line_of(at),
            in_file,
            in_text,
        },
    ))
}

/// The same for a place whose letters carry the same marks in another order.
fn reordered(content: &str, text: &str) -> Option<(u64, Difference)> {
    let decomposed = |text: &str| String::from_iter(text.nfd());
    let whole = decomposed(content);
    let skipped = whole[..whole.find(&decomposed(text))?]
        .matches('\n')
        .count();
    let first_line = skipped as u64 + 1;
    let lines = content.lines().skip(skipped).zip(text.lines());
    let difference = (first_line..).zip(lines).find_map(|(line, (file, text))| {
        let spellings = BTreeMap::from_iter(marked_letters(file).map(|it| (decomposed(&it), it)));
        marked_letters(text).find_map(|in_text| {
            let in_file = spellings.get(&decomposed(&in_text))?.clone();
            (in_file != in_text).then_some(Difference {
                contrast: Contrast::Composition,
                line,
                in_file,
                in_text,
            })
        })
    });
    Some((first_line, difference?))
}

fn marked_letters(text: &str) -> impl Iterator<Item = String> {
    let mut letters = text.chars().peekable();
    iter::from_fn(move || {
        let base = letters.next()?;
        let marks = iter::from_fn(|| letters.next_if(|it| is_combining_mark(*it)));
        Some(
            iter::once(base)
                .chain(marks)
                .take(MAX_NAMED_CHARS)
                .collect(),
        )
    })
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

    #[test]
    fn marks_in_another_order_are_named() {
        for (file, text) in [
            ("\u{1ec7}", "\u{ea}\u{323}"),
            ("\u{628}\u{651}\u{64e}", "\u{628}\u{64e}\u{651}"),
        ] {
            let miss = find(
                &format!("a\nb\nVi{file}t\n"),
                &format!("b\nVi{text}t"),
                true,
            );
            let named = miss.difference.unwrap();
            assert_eq!(
                (miss.line, named.line, &*named.in_file, &*named.in_text),
                (Some(2), 3, file, text)
            );
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_named_differs_and_is_on_both_sides(content in "[eé\u{301}\u{200b}ﬁfi \t\n]{0,8}", text in "[eé\u{301}\u{200b}ﬁfi \t\n]{1,3}") {
            prop_assume!(!content.contains(&text));
            if let Some((_, Difference { in_file, in_text, .. })) = twin(&content, &text) {
                prop_assert_ne!(&in_file, &in_text);
                prop_assert!(content.contains(&in_file) && text.contains(&in_text));
            }
        }
    }
}
