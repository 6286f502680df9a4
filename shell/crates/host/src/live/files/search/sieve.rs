//! Tells the files that cannot match, by plain strings, so that no pattern runs outside the sandbox.

use aho_corasick::AhoCorasick;
use nexus_record::effects::search::Needles;

/// More would take long to compile.
const MAX_NEEDLE_BYTES: usize = 64 << 10;

pub struct Sieve(Option<AhoCorasick>);

#[derive(Clone, Copy)]
pub struct Sifted {
    pub is_text: bool,
    pub may_match: bool,
}

impl Sieve {
    pub fn new(needles: &Needles) -> Self {
        let bytes: usize = needles.iter().map(Vec::len).sum();
        let needles = (1..=MAX_NEEDLE_BYTES).contains(&bytes).then_some(needles);
        let mut builder = AhoCorasick::builder();
        // Only this kind of search is vectorised.
        builder.match_kind(aho_corasick::MatchKind::LeftmostFirst);
        Self(needles.and_then(|needles| builder.build(needles).ok()))
    }

    pub fn sift(&self, content: &[u8]) -> Sifted {
        // The searcher decodes it, so its bytes say nothing.
        let is_utf16 = matches!(content, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
        Sifted {
            is_text: memchr::memchr(0, content).is_none() && str::from_utf8(content).is_ok(),
            may_match: is_utf16 || self.0.as_ref().is_none_or(|it| it.is_match(content)),
        }
    }
}
