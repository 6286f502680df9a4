//! JUnit XML: a suite for each trial, and a test for each assertion.

use nexus_grading::AssertionResult;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::data::Report;
use super::result::Status;
use super::wording::plain;

pub fn render(graded: &Report) -> anyhow::Result<String> {
    let mut report = quick_junit::Report::new("nexus eval");
    for result in graded.results() {
        let name = xml_text(&result.name(graded.conditions.epochs));
        let mut suite = TestSuite::new(&name);
        suite.set_time(result.duration());
        let ran = AssertionResult {
            kind: AssertionResult::RUNNER.to_owned(),
            pass: true,
            ..AssertionResult::default()
        };
        let outcomes = result
            .assertions
            .as_deref()
            .unwrap_or(std::slice::from_ref(&ran));
        for (number, outcome) in (1..).zip(outcomes) {
            let mut test = TestCase::new(
                xml_text(&format!("{number} {}", outcome.kind)),
                status(outcome, result.status),
            );
            // Readers add up the tests' times, so the trial's is shared among them.
            test.set_classname(&name)
                .set_time(result.duration() / outcomes.len() as u32);
            if outcome.warning {
                test.set_system_out(xml_text(&outcome.message));
            }
            suite.add_test_case(test);
        }
        report.add_test_suite(suite);
    }
    report.set_time(graded.results().iter().map(|it| it.duration()).sum());
    Ok(report.to_string()?)
}

fn status(outcome: &AssertionResult, of_trial: Status) -> TestCaseStatus {
    let mut status = match outcome {
        AssertionResult { skipped: true, .. } => TestCaseStatus::skipped(),
        AssertionResult { pass: true, .. } => return TestCaseStatus::success(),
        // What fails in the wake of an error is no failure of the agent's.
        _ if outcome.errored || of_trial == Status::Error => {
            TestCaseStatus::non_success(NonSuccessKind::Error)
        }
        AssertionResult { .. } => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    status.set_message(xml_text(&outcome.message));
    // GitLab shows the text, and not the attribute.
    status.set_description(xml_text(&match &outcome.diagnostics {
        serde_json::Value::Null => outcome.message.clone(),
        details => format!("{}\n{details:#}", outcome.message),
    }));
    status
}

/// XML 1.0 has no way to write these two, and the library drops only control characters.
fn xml_text(text: &str) -> String {
    plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
