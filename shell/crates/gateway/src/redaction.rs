//! Takes keys out of a stream as it passes. One that a server echoes may be split over several events.

use std::ops::Range;

use nexus_contract::json::{self, Piece};
use nexus_contract::secrets::{REDACTED, Secrets};
use nexus_net::models::StreamEvent;

/// The fields whose text comes in fragments, in any of the APIs.
const FRAGMENTED: [&str; 9] = [
    "arguments",
    "content",
    "delta",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "text",
    "thinking",
];
/// So many of a key's first letters say nothing of it, and hold no event up.
const HARMLESS_BYTES: usize = 3;

#[derive(Default)]
pub struct Redactor {
    /// The end of the text that has been passed on.
    passed: String,
    /// The events since the text began to read as a key, each with the place of its fragment.
    held: Vec<(StreamEvent, Option<Range<usize>>)>,
    /// Their fragments, as JSON spells them.
    text: String,
    has_found_key: bool,
}

impl Redactor {
    /// Gives the events that may go on now.
    pub fn pass(&mut self, mut event: StreamEvent, secrets: &Secrets) -> Vec<StreamEvent> {
        event.data = secrets.scrub(&event.data).into_owned();
        event.name = event.name.map(|name| secrets.scrub(&name).into_owned());
        let place = fragment(&event.data);
        self.text += place.clone().map_or("", |place| &event.data[place]);
        self.held.push((event, place));
        for key in secrets.spellings() {
            if let Some(at) = [&*self.passed, &self.text].concat().find(key) {
                let passed = self.passed.len();
                self.text.replace_range(
                    at.saturating_sub(passed)..(at + key.len()).saturating_sub(passed),
                    REDACTED,
                );
                self.has_found_key = true;
            }
        }
        let whole = [&*self.passed, &self.text].concat();
        if secrets.spellings().any(|key| may_go_on(&whole, key)) {
            return Vec::new();
        }
        self.passed = whole[whole.ceil_char_boundary(whole.len().saturating_sub(HARMLESS_BYTES))..]
            .to_owned();
        self.release()
    }

    /// Gives the events that are held. If they had a key, the first has all their text without it.
    pub fn release(&mut self) -> Vec<StreamEvent> {
        let (mut text, has_found_key) = (
            std::mem::take(&mut self.text),
            std::mem::take(&mut self.has_found_key),
        );
        let rewrite = |(mut event, place): (StreamEvent, Option<Range<usize>>)| {
            if let (Some(place), true) = (place, has_found_key) {
                event.data.replace_range(place, &std::mem::take(&mut text));
            }
            event
        };
        self.held.drain(..).map(rewrite).collect()
    }
}

/// Whether the text ends in what could become the key. A client chooses the text and can time the
/// wait, so this must go by the key's first letters alone.
fn may_go_on(text: &str, key: &str) -> bool {
    let end = &text.as_bytes()[text.len().saturating_sub(key.len() - 1)..];
    let word = end
        .rsplit(|it| it.is_ascii_whitespace() || !it.is_ascii())
        .next();
    let mut pieces = word.unwrap_or_default().windows(HARMLESS_BYTES + 1);
    pieces.any(|it| it.starts_with(&key.as_bytes()[..HARMLESS_BYTES]))
}

/// The place of an event's first fragment, inside its quotes.
fn fragment(data: &str) -> Option<Range<usize>> {
    let (mut at, mut name, mut is_value) = (0, "", false);
    for piece in json::pieces(data) {
        let (Piece::Literal(text) | Piece::Syntax(text)) = piece;
        match piece {
            Piece::Syntax(_) => is_value = text.trim() == ":",
            Piece::Literal(_)
                if is_value
                    && text.len() > 2
                    && text.ends_with('"')
                    && FRAGMENTED.contains(&name) =>
            {
                return Some(at + 1..at + text.len() - 1);
            }
            Piece::Literal(_) => name = text.trim_matches('"'),
        }
        at += text.len();
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = "sk-0123456789";

    /// What a client would read after each fragment, and at the end.
    fn read(fragments: &[&str]) -> Vec<String> {
        let (mut redactor, mut secrets) = (Redactor::default(), Secrets::default());
        secrets.add(KEY);
        let text = |events: Vec<StreamEvent>| {
            let values = events
                .iter()
                .map(|it| serde_json::from_str::<Value>(&it.data).unwrap());
            values
                .map(|it| it["delta"]["text"].as_str().unwrap().to_owned())
                .collect()
        };
        let events = fragments
            .iter()
            .map(|it| json!({ "type": "text", "delta": { "text": it } }).to_string());
        let mut read = Vec::from_iter(
            events.map(|data| text(redactor.pass(StreamEvent { name: None, data }, &secrets))),
        );
        read.push(text(redactor.release()));
        read
    }

    #[test]
    fn however_a_key_is_cut_only_its_first_letters_pass() {
        let text = format!("茶 \"{KEY}\" and {KEY}.");
        let cuts = Vec::from_iter(text.char_indices().map(|(at, _)| at));
        for (index, first) in cuts.iter().enumerate() {
            for second in &cuts[index..] {
                let whole =
                    read(&[&text[..*first], &text[*first..*second], &text[*second..]]).concat();
                let whole = ["sk-[", "sk[", "s["]
                    .iter()
                    .fold(whole, |whole, start| whole.replace(start, "["));
                assert_eq!(whole, "茶 \"[redacted]\" and [redacted].");
            }
        }
    }

    #[test]
    fn a_right_guess_waits_no_longer_than_a_wrong_one() {
        for guess in [" sk-01", " sk-99"] {
            let read = read(&["asks", guess, "x", " then", "sk-012"]);
            assert_eq!(
                read,
                ["asks", "", "", &format!("{guess}x then"), "", "sk-012"]
            );
        }
    }
}
