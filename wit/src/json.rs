//! JSON that passes through us untouched: key order and number spelling survive.

use serde_json::value::RawValue;

pub const MAX_DEPTH: usize = 128;

/// Drops the whitespace between tokens, or gives `None` if the nesting exceeds [`MAX_DEPTH`].
pub fn compact(value: &RawValue) -> Option<Box<RawValue>> {
    let mut kept = String::with_capacity(value.get().len());
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for c in value.get().chars() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if in_string => {}
            ' ' | '\t' | '\n' | '\r' => continue,
            '[' | '{' if depth == MAX_DEPTH => return None,
            '[' | '{' => depth += 1,
            ']' | '}' => depth -= 1,
            _ => {}
        }
        kept.push(c);
    }
    RawValue::from_string(kept).ok()
}

/// A tool call's arguments as the response lists them: the object, or `{"_raw": text}`.
pub fn listed_arguments(text: &str) -> Option<Box<RawValue>> {
    #[derive(serde::Serialize)]
    struct Unparsed<'a> {
        _raw: &'a str,
    }

    match parse_arguments(text) {
        Ok(object) if object.is_empty() => None,
        Ok(_) => serde_json::from_str(text).ok().and_then(compact),
        Err(_) => serde_json::value::to_raw_value(&Unparsed { _raw: text }).ok(),
    }
}

/// Models send blank text for a tool that takes no arguments.
pub fn parse_arguments(
    text: &str,
) -> serde_json::Result<serde_json::Map<String, serde_json::Value>> {
    if text.trim().is_empty() {
        Ok(serde_json::Map::new())
    } else {
        serde_json::from_str(text)
    }
}

/// The JSON in a reply: its first `json` fence, else its first fence, else all of it.
pub fn unfenced(reply: &str) -> &str {
    let trimmed = reply.trim();
    if serde_json::from_str::<serde::de::IgnoredAny>(trimmed).is_ok() {
        return trimmed;
    }
    ["```json", "```"]
        .into_iter()
        .find_map(|fence| trimmed.split_once(fence)?.1.split_once("```"))
        .map_or(trimmed, |(inside, _)| without_language(inside).trim())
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

    fn listed(text: &str) -> Option<String> {
        listed_arguments(text).map(|raw| raw.get().to_owned())
    }

    #[test]
    fn arguments_keep_their_spelling() {
        let kept = listed("{ \"z\": 1.50,\n \"a\": \"x \\\" y\\\\\" }");
        assert_eq!(kept.as_deref(), Some(r#"{"z":1.50,"a":"x \" y\\"}"#));
    }

    #[test]
    fn empty_arguments_are_omitted_and_others_are_raw() {
        assert_eq!(listed(" "), None);
        assert_eq!(listed("{ }"), None);
        assert_eq!(listed("[1]").as_deref(), Some(r#"{"_raw":"[1]"}"#));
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
        assert_eq!(unfenced("```\n[2]\n```"), "[2]");
        assert_eq!(unfenced("```JSON\r\n[3]\r\n```"), "[3]");
        assert_eq!(
            unfenced(r#" {"code": "```a```"} "#),
            r#"{"code": "```a```"}"#
        );
    }
}
