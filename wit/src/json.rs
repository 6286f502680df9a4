//! JSON handled as text, so that key order and number spelling survive.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value};

pub const MAX_DEPTH: usize = 128;

/// Characters that JSON leaves unescaped, and at which Python's `splitlines()` splits.
const LINE_BREAKS: [(char, &str); 3] = [
    ('\u{85}', r"\u0085"),
    ('\u{2028}', r"\u2028"),
    ('\u{2029}', r"\u2029"),
];

/// The JSON of one of our own types, whose maps all have string keys.
pub fn to_text(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a value with string keys always serialises")
}

pub enum Piece<'a> {
    /// A string, with its quotes.
    Literal(&'a str),
    /// Whatever stands between two string literals.
    Syntax(&'a str),
}

pub fn pieces(mut text: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let piece;
        if text.is_empty() {
            None
        } else if text.starts_with('"') {
            (piece, text) = text.split_at(literal_length(text));
            Some(Piece::Literal(piece))
        } else {
            (piece, text) = text.split_at(text.find('"').unwrap_or(text.len()));
            Some(Piece::Syntax(piece))
        }
    })
}

fn literal_length(text: &str) -> usize {
    let is_escaped = |at: usize| {
        text[..at]
            .bytes()
            .rev()
            .take_while(|it| *it == b'\\')
            .count()
            % 2
            == 1
    };
    let mut quotes = text.match_indices('"').skip(1).map(|(at, _)| at);
    quotes
        .find(|at| !is_escaped(*at))
        .map_or(text.len(), |at| at + 1)
}

/// Drops the whitespace between tokens, or gives `None` if the nesting exceeds [`MAX_DEPTH`].
pub fn compact(value: &RawValue) -> Option<Box<RawValue>> {
    let (mut kept, mut depth) = (String::with_capacity(value.get().len()), 0_usize);
    for piece in pieces(value.get()) {
        match piece {
            Piece::Literal(literal) => kept.push_str(literal),
            Piece::Syntax(syntax) => {
                for letter in syntax
                    .chars()
                    .filter(|letter| !letter.is_ascii_whitespace())
                {
                    match letter {
                        '[' | '{' if depth == MAX_DEPTH => return None,
                        '[' | '{' => depth += 1,
                        ']' | '}' => depth -= 1,
                        _ => {}
                    }
                    kept.push(letter);
                }
            }
        }
    }
    RawValue::from_string(kept).ok()
}

/// Gives an object's own keys the names that `rename` has for them, and keeps all other text.
pub fn rename_keys<'a>(text: &str, rename: impl Fn(&str) -> Option<&'a str>) -> String {
    let (mut renamed, mut depth) = (String::with_capacity(text.len()), 0);
    let mut pieces = pieces(text).peekable();
    while let Some(piece) = pieces.next() {
        match piece {
            Piece::Literal(literal) => {
                let is_key = depth == 1
                    && matches!(pieces.peek(), Some(Piece::Syntax(next)) if next.trim_start().starts_with(':'));
                let key = is_key.then(|| serde_json::from_str::<String>(literal).ok());
                match key.flatten().and_then(|key| rename(&key)) {
                    Some(name) => renamed += &to_text(&name),
                    None => renamed += literal,
                }
            }
            Piece::Syntax(syntax) => {
                depth += syntax.matches(['{', '[']).count().cast_signed();
                depth -= syntax.matches(['}', ']']).count().cast_signed();
                renamed += syntax;
            }
        }
    }
    renamed
}

/// A tool's schema as an object. It may come as text, and PHP writes an empty one as a list.
pub fn schema_object(given: Value) -> Map<String, Value> {
    match given {
        Value::Object(schema) => schema,
        // Text that is no JSON may still tell the model what to give.
        Value::String(text) => serde_json::from_str(&text)
            .unwrap_or_else(|_| Map::from_iter([("description".to_owned(), text.into())])),
        Value::Array(list) if !list.is_empty() => {
            Map::from_iter([("properties".to_owned(), list.into())])
        }
        _ => Map::new(),
    }
}

/// Respells compact JSON so that every reader takes it for one line.
pub fn escape_line_breaks(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if text.is_ascii() {
        return text;
    }
    for (letter, escape) in LINE_BREAKS {
        if text.contains(letter) {
            text = text.replace(letter, escape).into();
        }
    }
    text
}

/// Takes `8.0` too, which is how pandas writes a column of integers that has gaps.
pub fn whole_number(number: &Number) -> Option<i128> {
    /// Beyond this a float no longer tells neighbouring integers apart.
    const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

    number.as_i128().or_else(|| match number.as_f64()? {
        float if float.fract() == 0.0 && float.abs() <= MAX_EXACT => Some(float as i128),
        _ => None,
    })
}

/// Makes an integer of each such number in a value and its mappings.
pub fn drop_needless_points(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Some(whole) = whole_number(number).and_then(Number::from_i128) {
                *number = whole;
            }
        }
        Value::Object(map) => map.values_mut().for_each(drop_needless_points),
        _ => {}
    }
}

/// Reads JSON with all that Python's `json` may put in it.
pub fn from_python<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(&non_finite_as_null(&decode_surrogates(text)))
}

/// Replaces `NaN` and `Infinity` with `null`. Python's `json` writes them, and JSON lacks them.
pub fn non_finite_as_null(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let respelt = pieces(text).map(|piece| match piece {
        Piece::Literal(literal) => literal.to_owned(),
        Piece::Syntax(syntax) => syntax
            .replace("-Infinity", "null")
            .replace("Infinity", "null")
            .replace("NaN", "null"),
    });
    Cow::Owned(respelt.collect())
}

/// Replaces each escaped surrogate pair with its character, which YAML needs, and each lone
/// surrogate with U+FFFD, which a Rust string needs.
pub fn decode_surrogates(text: &str) -> Cow<'_, str> {
    if !text.contains(r"\ud") && !text.contains(r"\uD") {
        return text.into();
    }
    let (mut decoded, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(backslash) = rest.find('\\') {
        decoded.push_str(&rest[..backslash]);
        rest = &rest[backslash..];
        let mut units = Vec::new();
        while let Some((unit, after)) = leading_surrogate(rest) {
            units.push(unit);
            rest = after;
        }
        if units.is_empty() {
            // Two at once, so that an escaped backslash does not start an escape.
            let (escape, after) = rest.split_at(rest.ceil_char_boundary(2));
            decoded.push_str(escape);
            rest = after;
        }
        decoded.push_str(&String::from_utf16_lossy(&units));
    }
    Cow::Owned(decoded + rest)
}

fn leading_surrogate(text: &str) -> Option<(u16, &str)> {
    let (digits, rest) = text.strip_prefix(r"\u")?.split_at_checked(4)?;
    match u16::from_str_radix(digits, 16) {
        Ok(unit @ 0xD800..=0xDFFF) => Some((unit, rest)),
        _ => None,
    }
}

/// The JSON in a reply: its first `json` fence, else its first fence, else all of it.
pub fn unfenced(reply: &str) -> &str {
    let trimmed = reply.trim();
    if serde_json::from_str::<serde::de::IgnoredAny>(trimmed).is_ok() {
        return trimmed;
    }
    let openings =
        ["```json", "```"].map(|fence| Some(trimmed.split_once(fence)?.1.trim_start_matches('`')));
    let mut openings = openings.into_iter().flatten();
    // A string in the JSON may hold a fence of its own.
    let mut starts = openings
        .clone()
        .flat_map(|opened| [opened, without_language(opened)]);
    let malformed =
        || openings.find_map(|opened| Some(without_language(opened.split_once("```")?.0).trim()));
    starts
        .find_map(value_before_fence)
        .or_else(malformed)
        .unwrap_or(trimmed)
}

fn value_before_fence(text: &str) -> Option<&str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok()?;
    let (value, rest) = text.split_at(values.byte_offset());
    rest.trim_start().starts_with("```").then(|| value.trim())
}

fn without_language(fenced: &str) -> &str {
    match fenced.split_once('\n') {
        Some((language, rest))
            if language.trim().chars().all(char::is_alphabetic) && !rest.trim().is_empty() =>
        {
            rest
        }
        _ => fenced,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn surrogates_are_decoded_and_other_escapes_stay() {
        assert_eq!(
            decode_surrogates(r"\ud83c\uDF75 \ud83e\n\\ud83e\u00e9\é\"),
            "🍵 \u{fffd}\\n\\\\ud83e\\u00e9\\é\\"
        );
        assert_eq!(
            decode_surrogates(r"\udf75\ud83c\ud83c\udf75"),
            "\u{fffd}\u{fffd}🍵"
        );
    }

    #[test]
    fn only_bare_non_finite_numbers_become_null() {
        assert_eq!(
            non_finite_as_null(r#"[NaN,"NaN \" NaN",-Infinity,Infinity]"#),
            r#"[null,"NaN \" NaN",null,null]"#
        );
    }

    #[test]
    fn only_an_objects_own_keys_are_renamed() {
        let text = r#"{"z": [{"a": 1.50}], "\u0061" : "a", "b": "{"}"#;
        assert_eq!(
            rename_keys(text, |key| (key == "a").then_some("\"")),
            r#"{"z": [{"a": 1.50}], "\"" : "a", "b": "{"}"#
        );
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| RawValue::from_string("[".repeat(depth) + &"]".repeat(depth));
        assert!(nested(MAX_DEPTH).is_ok_and(|raw| compact(&raw).is_some()));
        assert!(nested(MAX_DEPTH + 1).is_ok_and(|raw| compact(&raw).is_none()));
    }

    #[test]
    fn finds_json_in_fences() {
        assert_eq!(unfenced("See ```x``` and ```json\n[1]\n```"), "[1]");
        let with_fence = r#"{"how": "```sh\nls\n```"}"#;
        for (opening, closing) in [
            ("```json\n", "\n```"),
            ("So:\n````\n", "\n````."),
            ("```js\n", "```"),
        ] {
            assert_eq!(
                unfenced(&[opening, with_fence, closing].concat()),
                with_fence
            );
        }
        let with_json_fence = r#"["```json\n[4]\n```"]"#;
        assert_eq!(
            unfenced(&format!("```\n{with_json_fence}\n```")),
            with_json_fence
        );
        assert_eq!(unfenced("```\n[2]\n```"), "[2]");
        assert_eq!(unfenced("```JSON\r\n[3]\r\n```"), "[3]");
        assert_eq!(
            unfenced(r#" {"code": "```a```"} "#),
            r#"{"code": "```a```"}"#
        );
    }
}
