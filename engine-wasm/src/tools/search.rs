//! The `search_files` tool.

use std::time::Duration;

use nexus_contract::duration;
use serde::Deserialize;

use super::edit::ROOM_FOR_REMARKS;
use super::{Action, Invocation, Parameter, Tool, ToolKind};
use crate::host::{Found, Query};
use crate::text::Text;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONTEXT: u64 = 50;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wanted {
    pattern: String,
    path: String,
    glob: String,
    literal: bool,
    ignore_case: bool,
    context: u64,
    files_only: bool,
    include_ignored: bool,
}

pub fn tool() -> Tool {
    let about = "Search the text of files, as ripgrep does. Each match comes as path:line:text. Binary files, and what .gitignore names, are passed over.";
    let parameters = [
        Parameter::required(
            "pattern",
            "string",
            "A regular expression, which matches within one line.",
        ),
        Parameter::optional(
            "path",
            "string",
            "A folder or a file. Default: the working folder.",
        ),
        Parameter::optional(
            "glob",
            "string",
            "Search only files that match, such as *.{c,h} or src/**/*.py, from `path` or from the working folder. Start with ! to exclude.",
        ),
        Parameter::optional("literal", "boolean", "Take the pattern as plain text."),
        Parameter::optional("ignore_case", "boolean", "Match either letter case."),
        Parameter::optional(
            "context",
            "integer",
            "Lines to show on each side of a match, up to 50.",
        ),
        Parameter::optional(
            "files_only",
            "boolean",
            "List only the paths of the files that match.",
        ),
        Parameter::optional(
            "include_ignored",
            "boolean",
            "Also search what .gitignore names.",
        ),
    ];
    Tool::new(
        ToolKind::Workspace,
        "search_files",
        &Text::ours(about),
        parameters,
        async |call| search(call).map(Action::output),
    )
}

fn search(call: &Invocation) -> Result<Text, String> {
    let wanted: Wanted = call.arguments.read()?;
    call.arguments.required("pattern")?;
    let room = call.max_result_bytes - ROOM_FOR_REMARKS;
    let query = Query {
        pattern: wanted.pattern,
        is_literal: wanted.literal,
        ignores_case: wanted.ignore_case,
        glob: wanted.glob,
        context: if wanted.files_only {
            0
        } else {
            wanted.context.min(MAX_CONTEXT) as u32
        },
        first_only: wanted.files_only,
        obeys_gitignore: !wanted.include_ignored,
        max_bytes: room as u64,
    };
    let limits = [
        call.time_limit.map(duration::millis),
        call.context.time_to_cutoff(),
    ];
    let timeout_ms = limits
        .into_iter()
        .flatten()
        .fold(duration::millis(TIMEOUT), u64::min);
    let path = if wanted.path.is_empty() {
        "."
    } else {
        &wanted.path
    };
    let found = call.tree.search(path, &query, timeout_ms)?;

    let (mut text, mut is_complete) = (String::new(), found.is_complete);
    for line in lines(&found, &query) {
        if text.len() + line.len() > room {
            is_complete = false;
            break;
        }
        text += &line;
    }
    let Found {
        searched,
        not_text,
        ignored,
        unread,
        ..
    } = found;
    let is_empty = text.is_empty();
    let remarks = [
        (is_empty && is_complete).then(|| format!("No matches. Files searched: {searched}.\n")),
        (is_empty && not_text > 0).then(|| format!("[{not_text} of them may hide a match, being binary or not UTF-8]\n")),
        (is_empty && ignored > 0).then(|| format!("[passed over {ignored} that .gitignore names; see include_ignored]\n")),
        (unread > 0).then(|| format!("[passed over {unread} that are unreadable, or over 32 MiB]\n")),
        (!is_complete).then(|| "[the search stopped here, and there may be more; narrow the pattern, the path or the glob]\n".to_owned()),
    ];
    Ok(remarks
        .iter()
        .flatten()
        .fold(Text::given(text), |text, remark| text.then_ours(remark)))
}

/// The matches, as ripgrep prints them.
fn lines(found: &Found, query: &Query) -> Vec<String> {
    let (mut lines, mut next) = (Vec::new(), None);
    for (path, hits) in &found.files {
        for hit in hits {
            if query.context > 0 && next.is_some_and(|next| next != (path, hit.line)) {
                lines.push("--\n".to_owned());
            }
            next = Some((path, hit.line + 1));
            let mark = if hit.is_context { '-' } else { ':' };
            lines.push(if query.first_only {
                format!("{path}\n")
            } else {
                format!("{path}{mark}{}{mark}{}\n", hit.line, hit.text)
            });
        }
    }
    lines
}
