//! The tools for work on code: `edit_file`, `read_lines` and `search_files`.

use serde::Deserialize;

use super::files::NOT_UTF8;
use super::{Action, Invocation, Parameter, Tool, ToolKind, Toolbox, Tree, search};
use crate::host::{Contrast, Difference, Edited, Lines, Matches, NearMiss};
use crate::plugin::{Boot, Invalid, Plugin};
use crate::text::Text;

const DEFAULT_LINES: u64 = 2000;
/// The shell gives the lines of so many matches.
const MAX_LISTED: u64 = 20;
const MAX_QUOTED_LINES: usize = 30;
const MAX_QUOTED_BYTES: u64 = 4096;
/// The bytes kept for what a result says after its lines.
pub const ROOM_FOR_REMARKS: usize = 400;

settings! {
    /// Edits, searches and reads by lines, in the folder that `nexus.tool.file` works in.
    pub struct EditTools {
        tools: Switches,
    }
}

settings! {
    struct Switches {
        edit_file: bool = true,
        read_lines: bool = true,
        search_files: bool = true,
    }
}

impl Plugin for EditTools {
    type Part = Toolbox;

    fn install(self, _: &mut Boot, toolbox: &mut Toolbox) -> Result<(), Invalid> {
        if self.tools.edit_file {
            let about = "Replace text in a file. old_text must match one place exactly, indentation included, so read the file first and give enough of it to be unique. Line endings are kept for you.";
            let parameters = [
                Parameter::path(),
                Parameter::required(
                    "old_text",
                    "string",
                    "The text to replace, without line numbers.",
                ),
                Parameter::required(
                    "new_text",
                    "string",
                    "What takes its place. Empty deletes it.",
                ),
                Parameter::optional(
                    "replace_all",
                    "boolean",
                    "Replace every match. Default false.",
                ),
            ];
            toolbox.add(Tool::new(
                ToolKind::Workspace,
                "edit_file",
                &Text::ours(about),
                parameters,
                async |call| edit(call).map(Action::output),
            ));
        }
        if self.tools.read_lines {
            let about = "Read a text file. Each line follows its number and a tab, which are not part of the file.";
            let parameters = [
                Parameter::path(),
                Parameter::optional(
                    "start_line",
                    "integer",
                    "The first line to read, from 1. Default 1.",
                ),
                Parameter::optional(
                    "line_count",
                    "integer",
                    "How many lines to read. Default 2000, or as many as fit.",
                ),
            ];
            toolbox.add(Tool::new(
                ToolKind::Workspace,
                "read_lines",
                &Text::ours(about),
                parameters,
                async |call| read(call).map(Action::output),
            ));
        }
        if self.tools.search_files {
            toolbox.add(search::tool());
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replacement {
    path: String,
    old_text: String,
    new_text: String,
    #[serde(default)]
    replace_all: bool,
}

fn edit(call: &Invocation) -> Result<Text, String> {
    let Replacement {
        path,
        old_text,
        new_text,
        replace_all,
    } = call.arguments.read()?;
    if old_text.is_empty() {
        return Err("`old_text` is empty; to insert, give a line beside the place in both texts, and to create a file, write it".to_owned());
    }
    if old_text == new_text {
        return Err("`old_text` and `new_text` are the same, so nothing would change".to_owned());
    }
    match call
        .tree
        .replace(&path, &old_text, &new_text, replace_all)?
    {
        (Edited::Replaced(matches), remark) => {
            let caution = if matches.is_utf8 {
                ""
            } else {
                ". The file is not UTF-8, and the new text is; check the result"
            };
            Ok(Text::ours(format!(
                "Edited {path}{remark}: replaced {}{caution}",
                places(&matches)
            )))
        }
        (Edited::Ambiguous(matches), _) => Err(format!(
            "old_text has {} in {path}, so nothing was changed; add the lines around the one you mean, or set replace_all",
            places(&matches)
        )),
        (Edited::Absent(miss), _) => Err(explain_miss(call.tree, &path, &old_text, miss)),
    }
}

fn places(Matches { count, lines, .. }: &Matches) -> String {
    let listed: Vec<_> = lines.iter().map(u64::to_string).collect();
    let (listed, plural) = (listed.join(", "), if lines.len() > 1 { "s" } else { "" });
    match count {
        1 => format!("1 match (line {listed})"),
        2..=MAX_LISTED => format!("{count} matches (line{plural} {listed})"),
        _ => format!("{count} matches (the first on line{plural} {listed})"),
    }
}

fn explain_miss(
    tree: Tree,
    path: &str,
    old_text: &str,
    NearMiss {
        line,
        difference,
        is_utf8,
    }: NearMiss,
) -> String {
    let mut message = format!("old_text was not found in {path}, so nothing was changed.");
    let is_numbered = |line: &str| {
        line.split_once('\t')
            .is_some_and(|(number, _)| number.trim_start().parse::<u64>().is_ok())
    };
    if old_text.lines().all(is_numbered) {
        message += " Leave out the line numbers, and the tab after each.";
    }
    if !is_utf8 {
        message += " The file is not UTF-8, so only its ASCII parts can match.";
    }
    message.extend(difference.as_ref().map(explain_difference));
    let count = old_text.lines().count().min(MAX_QUOTED_LINES) as u64;
    let likest = line.and_then(|first| {
        let lines = tree.with_file(path, |host, root, path| {
            host.read_lines(root, path, first, count, MAX_QUOTED_BYTES)
        });
        Some(numbered(first, &lines.ok()?.shown).collect::<String>())
    });
    match likest {
        Some(lines) => format!(
            "{message} It must match exactly, spaces and tabs included. The most similar lines are:\n{lines}"
        ),
        None => format!(
            "{message} No lines are much like it; read the file again, since it may have changed."
        ),
    }
}

fn explain_difference(difference: &Difference) -> String {
    let what = match difference.contrast {
        Contrast::WhiteSpace => "its white space differs",
        Contrast::Composition => {
            "Unicode spells an accent or a letter in two ways, composed (NFC) and decomposed (NFD)"
        }
        Contrast::Invisible => "one side has an invisible character",
        Contrast::LookAlike => "one side has another character that looks alike",
    };
    let [in_file, in_text] = [&difference.in_file, &difference.in_text].map(|it| spell_out(it));
    format!(
        " A place looks the same, but {what}: on line {}, the file has {in_file} where old_text has {in_text}. Give the file's characters, if need be as \\u escapes, or a text that avoids them.",
        difference.line
    )
}

/// Names each character, since to show it would not tell it from its twin.
fn spell_out(text: &str) -> String {
    let letters: Vec<_> = text.chars().collect();
    let runs = letters.chunk_by(char::eq).map(|run| {
        let name = match run[0] {
            ' ' => "space".to_owned(),
            '\t' => "tab".to_owned(),
            '\n' => "line break".to_owned(),
            '\r' => "carriage return".to_owned(),
            '\u{a0}' => "no-break space (U+00A0)".to_owned(),
            plain @ '!'..='~' => format!("`{plain}`"),
            other => format!("U+{:04X}", u32::from(other)),
        };
        match run.len() {
            1 => name,
            count => format!("{count} × {name}"),
        }
    });
    let spelt = Vec::from_iter(runs).join(" + ");
    if spelt.is_empty() {
        "nothing".to_owned()
    } else {
        spelt
    }
}

fn numbered(first: u64, lines: &[String]) -> impl Iterator<Item = String> {
    (first..)
        .zip(lines)
        .map(|(number, line)| format!("{number}\t{line}\n"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Window {
    path: String,
    #[serde(default)]
    start_line: u64,
    line_count: Option<u64>,
}

fn read(call: &Invocation) -> Result<Text, String> {
    let Window {
        path,
        start_line,
        line_count,
    } = call.arguments.read()?;
    let (first, count) = (start_line.max(1), line_count.unwrap_or(DEFAULT_LINES));
    if count == 0 {
        return Err("`line_count` must be 1 or more".to_owned());
    }
    let room = call.max_result_bytes - ROOM_FOR_REMARKS;
    let Lines {
        shown,
        total,
        is_utf8,
    } = (call.tree).with_file(&path, |host, root, path| {
        host.read_lines(root, path, first, count, room as u64)
    })?;
    if total == 0 {
        return Ok(Text::ours("[the file is empty]"));
    }
    if first > total {
        return Err(format!(
            "{path} has {total} lines, so there is no line {first}"
        ));
    }

    let (mut text, mut next) = (String::new(), first);
    for line in numbered(first, &shown) {
        if text.len() + line.len() > room && next > first {
            break;
        }
        text += &line;
        next += 1;
    }
    let rest = (next <= total)
        .then(|| format!("[the file has {total} lines; go on with start_line {next}]\n"));
    let remarks = rest
        .into_iter()
        .chain((!is_utf8).then(|| format!("[{NOT_UTF8}]\n")));
    Ok(remarks.fold(Text::given(text), |text, remark| text.then_ours(&remark)))
}
