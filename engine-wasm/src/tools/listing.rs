//! The paths that match a pattern of `list_files`.

use ::glob::{MatchOptions, Pattern};

use super::Tree;
use crate::glob;

/// One of the patterns that the braces stand for.
struct Alternative {
    whole: Pattern,
    /// A pattern for each part of a path, up to the first `**`.
    steps: Vec<Pattern>,
    spans_folders: bool,
}

impl Alternative {
    fn new(pattern: &str) -> Result<Self, String> {
        let parts = pattern.split('/').filter(|part| !matches!(*part, "" | "."));
        let parts: Vec<_> = parts.map(glob_syntax).collect();
        if parts.iter().any(|part| part == "..") {
            return Err(format!(
                "the pattern {pattern:?} leads outside the folder; remove `..`"
            ));
        }
        let compile = |text: &str| {
            Pattern::new(text).map_err(|error| format!("bad pattern {pattern:?}: {}", error.msg))
        };
        let steps = parts.iter().take_while(|part| *part != "**");
        let steps = steps
            .map(|part| compile(part))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            whole: compile(&parts.join("/"))?,
            spans_folders: steps.len() < parts.len(),
            steps,
        })
    }

    fn matches(&self, path: &str) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        self.whole.matches_with(path, options)
    }

    fn may_match_inside(&self, folder: &str) -> bool {
        (self.spans_folders || folder.split('/').count() < self.steps.len())
            && self
                .steps
                .iter()
                .zip(folder.split('/'))
                .all(|(step, name)| step.matches(name))
    }
}

/// Sorted.
pub fn matching(tree: Tree, folder: &str, pattern: &str) -> Result<Vec<String>, String> {
    let spellings = glob::expand_braces(pattern)?;
    let alternatives = spellings
        .iter()
        .map(|it| Alternative::new(it))
        .collect::<Result<Vec<_>, _>>()?;
    let mut found = Vec::new();
    tree.walk(folder, |path| {
        if alternatives.iter().any(|it| it.matches(path)) {
            found.push(path.to_owned());
        }
        alternatives.iter().any(|it| it.may_match_inside(path))
    })?;
    found.sort();
    Ok(found)
}

/// Translates one part of a path. Only a part that is nothing but `**` spans folders.
fn glob_syntax(part: &str) -> String {
    if part.len() > 1 && part.chars().all(|letter| letter == '*') {
        "**".to_owned()
    } else {
        glob::name_syntax(part)
    }
}
