//! A tool call's arguments, as the engine runs them and as the shell lists and grades them.

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::json;

/// The tools whose names no config chooses.
pub const BUILT_IN_TOOLS: [&str; 19] = [
    "activate_skill",
    "ask_user",
    "check_file_size",
    "delegate",
    "edit_file",
    "list_files",
    "memory_delete",
    "memory_list",
    "memory_read",
    "memory_write",
    "read_document",
    "read_file",
    "read_image",
    "read_lines",
    "read_pdf",
    "search_files",
    "shell",
    "spawn_subagent",
    "write_file",
];

/// A tool, and the names that one of its parameters goes by. The first that is given wins.
const ALIASES: [(&str, [&str; 2]); 2] = [
    ("shell", ["command", "cmd"]),
    ("ask_user", ["prompt", "question"]),
];

/// Models send blank text for a tool that takes no arguments.
pub fn parse(text: &str) -> serde_json::Result<Map<String, Value>> {
    if text.trim().is_empty() {
        return Ok(Map::new());
    }
    serde_json::from_str(&json::decode_surrogates(text))
}

/// A call's arguments as the response lists them: the object, or `{"_raw": text}`.
pub fn listed(text: &str) -> Option<Box<RawValue>> {
    #[derive(serde::Serialize)]
    struct Unparsed<'a> {
        _raw: &'a str,
    }

    let as_written =
        serde_json::from_str::<Map<String, Value>>(text).map(|object| (object, text.into()));
    match as_written.or_else(|_| parse(text).map(|object| (object, json::decode_surrogates(text))))
    {
        Ok((object, _)) if object.is_empty() => None,
        Ok((_, spelling)) => serde_json::from_str(&spelling).ok().and_then(json::compact),
        Err(_) => serde_json::value::to_raw_value(&Unparsed { _raw: text }).ok(),
    }
}

/// Gives both names of an aliased parameter the value that will be used, so that a gate's rule or
/// an assertion about one cannot be dodged with the other.
pub fn fill_aliases(tool: &str, arguments: &mut Map<String, Value>) {
    for (_, names) in ALIASES.iter().filter(|(name, _)| *name == tool) {
        let given = names
            .iter()
            .filter_map(|name| arguments.get(*name)?.as_str())
            .find(|text| !text.is_empty());
        if let Some(value) = given.map(Value::from) {
            arguments.extend(names.map(|name| (name.to_owned(), value.clone())));
        }
    }
}

/// Whether two names mean the same parameter of the tool.
pub fn are_one(tool: &str, one: &str, other: &str) -> bool {
    let has_both = |(name, names): &(&str, [&str; 2])| {
        *name == tool && names.contains(&one) && names.contains(&other)
    };
    one == other || ALIASES.iter().any(has_both)
}

#[cfg(test)]
mod tests {
    fn listed(text: &str) -> Option<String> {
        super::listed(text).map(|raw| raw.get().to_owned())
    }

    #[test]
    fn arguments_keep_their_spelling() {
        let kept = listed("{ \"z\": 1.50,\n \"a\": \"x \\\" \\ud83c\\udf75\\\\\" }");
        assert_eq!(
            kept.as_deref(),
            Some(r#"{"z":1.50,"a":"x \" \ud83c\udf75\\"}"#)
        );
    }

    #[test]
    fn empty_arguments_are_omitted_and_others_are_raw() {
        assert_eq!(listed(" "), None);
        assert_eq!(listed("{ }"), None);
        assert_eq!(listed("[1]").as_deref(), Some(r#"{"_raw":"[1]"}"#));
    }

    #[test]
    fn what_runs_is_what_is_listed() {
        let text = r#"{"a":"\ud83e"}"#;
        assert_eq!(super::parse(text).unwrap()["a"], "\u{fffd}");
        assert_eq!(listed(text).as_deref(), Some("{\"a\":\"\u{fffd}\"}"));
    }
}
