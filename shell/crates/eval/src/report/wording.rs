//! How figures and other people's text are written, in each kind of report.

use std::borrow::Cow;
use std::sync::LazyLock;

use nexus_base::one_line;
use regex::Regex;

/// By this, a Markdown file is known to be ours, and is hidden from agents.
pub const MARKDOWN_MARK: &str = "<!-- nexus eval -->";

pub fn dollars(cost: &Option<f64>) -> String {
    match cost {
        None => "unknown".to_owned(),
        Some(cost @ ..1.0) => format!("${cost:.4}"),
        Some(cost) => format!("${cost:.2}"),
    }
}

/// Such as "1 case" or "2 cases".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The text without the sequences that would colour or steer a terminal.
pub fn plain(text: &str) -> Cow<'_, str> {
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-9A-Z])?";
        Regex::new(pattern).expect("the pattern is valid")
    });
    SEQUENCE.replace_all(text, "")
}

/// Markdown in which the text is only text: no link, image, mention or tag.
pub fn code_span(text: &str) -> String {
    let line = one_line(&plain(text));
    let longest = line
        .split(|it| it != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let (fence, pad) = (
        "`".repeat(longest + 1),
        if longest > 0 || line.is_empty() {
            " "
        } else {
            ""
        },
    );
    format!("{fence}{pad}{line}{pad}{fence}")
}
