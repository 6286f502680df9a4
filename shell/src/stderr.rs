//! Lines for the operator. Stdout is for data alone.

use std::fmt::Display;
use std::io::Write;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const MAX_LINE_CHARS: usize = 2000;
/// Half of a pipe's buffer, so a harness that never drains stderr cannot block us.
const MAX_BYTES_PER_RUN: usize = 32 << 10;

/// Unlike `eprintln!`, this writes the line whole and survives a closed stderr.
pub fn say(line: impl Display) {
    drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {}", one_line(&message.to_string())));
}

/// Text from a config or a model, made unable to steer a terminal or to pose as another line.
pub fn one_line(text: &str) -> String {
    text.chars()
        .take(MAX_LINE_CHARS)
        .map(|letter| if letter.is_control() { ' ' } else { letter })
        .collect()
}

/// Drawn only on a terminal.
pub fn progress_bar(total: Option<u64>, done: u64) -> ProgressBar {
    let template = if total.is_some() {
        "{bar:30} {pos}/{len} {elapsed} {msg}"
    } else {
        "{spinner} {pos} {elapsed} {msg}"
    };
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
    /// `label` tells the runs of one process apart.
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

    pub fn write(&mut self, message: &str) {
        if self.bytes_left == 0 {
            return;
        }
        let line = format!("warning: {}{}", self.prefix, one_line(message));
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
