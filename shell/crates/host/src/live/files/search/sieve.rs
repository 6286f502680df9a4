//! Tells the files that cannot match, by plain strings, so that no pattern runs outside the sandbox.

use aho_corasick::AhoCorasick;
use nexus_record::effects::search::Needles;

use super::super::access::is_utf16;

/// More would take long to compile.
const MAX_NEEDLE_BYTES: usize = 64 << 10;

pub struct Sieve(Option<AhoCorasick>);

pub struct Sifted {
    pub is_text: bool,
    /// The content, if it may match.
    pub candidate: Option<Vec<u8>>,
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

    pub fn sift(&self, content: Vec<u8>) -> Sifted {
        // The searcher decodes UTF-16, so its bytes say nothing.
        let may_match =
            is_utf16(&content) || self.0.as_ref().is_none_or(|it| it.is_match(&content));
        Sifted {
            is_text: memchr::memchr(0, &content).is_none() && str::from_utf8(&content).is_ok(),
            candidate: may_match.then_some(content),
        }
    }
}
