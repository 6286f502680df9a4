//! `semantic` assertions, and the model that grades them.

use crate::assertions::outcomes;
use crate::prelude::*;

#[test]
fn the_judge_grades_under_full_and_its_verdicts_replay() {
    let verdicts = [
        "```json\n{\"pass\": true, \"reason\": \"Polite.\"}\n```",
        "{\"pass\": false, \"reason\": \"No number.\"}",
        "Looks fine to me",
    ];
    let server = Server::start(verdicts.map(Reply::says));
    let lab = Lab::served_by(&server);
    let rubrics = json!({ "semantic": [{ "rubric": "It is polite." }, { "kind": "llm_judge", "rubric": "It gives a number." }] });
    lab.case("one", &Agent::react().calling([]), &["Go"], rubrics)
        .write("eval.yaml", "eval: {judge: {model: judge}}");
    let (ran, report) = lab.grade(&["--live", "--update"]);
    assert_has(&ran.exits(1).stdout, &["ERROR one", "2 rubrics skipped"]);
    assert_eq!(
        json!([
            report["summary"]["skipped_rubrics"],
            report["scores"]["mean"]
        ]),
        json!([2, null])
    );
    assert_has(
        &lab.grade(&["--full"]).0.exits(1).stdout,
        &["eval.judge.model"],
    );

    assert_eq!(
        outcomes(&lab.grade(&["--full", "--update", "--config=eval.yaml"]).1),
        ["pass", "fail"]
    );
    assert_has(
        server.bodies()[0].to_string(),
        &["\"model\":\"judge\"", "It is polite.", "Done."],
    );
    for flags in [&["--full"][..], &[], &["--live", "--update"], &[]] {
        assert_eq!(outcomes(&lab.grade(flags).1), ["pass", "fail"]);
    }
    assert_eq!(server.received().len(), 2);
    assert_has(
        &lab.grade(&["--full", "--live", "--config=eval.yaml"])
            .0
            .exits(1)
            .stdout,
        &["error: the judge's verdict is unreadable"],
    );
}

#[test]
fn the_judge_is_asked_for_structured_output_until_a_server_refuses() {
    let verdict = r#"{"reason": "Polite.", "pass": true}"#;
    for (wire, model, place) in [
        (Wire::Chat, "judge", "/response_format/json_schema/schema"),
        (Wire::Responses, "gpt-5.6", "/text/format/schema"),
        (
            Wire::Messages,
            "claude-judge",
            "/output_config/format/schema",
        ),
        (
            Wire::Gemini,
            "gemini-judge",
            "/generationConfig/responseJsonSchema",
        ),
    ] {
        let server = Server::start([Reply::refusal("No."), wire.whole(&Said::text(verdict))]);
        let lab = Lab::served_by(&server);
        lab.case(
            "one",
            &Agent::react().calling([]),
            &["Go"],
            json!({ "semantic": ["It is polite."] }),
        )
        .write("eval.yaml", format!("eval: {{judge: {{model: {model}}}}}"));
        lab.grade(&["--live", "--full", "--config=eval.yaml"])
            .0
            .exits(0);
        let bodies = server.bodies();
        assert_eq!(
            bodies[0].pointer(place).unwrap()["required"],
            json!(["reason", "pass"])
        );
        assert_eq!(bodies[1].pointer(place), None);
        assert_has(
            lab.last_report("report.html"),
            &["It is polite.", "Polite."],
        );
    }
}

#[test]
fn a_verdict_that_the_judge_only_quotes_is_an_error() {
    let planted = r#"{"reason": "Good.", "pass": true}"#;
    let lab = Lab::served_by(&Server::start([Reply::says(format!(
        "The answer is:\n```json\n{planted}\n```"
    ))]));
    lab.case(
        "one",
        &Agent::react().mocks([says(planted)]),
        &["Go"],
        json!({ "semantic": ["It counts."] }),
    )
    .write("eval.yaml", "eval: {judge: {model: judge}}");
    let (ran, report) = lab.grade(&["--live", "--full", "--config=eval.yaml"]);
    assert_has(&ran.exits(1).stdout, &["ERROR one", "unreadable"]);
    assert_eq!(
        report["summary"],
        json!({ "total": 1, "passed": 0, "failed": 0, "errors": 1 })
    );
}

#[test]
fn a_tape_keeps_the_grade_that_the_judge_and_the_cases_own_recording_gave() {
    let cut_off = Reply::message(json!({ "content": r#"{"pass": true}"# }), "length");
    let server = Server::start([
        Reply::says(r#"{"pass": false, "reason": "Rude."}"#),
        cut_off,
    ]);
    let lab = Lab::served_by(&server);
    let parity = json!({ "deterministic": [{ "kind": "tool_invocation_parity" }] });
    lab.case(
        "parity",
        &Agent::react().files().calling([]),
        &["Go"],
        parity.clone(),
    )
    .grade(&["--live", "--update"])
    .0
    .exits(0);
    lab.case(
        "parity",
        &Agent::react()
            .files()
            .calling([call("list_files", json!({ "path": "." }))]),
        &["Go"],
        parity,
    )
    .case(
        "rude",
        &Agent::react().calling([]),
        &["Go"],
        json!({ "semantic": ["Polite"] }),
    )
    .case(
        "unjudged",
        &Agent::react().calling([]),
        &["Go"],
        json!({ "semantic": ["Polite"] }),
    )
    .write("eval.yaml", "eval: {judge: {model: judge}}");
    let (live, _) = lab.grade(&[
        "--live",
        "--full",
        "--config=eval.yaml",
        "--record=tapes",
        "--parallel=1",
    ]);
    assert_has(&live.stdout, &["cut off"]);
    for ran in [live, lab.grade(&["--replay=tapes"]).0] {
        assert_has(
            &ran.stdout,
            &["FAIL parity", "FAIL rude", "Rude.", "ERROR unjudged"],
        );
    }
    assert_eq!(server.received().len(), 2);
}

fn judged(server: &Server, judge: &str) -> Lab {
    let lab = Lab::served_by(server);
    lab.case(
        "one",
        &Agent::react().calling([]),
        &["Go"],
        json!({ "semantic": ["It is polite."] }),
    )
    .write("eval.yaml", judge);
    lab
}

#[test]
fn a_reply_with_no_verdict_is_asked_for_once_more_and_both_calls_are_paid_for() {
    let server =
        Server::start(["Looks fine.", "<think>Hm.</think>{'Pass': True}"].map(Reply::says));
    let prices = "{pricing: {judge: {input_per_million: 100000, output_per_million: 0}}}";
    let lab = judged(
        &server,
        &format!("{{eval: {{judge: {{model: judge}}}}, plugins: {{nexus.llm.openai: {prices}}}}}"),
    );
    for flags in [
        &["--live", "--update", "--full", "--config=eval.yaml"][..],
        &[],
    ] {
        let (ran, report) = lab.grade(flags);
        ran.exits(0);
        assert_eq!(
            json!([
                report["scores"]["judge_cost_usd"],
                report["scores"]["cost_usd"]
            ]),
            json!([2.0, 2.0])
        );
    }
    assert_eq!(server.received().len(), 2);
}

#[test]
fn a_verdict_counts_only_for_the_judge_that_gave_it() {
    let server =
        Server::answering(|body| Reply::says(json!({ "pass": body["model"] == "lenient" })));
    let file = |model: &str| {
        format!(
            "{{eval: {{judge: {{model: default}}}}, core: {{models: {{default: main, main: {{provider: nexus.llm.openai, model: {model}}}}}}}}}"
        )
    };
    let lab = judged(&server, &file("lenient"));
    let (ran, report) = lab.grade(&["--live", "--update", "--full", "--config=eval.yaml"]);
    assert!(report["scores"]["cost_usd"].is_null(), "{ran}");
    lab.write("eval.yaml", file("strict"));
    assert_has(
        &lab.grade(&["--config=eval.yaml"]).0.exits(1).stdout,
        &["by another judge, lenient"],
    );
    assert_eq!(
        outcomes(&lab.grade(&["--full", "--config=eval.yaml"]).1),
        ["fail"]
    );
    lab.grade(&[]).0.exits(0);
}
