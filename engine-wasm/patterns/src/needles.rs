//! Finds strings of which every match of a pattern holds one. The shell can look for those itself,
//! on several threads and in a time that no pattern can stretch.

use std::cmp::Reverse;

use regex_syntax::ParserBuilder;
use regex_syntax::hir::literal::{Extractor, Seq};
use regex_syntax::hir::{Hir, HirKind};

use crate::exports::nexus::engine::searcher::Query;

/// The most that a vectorised search takes at once.
const MAX_NEEDLES: usize = 64;
/// Each union goes over all that came before.
const MAX_NEEDLES_OF_BRANCHES: usize = 1024;
/// How many places in a sequence are tried as a needle's start, and how far each may run.
const MAX_PARTS: usize = 32;

/// Gives none if it finds no such strings.
pub fn of(query: &Query) -> Vec<Vec<u8>> {
    let escaped = query.is_literal.then(|| regex::escape(&query.pattern));
    let mut parser = ParserBuilder::new();
    let mut parser = parser
        .utf8(false)
        .case_insensitive(query.ignores_case)
        .build();
    let pattern = parser.parse(escaped.as_ref().unwrap_or(&query.pattern));
    let needles = pattern.map_or(Seq::infinite(), |pattern| required(&pattern));
    let needles = needles.literals().unwrap_or_default();
    if needles.iter().any(|needle| needle.is_empty()) {
        return Vec::new();
    }
    needles.iter().map(|it| it.as_bytes().to_vec()).collect()
}

fn required(pattern: &Hir) -> Seq {
    let prefixes = |pattern: &Hir| Extractor::new().limit_total(MAX_NEEDLES).extract(pattern);
    match pattern.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        HirKind::Alternation(branches) => {
            let add = |mut all: Seq, branch| {
                all.union(&mut required(branch));
                (all.len()? <= MAX_NEEDLES_OF_BRANCHES).then_some(all)
            };
            let all = branches.iter().try_fold(Seq::empty(), add);
            all.unwrap_or(Seq::infinite())
        }
        HirKind::Concat(parts) => {
            let from = |start| parts.iter().skip(start).take(MAX_PARTS).cloned().collect();
            let starts = 0..parts.len().min(MAX_PARTS);
            let choices = starts
                .flat_map(|start| [prefixes(&Hir::concat(from(start))), required(&parts[start])]);
            // Longer ones are rarer.
            let best = choices.max_by_key(|it| (it.min_literal_len(), Reverse(it.len())));
            best.unwrap_or(Seq::infinite())
        }
        _ => prefixes(pattern),
    }
}
