//! `suite.yaml`, and how a row's cells fill it in.

use crate::assertions::outcomes;
use crate::prelude::*;
use crate::suites::{CAPITALS, asked, atlas, ids};

#[test]
fn a_cell_stays_text_in_an_input_and_a_pattern() {
    let text = "a: [1, {{city}}] \"x\" *y 1.10";
    let server = Server::start([Reply::says("costs 1+1 (or so)")]);
    let lab = Lab::served_by(&server);
    let rows = json!({ "question": text, "city": "1+1 (or so)", "other": "1.1", "none": null });
    let keys = json!({
        "dataset": "rows.jsonl",
        "id": null,
        "input": ["{{ question }} {{\"{{\"}}id}}", "{{none}}"],
        "deterministic": [
            { "kind": "final_answer", "regex": "^costs {{city}}$", "contains": ["{{city}}", "{{none}}"] },
            { "kind": "final_answer", "regex": "^costs {{other}}" },
            { "kind": "final_answer", "regex": "{{other}}" },
        ],
    });
    let report = lab
        .suite(&Agent::react().live(), rows.to_string(), keys)
        .grade(&["--live"])
        .1;
    assert_eq!(
        (ids(&report), outcomes(&report)),
        (vec!["1"], vec!["pass", "fail", "pass"])
    );
    assert_eq!(asked(&server), [format!("{text} {{{{id}}}}")]);
}

#[test]
fn tags_turns_and_limits_come_from_cells() {
    let server = atlas();
    let lab = Lab::served_by(&server);
    let rows = "id,question,then,topics,most\nfr,Hello,France?,\"europe, west\",2\njp,Hello,Japan?,asia,1\n";
    let keys = json!({
        "input": ["{{question}}", "{{then}}"],
        "tags": "{{topics}}",
        "description": "About {{then}}",
        "deterministic": [{ "kind": "steps", "max": "{{most}}" }],
    });
    lab.suite(&Agent::react().live(), rows, keys);
    let (ran, report) = lab.grade(&["--live", "--tags=west"]);
    assert_eq!(
        (ids(&report), asked(&server)),
        (vec!["fr"], vec!["Hello".into(), "France?".into()]),
        "{ran}"
    );
    assert_has(lab.last_report("report.html"), &["About France?"]);
    assert_has(
        &lab.grade(&["--live"]).0.exits(1).stdout,
        &["PASS fr", "FAIL jp"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_cell_is_one_word_of_a_command_and_the_tests_are_hidden() {
    for lab in under_each_tier() {
        let cell = "$(touch planted); it's `x`";
        let keys = json!({
            "workspace": "tools",
            "tests": "checks/{{id}}",
            "deterministic": [
                { "kind": "command", "run": "printf %s {{city}} | cmp - \"$NEXUS_TESTS/wanted\" && test ! -e planted && test -e seen" },
                { "kind": "final_answer", "equals": "Done." },
            ],
        });
        let look = format!(
            "cp start seen; grep -rh planted {}",
            lab.path("cases").display()
        );
        let agent = Agent::react()
            .shell()
            .calling([sh(look.replace("planted", "plan[t]ed"))]);
        lab.suite(&agent, format!("id,question,city\none,Go,{cell}\n"), keys)
            .write("cases/tools/start", "")
            .write("cases/checks/one/wanted", cell);
        for flags in [&["--live", "--update"][..], &["--live"], &[]] {
            lab.grade(flags).0.exits(0);
            let trials = parsed_lines(&lab.last_report("trials.jsonl"));
            assert!(
                !trials.last().unwrap()["sections"]
                    .to_string()
                    .contains("touch planted")
            );
        }
        lab.write("cases/tools/start", "changed");
        assert_has(&lab.grade(&[]).0.exits(1).stdout, &["stale", "tools/start"]);
    }
}

#[test]
fn a_mistake_in_the_suites_file_is_named() {
    let lab = Lab::new();
    for (keys, message) in [
        (json!({ "imput": "x" }), "`input`"),
        (json!({ "input": null }), "it needs an `input`"),
        (json!({ "agent": null }), "names no `agent`"),
        (json!({ "agent": "gone.yaml" }), "no such file"),
        (json!({ "judge": "gpt-5" }), "such as openai/gpt-5"),
        (json!({ "dataset": "rows.xlsx" }), "save its sheet as CSV"),
    ] {
        lab.suite(&Agent::react(), CAPITALS, keys)
            .grade(&["--live"])
            .0
            .exits(1)
            .warns(&[message]);
    }
    lab.write(
        "cases/suite.yaml",
        "dataset: rows.csv\ninput: {{question}}\n",
    );
    lab.grade(&[])
        .0
        .exits(1)
        .warns(&["{{question}}", "put it in quotes"]);
}

#[test]
fn an_empty_cell_drops_its_list_and_is_refused_in_a_pattern() {
    let (lab, agent) = (Lab::new(), Agent::react().mocks([says("Paris")]));
    let rows = "id,question,city,other\nfr,France?,Paris,\n";
    let grade = |check: Value| {
        lab.suite(&agent, rows, json!({ "deterministic": [check] }))
            .grade(&["--live"])
            .0
    };
    grade(json!({ "kind": "final_answer", "contains": "{{city}}", "not_contains": ["{{other}}"] }))
        .exits(0);
    grade(json!({ "kind": "final_answer", "contains": "{{city}}", "not_regex": "{{other}}" }))
        .exits(0);
    grade(json!({ "kind": "final_answer", "contains": ["{{other}}"] })).exits(1);
    let ran = grade(json!({ "kind": "final_answer", "regex": r"\b{{other}}\b" }));
    assert_has(&ran.exits(1).stdout, &["the row's `other` is empty"]);
}

#[test]
fn a_slip_in_a_one_line_check_is_refused() {
    let lab = Lab::new();
    lab.suite(
        &Agent::react().mocks([says("I cannot.")]),
        CAPITALS,
        json!({}),
    );
    for (list, said) in [
        (
            "deterministic: [{kind: final_answer, not_contains: sorry, cannot}]",
            "comma before `cannot`",
        ),
        (
            "deterministic: [{kind: final_answer, number: 9,500}]",
            "comma before `500`",
        ),
        (
            "semantic: [{rubric: Is polite, and brief}]",
            "comma before `and brief`",
        ),
        (
            "deterministic: [{kind: final_answer, contains: {{city}}}]",
            "bare {{city}}",
        ),
        (
            "deterministic: [{kind: final_answer, not_contains: '{{city}'}]",
            "no }} closes",
        ),
    ] {
        let suite =
            format!("agent: agent.yaml\ndataset: rows.csv\ninput: '{{{{question}}}}'\n{list}\n");
        lab.write("cases/suite.yaml", suite)
            .grade(&["--live"])
            .0
            .exits(1)
            .warns(&[said]);
    }
}
