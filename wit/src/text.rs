//! Text from a config or a model, on its way into a message.

use std::borrow::Cow;

/// The text with a space for each character that could end a line or steer a terminal.
pub fn single_line(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}'),
        " ",
    )
}

/// A tool's result in one text.
pub fn as_seen_by_model<'a>(output: &'a str, error: Option<&str>) -> Cow<'a, str> {
    match (output, error) {
        (output, None) => output.into(),
        ("", Some(error)) => format!("Error: {error}").into(),
        (output, Some(error)) => format!("{output}\nError: {error}").into(),
    }
}
