//! Lowers the limit on a reply where that is what a server refuses, alone or beside the input.

use super::fault::Fault;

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
const SIGNS_OF_EXCESS: [&str; 9] = [
    " > ",
    "<=",
    "at most",
    "exceed",
    "less than",
    "maximum",
    "range",
    "too high",
    "too large",
];

/// The limit to try in place of the refused one, or `None` if a lower one will not help.
/// `instead_of_summary` is the usual limit, if a summary could make room too.
pub fn lower(fault: &Fault, refused: u64, instead_of_summary: Option<u64>) -> Option<u64> {
    let text = fault.refusal()?;
    let says_any = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    let (lower, least) = match instead_of_summary {
        _ if !says_any(&NAMES) => return None,
        // The counts of input that these name may be mere bounds, so no limit follows from them.
        Some(usual) if fault.is_overflow() => {
            (refused / 2, (usual / 4).clamp(MIN_TOKENS, ROOMY_TOKENS))
        }
        None if fault.is_overflow() => (refused / 2, MIN_TOKENS),
        _ if says_any(&SIGNS_OF_EXCESS) => (
            highest_named(&text, refused).unwrap_or(refused / 2),
            MIN_TOKENS,
        ),
        _ => return None,
    };
    (lower >= least).then_some(lower)
}

/// The model's own limit, going by the numbers in the message.
fn highest_named(text: &str, refused: u64) -> Option<u64> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    let numbers = words.filter_map(|word| word.parse::<u64>().ok());
    // Gemini names the first number that is too high. Lower ones may be a status.
    let numbers = numbers.map(|number| number.saturating_sub(text.contains("(exclusive)").into()));
    numbers
        .filter(|number| (1000..refused - 1).contains(number))
        .max()
}
