//! JUnit XML: a suite for each case, and a test for each assertion.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::super::assertions::AssertionResult;
use super::super::grade::Graded;

pub fn render(graded: &[Graded]) -> anyhow::Result<String> {
    let mut report = Report::new("nexus eval");
    for Graded { result, .. } in graded {
        let mut suite = TestSuite::new(xml_text(&result.case_id));
        suite.set_time(
            Duration::try_from(result.ended_at.duration_since(result.started_at))
                .unwrap_or_default(),
        );
        let ran = AssertionResult {
            kind: "runner".to_owned(),
            pass: true,
            ..AssertionResult::default()
        };
        let outcomes = result
            .assertions
            .as_deref()
            .unwrap_or(std::slice::from_ref(&ran));
        for (number, outcome) in (1..).zip(outcomes) {
            let mut test = TestCase::new(format!("{number} {}", outcome.kind), status(outcome));
            test.set_classname(xml_text(&result.case_id));
            suite.add_test_case(test);
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

fn status(outcome: &AssertionResult) -> TestCaseStatus {
    let mut status = match outcome {
        AssertionResult { skipped: true, .. } => TestCaseStatus::skipped(),
        AssertionResult { pass: true, .. } => return TestCaseStatus::success(),
        AssertionResult { errored: true, .. } => TestCaseStatus::non_success(NonSuccessKind::Error),
        AssertionResult { .. } => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_message(xml_text(&outcome.message));
    if !outcome.diagnostics.is_null() {
        status.set_description(xml_text(&format!("{:#}", outcome.diagnostics)));
    }
    status
}

/// XML 1.0 has no way to write these two, and the library drops only control characters.
fn xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
