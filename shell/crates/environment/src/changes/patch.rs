//! One file's change, as git writes it.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use nexus_contract::secrets::Secrets;
use nexus_contract::text::single_line;
use ring::digest::{Algorithm, Context};
use similar::{ChangeTag, TextDiff};

use super::version::{Sides, Version, as_text};

/// The time spent on one file. After it, the diff is still right, but may be longer than it need be.
const TIMEOUT_PER_FILE: Duration = Duration::from_secs(2);
const CONTEXT_LINES: usize = 3;

const LINK: u32 = 0o120_000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_PER_BASE85_LINE: usize = 52;

/// Whom a diff is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// `git apply`, which needs each file whole or not at all.
    Git,
    /// A reader of a report, who needs no binary data, and names as they are written.
    People,
}

/// A file as git sees it.
#[derive(PartialEq)]
struct Blob {
    mode: u32,
    content: Vec<u8>,
}

impl Blob {
    fn of(file: &Version, audience: Audience) -> Option<Self> {
        let mode = match file.mode() & 0o100 {
            _ if file.is_link() => LINK,
            0 => 0o100_644,
            _ => 0o100_755,
        };
        let content = file.content(match audience {
            Audience::Git => 16 << 20,
            Audience::People => 1 << 20,
        })?;
        Some(Self { mode, content })
    }

    fn id(blob: Option<&Self>, hash: &'static Algorithm) -> String {
        let Some(Self { content, .. }) = blob else {
            return "00".repeat(hash.output_len());
        };
        let mut hash = Context::new(hash);
        hash.update(format!("blob {}\0", content.len()).as_bytes());
        hash.update(content);
        hex::encode(hash.finish())
    }
}

/// One such path makes git refuse the whole patch: on some system it means git's own folder.
fn is_barred(path: &Path, files: &Sides<Version>) -> bool {
    let has_link = files.iter().flatten().any(Version::is_link);
    let path = path.to_string_lossy().to_ascii_lowercase();
    let names = path
        .split(['/', '\\'])
        .filter_map(|name| name.split(':').next());
    names
        .map(|name| name.trim_end_matches(['.', ' ']))
        .any(|name| matches!(name, ".git" | "git~1") || has_link && name == ".gitmodules")
}

/// One file's patch. It is `None` if the file cannot be read, if git would refuse it, or if its patch
/// would show a key. People get the last two as well, with keys scrubbed.
pub fn patch(
    path: &Path,
    files: &Sides<Version>,
    secrets: &Secrets,
    audience: Audience,
    hash: &'static Algorithm,
) -> Option<String> {
    let [old, new] = files.each_ref().map(|file| match file {
        Some(file) => Blob::of(file, audience).map(Some),
        None => Some(None),
    });
    let (old, new) = (old?, new?);
    let section = |old, new| section(path, old, new, audience, hash);
    let patch = match (&old, &new) {
        _ if old == new => String::new(),
        _ if audience == Audience::Git && is_barred(path, files) => return None,
        (Some(old), Some(new)) if (old.mode == LINK) != (new.mode == LINK) => {
            section(Some(old), None)? + &section(None, Some(new))?
        }
        _ => section(old.as_ref(), new.as_ref())?,
    };
    if audience == Audience::People {
        return Some(secrets.scrub(&patch).into_owned());
    }
    let encoded = new.iter().filter(|new| as_text(&new.content).is_none());
    let mut shown = encoded
        .map(|new| String::from_utf8_lossy(&new.content))
        .chain([patch.as_str().into()]);
    shown
        .all(|text| secrets.scrub(&text) == text)
        .then(|| patch.clone())
}

fn section(
    path: &Path,
    old: Option<&Blob>,
    new: Option<&Blob>,
    audience: Audience,
    hash: &'static Algorithm,
) -> Option<String> {
    let [from, to] =
        ["a", "b"]
            .map(|prefix| Path::new(prefix).join(path))
            .map(|path| match audience {
                Audience::Git => quoted(&path),
                Audience::People => single_line(&path.to_string_lossy()),
            });
    let mut text = format!("diff --git {from} {to}\n");
    let mut kept_mode = String::new();
    match [old, new].map(|blob| blob.map(|blob| blob.mode)) {
        [None, Some(mode)] => text += &format!("new file mode {mode:o}\n"),
        [Some(mode), None] => text += &format!("deleted file mode {mode:o}\n"),
        [Some(old), Some(new)] if old != new => {
            text += &format!("old mode {old:o}\nnew mode {new:o}\n")
        }
        [mode, _] => kept_mode = format!(" {:o}", mode?),
    }
    let [before, after] = [old, new].map(|blob| blob.map_or(&[][..], |blob| &blob.content));
    if before != after || old.is_none() || new.is_none() {
        text += &format!(
            "index {}..{}{kept_mode}\n",
            Blob::id(old, hash),
            Blob::id(new, hash)
        );
    }
    match (as_text(before), as_text(after)) {
        _ if before == after => {}
        (Some(before), Some(after)) => {
            let [from, to] = [old.map(|_| from), new.map(|_| to)]
                .map(|name| name.unwrap_or_else(|| "/dev/null".to_owned()));
            text += &format!("--- {from}\n+++ {to}\n");
            text += &hunks(before, after);
        }
        _ if audience == Audience::People => text += "[not text]\n",
        _ => text += &literal(after)?,
    }
    Some(text)
}

/// A path as git writes it: a C string, unless every byte is plain.
fn quoted(path: &Path) -> String {
    let spell = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_os_str().as_bytes().iter().map(spell).collect();
    if name.contains(['\\', ' ']) {
        format!("\"{name}\"")
    } else {
        name
    }
}

fn hunks(before: &str, after: &str) -> String {
    // The library would end a line at a lone carriage return too, and git does not.
    let [before, after] =
        [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(TIMEOUT_PER_FILE)
        .diff_slices(&before, &after);
    let mut text = String::new();
    // Each hunk's place in the new file follows from the hunks before it.
    let mut growth = 0;
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        let lines: Vec<_> = hunk.iter().flat_map(|op| diff.iter_changes(op)).collect();
        let count = |absent| lines.iter().filter(|line| line.tag() != absent).count();
        let (old_count, new_count) = (count(ChangeTag::Insert), count(ChangeTag::Delete));
        let start = lines
            .iter()
            .find_map(similar::Change::old_index)
            .unwrap_or_default();
        let range =
            |start: usize, count: usize| format!("{},{count}", start + usize::from(count > 0));
        text += &format!(
            "@@ -{} +{} @@\n",
            range(start, old_count),
            range(start.saturating_add_signed(growth), new_count)
        );
        growth += new_count.cast_signed() - old_count.cast_signed();
        for line in lines {
            text += &format!("{}{}", line.tag(), line.value());
            if !line.value().ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

/// The whole new content, deflated and in git's base 85.
fn literal(content: &[u8]) -> Option<String> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).ok()?;
    let mut text = format!("GIT binary patch\nliteral {}\n", content.len());
    for line in encoder.finish().ok()?.chunks(BYTES_PER_BASE85_LINE) {
        // The letters count the line's bytes, from `A` for 1.
        text.push(BASE85[line.len() + 9].into());
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let number = u32::from_be_bytes(padded);
            let digit = |place| char::from(BASE85[(number / 85_u32.pow(place) % 85) as usize]);
            text.extend((0..5).rev().map(digit));
        }
        text.push('\n');
    }
    Some(text + "\n")
}
