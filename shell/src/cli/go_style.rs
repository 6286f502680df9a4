//! Go's flag package takes `-flag` for `--flag`, and `=true` or `=false` on a switch.

use std::ffi::OsString;

const SWITCHES: [&str; 12] = [
    "--inspect-mode",
    "--allow-all",
    "--allow-command-net",
    "--allow-one-user",
    "--full",
    "--force",
    "--no-edit",
    "--live",
    "--update",
    "--only-stale",
    "--resume",
    "--oracle",
];

pub fn normalise(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut flags_ended = false;
    let respell = |argument: OsString| {
        flags_ended |= argument == "--";
        let (false, Some(text)) = (flags_ended, argument.to_str()) else {
            return Some(argument);
        };
        let one_dash = matches!(text.as_bytes(), [b'-', first, _, ..] if first.is_ascii_lowercase())
            && !text[1..].bytes().all(|letter| letter == b'v')
            && !text
                .split('=')
                .next()
                .is_some_and(|name| name.contains(' '));
        let text = if one_dash {
            format!("-{text}")
        } else {
            text.to_owned()
        };
        match text
            .split_once('=')
            .filter(|(name, _)| SWITCHES.contains(name))
            .map(|(name, value)| (name, truth(value)))
        {
            // Go Nexus answers `--inspect-mode=false` as a bad flag, and so will the parser.
            Some(("--inspect-mode", Some(false))) => Some(text.into()),
            Some((name, Some(on))) => on.then(|| name.into()),
            _ => Some(text.into()),
        }
    };
    arguments.into_iter().filter_map(respell).collect()
}

pub fn truth(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" | "yes" | "on" => Some(true),
        "0" | "f" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
