//! The self-contained page. The template escapes every value, and its policy allows no script.

use askama::Template;

use super::super::grade::Graded;
use super::{CaseResult, Report};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report<&'a CaseResult>,
    /// Failures first.
    cases: Vec<&'a Graded>,
}

pub fn render(report: &Report<&CaseResult>, graded: &[Graded]) -> askama::Result<String> {
    let mut cases: Vec<_> = graded.iter().collect();
    cases.sort_by_key(|case| case.result.pass);
    Page { report, cases }.render()
}
