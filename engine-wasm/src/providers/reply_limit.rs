//! Lowers the limit on a reply where that is what a server refuses, alone or beside the input.

use super::fault::{Fault, says_any};

/// A window that has less room than this for a reply is full.
const MIN_TOKENS: u64 = 256;
/// With less room than this for a reply, a summary does better than a lower limit.
const ROOMY_TOKENS: u64 = 8000;

const NAMES: [&str; 10] = [
    "completion tokens",
    "in the completion",
    "in the output",
    "max_completion_tokens",
    "max_new_tokens",
    "max_output_tokens",
    "max_tokens",
    "maximum tokens",
    "maxoutputtokens",
    "output tokens",
];
/// The words that tell "too high" from "not this field" and "too low".
const SIGNS_OF_EXCESS: [&str; 12] = [
    " > ",
    "<=",
    "at most",
    "exceed",
    "fewer",
    "less than",
    "maximum",
    "not be greater",
    "not be larger",
    "range",
    "too high",
    "too large",
];

/// The limit to try in place of the refused one, or `None` if a lower one will not help.
/// `instead_of_summary` is the usual limit, if a summary could make room too.
pub fn lower(fault: &Fault, refused: u64, instead_of_summary: Option<u64>) -> Option<u64> {
    let text = fault.refusal()?;
    let half = (refused / 2).max(MIN_TOKENS);
    let lower = if fault.is_overflow() {
        // The counts of input that these name may be mere bounds, so no limit follows from them.
        let least = instead_of_summary.map_or(0, |usual| (usual / 4).min(ROOMY_TOKENS));
        let is_blamed = says_any(&text, &NAMES) || numbers(&text).any(|it| it == refused);
        (is_blamed && half >= least).then_some(half)?
    } else {
        let is_too_high = says_any(&text, &NAMES) && says_any(&text, &SIGNS_OF_EXCESS);
        is_too_high.then(|| highest_named(&text, refused).unwrap_or(half))?
    };
    (lower < refused).then_some(lower)
}

/// The model's own limit, going by the numbers in the message.
fn highest_named(text: &str, refused: u64) -> Option<u64> {
    // Gemini names the first number that is too high. Lower ones may be a status.
    numbers(text)
        .map(|number| number.saturating_sub(text.contains("(exclusive)").into()))
        .filter(|number| (1000..refused - 1).contains(number))
        .max()
}

fn numbers(text: &str) -> impl Iterator<Item = u64> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    words.filter_map(|word| word.parse().ok())
}
