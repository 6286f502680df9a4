//! `nexus eval baseline`.

use crate::prelude::*;

/// A case, and each epoch's score. A negative one stands for a trial that is left out.
type Case<'a> = (&'a str, &'a [f64]);

fn report(cases: &[Case]) -> String {
    let trial = |id: &str, epoch: u32, score: f64| match score {
        ..0.0 => {
            json!({ "case_id": id, "epoch": epoch, "status": "error", "cause": "provider_outage" })
        }
        _ => json!({ "case_id": id, "epoch": epoch, "pass": score == 1.0, "score": score }),
    };
    let trials = cases.iter().flat_map(|(id, scores)| {
        (1..)
            .zip(*scores)
            .map(|(epoch, score)| trial(id, epoch, *score))
    });
    json!({ "schema_version": "1", "summary": {}, "cases": Value::from_iter(trials) }).to_string()
}

fn compare(before: &[Case], after: &[Case], flags: &[&str]) -> Ran {
    let lab = Lab::new();
    lab.write("old/report.json", report(before))
        .write("new/report.json", report(after));
    lab.nexus(
        &[
            &["eval", "baseline", "--against=old", "--report=new"],
            flags,
        ]
        .concat(),
    )
}

#[test]
fn a_collapse_fails_it_whatever_the_epochs_and_the_rewards() {
    let collapses: [(&[f64], &[f64]); 6] = [
        (&[0.4], &[0.0]),
        (&[1.0, 1.0, 0.0, 1.0, 1.0], &[0.0; 5]),
        (&[1.0], &[0.0]),
        (&[0.9], &[0.1]),
        (
            &[1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0],
            &[0.0; 10],
        ),
        (&[0.9; 8], &[0.6; 8]),
    ];
    for (before, after) in collapses {
        compare(&[("a", before)], &[("a", after)], &[])
            .exits(1)
            .warns(&["now failing: a"]);
        compare(&[("a", after)], &[("a", before)], &[]).exits(0);
    }
}

#[test]
fn a_deep_fall_fails_it_though_the_trials_are_too_few_to_be_sure() {
    let suite = |scores: &'static [f64]| ["a", "b", "c", "d"].map(|id| (id, scores));
    compare(&suite(&[0.45]), &suite(&[0.1]), &[])
        .exits(1)
        .warns(&["the mean score fell"]);
    compare(
        &[("a", &[1.0, 1.0, 0.0, 0.0])],
        &[("a", &[1.0, 0.0, 0.0, 0.0])],
        &[],
    )
    .exits(0);
}

#[test]
fn one_flipped_epoch_in_a_noisy_suite_does_not_and_a_fall_in_every_case_does() {
    let ids: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    let suite = |scores: &'static [f64]| Vec::from_iter(ids.iter().map(|id| (id.as_str(), scores)));
    let (mut before, mut after) = (suite(&[1.0, 0.0, 1.0, 1.0]), suite(&[1.0, 0.0, 1.0, 1.0]));
    (before[0].1, after[0].1) = (&[1.0; 4], &[1.0, 1.0, 0.0, 1.0]);
    compare(&before, &after, &[]).exits(0);
    compare(&before, &after, &["--fail-on-score-drop=0.05"]).exits(0);
    compare(&before, &after, &["--fail-on-score-drop=0.0125"]).exits(1);
    compare(&before, &suite(&[1.0, 0.0, 0.0, 0.0]), &[])
        .exits(1)
        .warns(&["the mean score fell from 0.762 to 0.250"]);
}

#[test]
fn two_epochs_of_a_noisy_suite_may_both_flip() {
    let suite = |scores: &'static [f64], others: &'static [f64]| {
        [
            ("a", scores),
            ("b", others),
            ("c", others),
            ("d", &[1.0; 2][..]),
        ]
    };
    compare(
        &suite(&[1.0; 2], &[1.0, 0.0]),
        &suite(&[0.0; 2], &[0.0, 1.0]),
        &[],
    )
    .exits(0);
    compare(
        &suite(&[1.0; 2], &[1.0; 2]),
        &suite(&[0.0; 2], &[1.0; 2]),
        &[],
    )
    .exits(1);
}

#[test]
fn a_new_error_is_no_new_failure_and_trials_that_are_left_out_are_counted() {
    let before: [Case; 3] = [("errs", &[1.0]), ("fails", &[1.0]), ("flaky", &[1.0, 1.0])];
    compare(
        &before,
        &[
            ("errs", &[-1.0]),
            ("fails", &[0.0]),
            ("flaky", &[1.0, -1.0]),
        ],
        &["--fail-on-score-drop=0.1"],
    )
    .exits(1)
    .warns(&[
        "now failing: fails\n",
        "now in error: errs\n",
        "to 0.500 (2 left out)",
        "2 of 3 cases are compared",
    ]);
}

#[test]
fn a_case_that_has_vanished_fails_it_under_a_threshold() {
    let (before, after): ([Case; 2], [Case; 2]) = (
        [("a", &[1.0]), ("gone", &[0.0])],
        [("a", &[1.0]), ("new", &[0.0])],
    );
    let ran = compare(&before, &after, &[]);
    let diff: Value = serde_json::from_str(
        &ran.exits(0)
            .warns(&["no longer in the report: gone"])
            .stdout,
    )
    .unwrap();
    assert_eq!(
        json!([diff["new_cases"], diff["gone_cases"]]),
        json!([["new"], ["gone"]])
    );
    compare(&before, &after, &["--fail-on-score-drop=0.5"])
        .exits(1)
        .warns(&["breach: no longer in the report: gone"]);
    compare(&before, &after[1..], &[])
        .exits(1)
        .warns(&["no case has a score in both"]);
}

#[test]
fn the_latency_gate_fails_on_a_rise_and_with_nothing_to_measure() {
    let timed = |p95_ms: u64| {
        let latency = json!({ "kind": "latency", "diagnostics": { "p95_ms": p95_ms } });
        json!({ "schema_version": "1", "summary": {}, "cases": [{ "case_id": "a", "pass": true, "assertions": [latency] }] }).to_string()
    };
    let lab = Lab::new();
    lab.write("old/report.json", timed(100))
        .write("tests/eval/reports/1/report.json", report(&[("a", &[1.0])]))
        .write("tests/eval/reports/2/report.json", timed(150))
        .write(
            "eval.yaml",
            "eval: {baseline: {fail_on_latency_p95_drop: 0.5}}",
        );
    let compare = |flags: &[&str]| {
        lab.nexus(
            &[
                &["eval", "baseline", "--against=old", "--config=eval.yaml"],
                flags,
            ]
            .concat(),
        )
    };
    compare(&["--out=diff.json"])
        .exits(1)
        .warns(&["p95 latency rose by 50%"]);
    assert_has(lab.read("diff.json"), &["\"latency_p95_ms_delta\": 50"]);
    compare(&["--fail-on-latency-p95-drop=0.6"]).exits(0);
    compare(&["--report=tests/eval/reports/1"])
        .exits(1)
        .warns(&["a no longer has a `latency` assertion"]);
    compare(&[
        "--report=tests/eval/reports/1",
        "--against=tests/eval/reports/1",
    ])
    .exits(1)
    .warns(&["no case has a `latency` assertion"]);
    compare(&["--fail-on-score-drop=5"])
        .exits(1)
        .warns(&["0.05"]);
    lab.nexus(&["eval", "baseline"]).exits(2);
}

#[test]
fn it_names_what_differs_between_the_runs_and_never_passes_over_an_unfinished_one() {
    let lab = Lab::new();
    lab.case("one", &Agent::react().calling([]), &["Go"], takes_a_turn());
    lab.grade(&["--live", "--report-dir=old"]).0.exits(0);
    lab.case(
        "one",
        &Agent::react().files().calling([]),
        &["Go"],
        takes_a_turn(),
    );
    lab.grade(&["--live", "--max-steps=7"]).0.exits(0);
    let compare = || lab.nexus(&["eval", "baseline", "--against=old", "--report=reports"]);
    compare()
        .exits(0)
        .warns(&["the config has changed", "--max-steps was unset and is 7"]);

    lab.grade(&["--live"]).0.exits(0);
    std::fs::remove_file(lab.list("reports").pop().unwrap().join("report.json")).unwrap();
    compare()
        .exits(1)
        .warns(&["is unfinished; finish it with --resume"]);
    lab.nexus(&["eval", "merge", "reports"])
        .exits(1)
        .warns(&["is unfinished"]);
}
