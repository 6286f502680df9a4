//! Text files as users save them: with or without a byte order mark, with either line ending.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;

pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source)
}

/// Stops reading, with `FileTooLarge`, once the text passes `max_bytes`.
pub fn read(source: impl Read, max_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(source)
        .take((max_bytes as u64).saturating_add(1))
        .read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        let cause = format!("it is {}", over(max_bytes));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    String::from_utf8(bytes)
        .map_err(|error| io::Error::other(format!("it is not UTF-8 ({error}); save it as UTF-8")))
}

pub fn unix_lines(text: &str) -> String {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    text.replace("\r\n", "\n")
}

/// Reads one of the operator's own files, whole.
pub fn read_file(path: &Path, max_bytes: usize) -> anyhow::Result<String> {
    let text = std::fs::File::open(path).and_then(|file| read(file, max_bytes));
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(unix_lines(&text))
}

/// The start of a text, for quoting in a message.
pub fn clip(text: &str) -> String {
    const QUOTED_CHARS: usize = 100;
    text.char_indices()
        .nth(QUOTED_CHARS)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// Keeps about so many bytes, from both ends.
pub fn shorten(text: &mut String, max_bytes: usize) {
    const GAP: &str = "\n[… left out …]\n";
    if text.len() > max_bytes + GAP.len() {
        let gap = text.floor_char_boundary(max_bytes / 2)
            ..text.ceil_char_boundary(text.len() - max_bytes / 2);
        text.replace_range(gap, GAP);
        text.shrink_to_fit();
    }
}

/// Ends a sentence about something that is too large.
pub fn over(max_bytes: usize) -> String {
    format!("over the limit of {} MiB", max_bytes >> 20)
}
