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

/// The known name that a word is a slip for, if there is one.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let near = known
        .into_iter()
        .filter(|name| name.len().abs_diff(word.len()) <= 3)
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= (name.len() / 2).min(3));
    near.min().map(|(_, name)| name)
}

/// Ends a message about a word that is none of the known names.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("; did you mean `{name}`?"),
        None if (1..=12).contains(&known.len()) => format!("; use one of {}", known.join(", ")),
        None => "; check its spelling, or remove it".to_owned(),
    }
}
