//! `eval compare`. `tests/harnesses/test_statistics.py` checks its intervals against SciPy.

use crate::prelude::*;

/// Run A passes `one` and `two`, and run B all but `one`. Only B has `extra`.
fn two_runs() -> Lab {
    let lab = Lab::new();
    let rows = "id,question,city\none,?,a\ntwo,?,c\n<i>`3`,?,b\nfour,?,b\n";
    for (answer, rows) in [
        ("a c", rows.to_owned()),
        ("b c", format!("{rows}extra,?,b\n")),
    ] {
        lab.suite(&Agent::react().mocks([says(answer)]), rows, json!({}))
            .grade(&["--live"])
            .0
            .exits(1);
    }
    lab
}

#[test]
fn the_difference_is_paired_by_case_and_the_same_as_baselines() {
    let lab = two_runs();
    let runs = Vec::from_iter(
        lab.list("reports")
            .iter()
            .map(|it| it.display().to_string()),
    );
    let json =
        |arguments: &[&str]| serde_json::from_str::<Value>(&lab.nexus(arguments).stdout).unwrap();
    let found = json(&["eval", "compare", &runs[0], &runs[1], "--json"]);
    assert_eq!(
        json!([
            found["difference"],
            found["cases"],
            found["verdict"],
            found["unpaired"],
            found["worse"]
        ]),
        json!([0.25, 4, "unclear", ["extra"], [{ "case_id": "one", "a": 1.0, "b": 0.0 }]])
    );
    assert!(
        (found["interval"][1].as_f64().unwrap() - 1.773_480).abs() < 1e-6,
        "{found}"
    );
    assert_eq!(
        json(&["eval", "compare", &runs[1], &runs[0], "--json"])["difference"],
        -0.25
    );
    let gate = json(&[
        "eval",
        "baseline",
        "--against",
        &runs[0],
        "--report",
        &runs[1],
    ]);
    assert_eq!(gate["summary"]["interval"], found["interval"]);
}

#[test]
fn each_form_tells_the_same_and_keeps_an_id_as_text() {
    let lab = two_runs();
    for (flags, id) in [
        (&[][..], "  <i>`3`: 0.00 to 1.00"),
        (&["--markdown"], "`` <i>`3` ``"),
        (&["--html"], "&#60;i&#62;"),
    ] {
        assert_has(
            &lab.nexus(&[&["eval", "compare", "reports"], flags].concat())
                .exits(0)
                .stdout,
            &[
                id,
                "No clear difference",
                "+0.250, 95% interval -1.273 to +1.773",
                "2 cases got better",
                "Cost",
                "Tokens in",
                "Time",
            ],
        );
    }
    lab.nexus(&["eval", "compare", "reports", "--out=page.html"])
        .exits(0);
    assert!(lab.read("page.html").starts_with("<!doctype html>"));
}

#[test]
fn costs_and_tokens_are_those_of_one_epoch() {
    let server = crate::suites::atlas();
    let lab = Lab::served_by(&server);
    lab.suite(&Agent::react().live(), crate::suites::CAPITALS, json!({}));
    let once = lab.grade(&["--live"]).1;
    lab.nexus(&["eval", "compare", "reports"])
        .exits(1)
        .warns(&["only one run"]);
    lab.grade(&["--live", "--epochs=3"]).0.exits(0);
    let found: Value =
        serde_json::from_str(&lab.nexus(&["eval", "compare", "reports", "--json"]).stdout).unwrap();
    for side in ["a", "b"] {
        assert_eq!(
            found[side]["input_tokens"].as_f64(),
            once["scores"]["input_tokens"].as_f64()
        );
    }
    lab.write("cases/rows.csv", "id,question,city\npe,Peru?,Lima\n")
        .grade(&["--live"])
        .0
        .exits(0);
    lab.nexus(&["eval", "compare", "reports"])
        .exits(1)
        .warns(&["no case has a score in both"]);
}
