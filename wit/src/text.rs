//! Text from a config or a model, on its way into a message.

/// With a space for each character that could end a line or steer a terminal.
pub fn single_line(text: &str) -> String {
    text.replace(
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}'),
        " ",
    )
}
