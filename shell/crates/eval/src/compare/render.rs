//! A comparison for a reader: as a table, as Markdown, or as a page.

use askama::Template;
use nexus_base::{clip, one_line};

use super::comparison::{CaseChange, Comparison, Run};
use super::pairs::Verdict;
use crate::report::wording::{MARKDOWN_MARK, code_span, counted, dollars};

/// The page and the JSON have them all.
const MAX_LISTED: usize = 50;

/// What each form says.
#[derive(Template)]
#[template(path = "comparison.html")]
pub struct Text {
    headline: &'static str,
    finding: String,
    /// Who A and B are.
    names: [String; 2],
    /// A figure's name, A's, B's, and the change.
    rows: [[String; 4]; 5],
    lists: Vec<List>,
}

struct List {
    title: String,
    /// Each is someone else's text, and our remark on it.
    items: Vec<(String, String)>,
}

impl Text {
    pub fn of(comparison: &Comparison) -> Self {
        let Comparison {
            a, b, difference, ..
        } = comparison;
        let interval = match comparison.interval {
            Some([low, high]) => format!("95% interval {low:+.3} to {high:+.3}"),
            None => "no interval".to_owned(),
        };
        let row = |name: &str, amount: fn(&Run) -> Option<f64>, write: fn(f64) -> String| {
            let change = match (amount(a), amount(b)) {
                (Some(a), Some(b)) if a > 0.0 => format!("{:+.0}%", (b / a - 1.0) * 100.0),
                _ => String::new(),
            };
            let [a, b] = [a, b].map(|run| amount(run).map_or("unknown".to_owned(), write));
            [name.to_owned(), a, b, change]
        };
        let changes = |word, cases: &[CaseChange]| List {
            title: format!("{} got {word}", counted(cases.len(), "case")),
            items: cases
                .iter()
                .map(|it| {
                    (
                        it.case_id.to_owned(),
                        format!(": {:.2} to {:.2}", it.a, it.b),
                    )
                })
                .collect(),
        };
        let bare = |text: &str| (text.to_owned(), String::new());
        let lists = [
            changes("better", &comparison.better),
            changes("worse", &comparison.worse),
            List {
                title: format!(
                    "{} left out, for want of a score in both",
                    counted(comparison.unpaired.len(), "case")
                ),
                items: comparison.unpaired.iter().copied().map(bare).collect(),
            },
            List {
                title: "From A to B".to_owned(),
                items: comparison.differences.iter().map(|it| bare(it)).collect(),
            },
        ];
        Self {
            headline: match comparison.verdict {
                Verdict::Better => "B is better than A",
                Verdict::Worse => "B is worse than A",
                Verdict::Unclear => "No clear difference between A and B",
            },
            finding: format!(
                "B less A is {difference:+.3}, {interval}, over {}",
                counted(comparison.cases, "case")
            ),
            names: [a, b].map(|run| match &run.label {
                Some(label) => format!("{label} (run {})", run.run_id),
                None => format!("run {}", run.run_id),
            }),
            rows: [
                [
                    "Mean score".to_owned(),
                    format!("{:.3}", a.mean),
                    format!("{:.3}", b.mean),
                    format!("{difference:+.3}"),
                ],
                row("Cost", |it| it.cost_usd, |cost| dollars(&Some(cost))),
                row(
                    "Tokens in",
                    |it| Some(it.input_tokens),
                    |count| format!("{count:.0}"),
                ),
                row(
                    "Tokens out",
                    |it| Some(it.output_tokens),
                    |count| format!("{count:.0}"),
                ),
                row(
                    "Time",
                    |it| Some(it.seconds),
                    |seconds| format!("{seconds:.2} s"),
                ),
            ],
            lists: lists
                .into_iter()
                .filter(|list| !list.items.is_empty())
                .collect(),
        }
    }

    pub fn table(&self) -> String {
        let [a, b] = self.names.each_ref().map(|name| one_line(name));
        let mut text = format!("A: {a}\nB: {b}\n\n");
        let heading = ["", "A", "B", "Change"].map(String::from);
        for [name, a, b, change] in [&heading].into_iter().chain(&self.rows) {
            text += format!("{name:<10} {a:>12} {b:>12} {change:>8}").trim_end();
            text += "\n";
        }
        for list in &self.lists {
            text += &format!("\n{}:\n{}", list.title, list.lines("  ", one_line));
        }
        text + &format!("\n{}: {}\n", self.headline, self.finding)
    }

    pub fn markdown(&self) -> String {
        let (
            Self {
                headline, finding, ..
            },
            [a, b],
        ) = (self, self.names.each_ref().map(|name| code_span(name)));
        let mut text =
            format!("{MARKDOWN_MARK}\n## {headline}\n\n{finding}.\n\n- A: {a}\n- B: {b}\n\n");
        text += "| | A | B | Change |\n|---|--:|--:|--:|\n";
        text.extend(
            self.rows
                .iter()
                .map(|row| format!("| {} |\n", row.join(" | "))),
        );
        for list in &self.lists {
            text += &format!(
                "\n### {}\n\n{}",
                list.title,
                list.lines("- ", |it| code_span(&clip(it)))
            );
        }
        text
    }
}

impl List {
    fn lines(&self, start: &str, quote: fn(&str) -> String) -> String {
        let listed = self.items.iter().take(MAX_LISTED);
        let lines = listed.map(|(text, remark)| format!("{start}{}{remark}\n", quote(text)));
        let more = self.items.len().saturating_sub(MAX_LISTED);
        lines
            .chain((more > 0).then(|| format!("{start}and {more} more\n")))
            .collect()
    }
}
