//! Lines for the operator. Stdout is for data alone.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nexus_contract::text::single_line;

use crate::output;
use crate::sync::lock;

const MAX_LINE_CHARS: usize = 2000;
/// Half of a pipe's buffer, so a harness that never drains stderr cannot block us.
const MAX_BYTES_PER_RUN: usize = 32 << 10;
/// How many of a process's runs may give the same warning.
const MAX_REPEATS: usize = 5;
const MAX_COUNTED_WARNINGS: usize = 1000;

/// Unlike `eprintln!`, this writes the line whole and survives a closed stderr.
pub fn say(line: impl Display) {
    drop(output::write_all(
        std::io::stderr(),
        format!("{line}\n").as_bytes(),
    ));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {}", one_line(&message.to_string())));
}

/// Prints an error. Each line has the prefix, so that none starts with text from a config.
pub fn error(message: impl Display) {
    message
        .to_string()
        .lines()
        .for_each(|line| say(format_args!("error: {}", one_line(line))));
}

/// Text from a config or a model, made unable to steer a terminal, to pose as another line, or to
/// pass for a command to a CI runner.
pub fn one_line(text: &str) -> String {
    let end = text
        .char_indices()
        .nth(MAX_LINE_CHARS)
        .map_or(text.len(), |(end, _)| end);
    inert(&text[..end])
}

/// As [`one_line`], however long it is.
pub fn inert(text: &str) -> String {
    // GitHub obeys `::name::` at the start of a line and `##[name]` anywhere, and Azure `##vso[name]`.
    let line = single_line(text)
        .replace("##[", "# #[")
        .replace("##vso[", "# #vso[");
    if line.trim_start().starts_with("::") {
        format!("\\{line}")
    } else {
        line
    }
}

/// Drawn only on a terminal.
pub fn progress_bar(total: Option<u64>, done: u64) -> ProgressBar {
    let template = if total.is_some() {
        "{bar:30} {pos}/{len} {elapsed} {msg}"
    } else {
        "{spinner} {pos} {elapsed} {msg}"
    };
    drawn(template, total, done)
}

/// Shows only its message, and only on a terminal.
pub fn spinner() -> ProgressBar {
    drawn("{spinner} {elapsed} {msg}", None, 0)
}

fn drawn(template: &str, total: Option<u64>, done: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
        .with_style(style)
        .with_position(done);
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
    }
    bar
}

/// One run's warnings, within a budget.
pub struct Warnings {
    prefix: String,
    bytes_left: usize,
}

impl Warnings {
    /// The warnings of one run. `label` tells the runs of one process apart.
    pub fn new(label: Option<&str>) -> Self {
        Self {
            prefix: label.map(|label| format!("{label}: ")).unwrap_or_default(),
            bytes_left: MAX_BYTES_PER_RUN,
        }
    }

    pub fn silent() -> Self {
        Self {
            prefix: String::new(),
            bytes_left: 0,
        }
    }

    /// How often it has been given, if the process has many runs.
    fn count(&self, message: String) -> usize {
        static COUNTS: Mutex<BTreeMap<String, (String, usize)>> = Mutex::new(BTreeMap::new());
        let mut counts = lock(&COUNTS);
        if self.prefix.is_empty()
            || counts.len() == MAX_COUNTED_WARNINGS && !counts.contains_key(&message)
        {
            return 1;
        }
        let (last_run, count) = counts.entry(message).or_default();
        *count += usize::from(*last_run != self.prefix);
        last_run.clone_from(&self.prefix);
        *count
    }

    pub fn write(&mut self, message: &str) {
        if self.bytes_left == 0 {
            return;
        }
        let message = one_line(message);
        let mut line = format!("warning: {}{message}", self.prefix);
        match self.count(message) {
            ..MAX_REPEATS => {}
            MAX_REPEATS => line += " (not shown for further runs)",
            _ => return,
        }
        self.bytes_left = self.bytes_left.saturating_sub(line.len() + 1);
        say(line);
        if self.bytes_left == 0 {
            warn(format_args!(
                "{}further warnings are not shown",
                self.prefix
            ));
        }
    }
}
