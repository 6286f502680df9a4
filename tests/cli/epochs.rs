//! Epochs and their statistics, shards, resuming, and what the reports show.

use std::sync::Mutex;

use rustix::process::Signal;

use crate::prelude::*;

/// Each case asks the server its own id, and passes if the answer is `yes`.
fn suite(server: &Server, ids: &[&str]) -> Lab {
    let lab = Lab::served_by(server);
    for id in ids {
        lab.case(
            id,
            &Agent::react().live(),
            &[id],
            json!({ "deterministic": [{ "kind": "final_answer", "equals": "yes" }] }),
        );
    }
    lab
}

/// The nth letter of a case's id is its nth answer: yes, no, a refusal, or else none at all.
fn oracle_of_ids() -> Server {
    let asked = Mutex::new(Vec::new());
    Server::answering(move |body| {
        let (id, mut asked) = (
            body["messages"][0]["content"].as_str().unwrap().to_owned(),
            asked.lock().unwrap(),
        );
        let earlier = asked.iter().filter(|other| **other == id).count();
        asked.push(id.clone());
        match id.as_bytes()[earlier % id.len()] {
            b'y' => Reply::says("yes"),
            b'n' => Reply::says("no"),
            b'e' => Reply::status(401, "Who?"),
            _ => Reply::stalled(),
        }
    })
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(
        (value.as_f64().unwrap() - expected).abs() < 1e-9,
        "{value} is not {expected}"
    );
}

#[test]
fn epochs_give_a_mean_its_error_and_both_chances_with_errors_left_out() {
    let server = oracle_of_ids();
    let lab = suite(&server, &["yyyy", "ynnn", "yyne"]);
    let (ran, report) = lab.grade(&["--live", "--epochs=4", "--parallel=1", "--record=tapes"]);
    assert_has(
        &ran.exits(1).stdout,
        &[
            "ERROR yyne (epoch 4)",
            "mean score 0.639 (1 of 12 left out), 95% interval 0.000 to 1.000, pass@3 0.917, pass^3 0.333; 0.583 if those left out count as 0",
            "7 passed, 4 failed, 1 error, 12 in all",
        ],
    );
    let scores = &report["scores"];
    assert_near(&scores["mean"], (1.0 + 0.25 + 2.0 / 3.0) / 3.0);
    assert_near(&scores["pass_at_k"]["2"], (1.0 + 0.5 + 1.0) / 3.0);
    assert_near(&scores["pass_hat_k"]["2"], (1.0 + 0.0 + 1.0 / 3.0) / 3.0);
    assert_near(&scores["by_case"]["ynnn"]["standard_error"], 0.25);
    assert_eq!(scores["by_tag"]["all"]["mean"], scores["mean"]);
    assert_eq!(scores["input_tokens"], 110);
    assert_has(
        lab.last_report("junit.xml"),
        &["failures=\"4\" errors=\"2\"", "yyne (epoch 4)"],
    );

    let replayed = lab.grade(&["--replay=tapes", "--parallel=1"]).0;
    assert_eq!(replayed.stdout, ran.stdout);
    assert_eq!(server.received().len(), 12);
    assert_has(
        &lab.grade(&["--replay=tapes", "--epochs=5"]).0.stdout,
        &["lacks epoch 5"],
    );
    lab.grade(&["--live", "--epochs=2", "--record=tapes", "--resume"])
        .0
        .exits(1)
        .warns(&["pass --epochs 4 or more"]);
    lab.grade(&["--epochs=2"])
        .0
        .exits(1)
        .warns(&["needs --live or --replay"]);
}

#[test]
fn shards_merge_into_the_report_of_the_whole() {
    let server = oracle_of_ids();
    let lab = suite(&server, &["n", "y", "yy"]);
    let (whole, report) =
        lab.grade(&["--live", "--epochs=2", "--parallel=1", "--report-dir=whole"]);
    let merge = |reports: &[&str]| {
        lab.nexus(&[&["eval", "merge", "--report-dir=reports"], reports].concat())
    };
    for shard in 0..4 {
        if shard > 0 {
            merge(&["reports"])
                .exits(1)
                .warns(&[&format!("shard {shard}/4 is missing")]);
        }
        lab.grade(&["--live", "--epochs=2", &format!("--shard={shard}/4")]);
    }
    assert_eq!(server.received().len(), 12);
    for _ in 0..2 {
        assert_eq!(merge(&["reports"]).exits(1).stdout, whole.stdout);
    }
    let merged: Value = serde_json::from_str(&lab.last_report("report.json")).unwrap();
    assert_eq!(merged["scores"], report["scores"]);
    assert_has(lab.last_report("report.html"), &["Transcript"]);
    merge(&["reports", "reports"])
        .exits(1)
        .warns(&["give each shard once"]);
    lab.grade(&["--live", "--epochs=2", "--shard=1/4", "--case=y"]);
    merge(&["reports"]).exits(1).warns(&["not of one run"]);
    merge(&["whole", "reports"])
        .exits(1)
        .warns(&["not of one run"]);
}

#[test]
fn resuming_keeps_each_finished_trial_and_repeats_the_rest() {
    for stop in [Signal::KILL, Signal::TERM] {
        let server = oracle_of_ids();
        let lab = suite(&server, &["ey", "ny", "y", "yn", "zy"]);
        let flags = ["--live", "--parallel=1", "--resume"];
        let child = lab.spawn(
            &[
                &["eval", "run", "--cases-dir=cases", "--report-dir=reports"],
                &flags[..],
            ]
            .concat(),
            "",
        );
        wait_until(|| server.received().len() == 5);
        Ran::of(
            lab.spawn(
                &[
                    &["eval", "run", "--cases-dir=cases", "--report-dir=reports"],
                    &flags[..],
                ]
                .concat(),
                "",
            ),
        )
        .exits(1)
        .warns(&["still going"]);
        signal(&child, stop);
        Ran::of(child).warns(&["starts afresh"]);
        lab.list("../tmp")
            .iter()
            .for_each(|left| std::fs::remove_dir_all(left).unwrap());
        let ledger = lab.list("reports").remove(0).join("trials.jsonl");
        lab.edit(ledger, |text| text + "{\"result\": {\"case");
        lab.write("cases/yn/tests/new", "");

        let (ran, _) = lab.grade(&flags);
        assert_has(
            &ran.warns(&["resuming"]).stdout,
            &["PASS ey", "FAIL ny", "PASS y\n", "FAIL yn", "PASS zy"],
        );
        assert_eq!((server.received().len(), lab.list("reports").len()), (8, 1));
        assert_eq!(lab.grade(&flags).0.sorted_lines(), ran.sorted_lines());
        assert_eq!(server.received().len(), 8);
    }
}

#[test]
fn model_names_a_vendor_unless_a_role_has_that_name() {
    let server = Server::start([Wire::Messages.done(), Wire::Chat.done()]);
    let lab = Lab::served_by(&server);
    let mut agent = Agent::react().live();
    lab.case("one", &agent, &["Go"], takes_a_turn());
    let lab = lab.env("OPENAI_API_KEY", "");
    lab.grade(&["--live", "--update", "--model=anthropic/other"])
        .0
        .exits(0);
    lab.grade(&[]).0.exits(0);
    agent.0["core"]["models"]["anthropic/other"] = json!({ "model": "of-role" });
    let lab = lab.env("OPENAI_API_KEY", KEY);
    lab.case("one", &agent, &["Go"], takes_a_turn())
        .grade(&["--live", "--model=anthropic/other"])
        .0
        .exits(0);
    let bodies = server.bodies();
    assert_eq!(
        json!([
            bodies[0]["model"],
            bodies[0]["max_tokens"],
            bodies[1]["model"]
        ]),
        json!(["other", 256, "of-role"])
    );
}

#[test]
fn the_page_shows_reasoning_cost_and_the_diff_as_text_and_view_shows_the_same() {
    let markup = |what: &str| format!("<img src=x onerror={what}>");
    let write = Reply::calls(
        "write_file",
        json!({ "path": markup("name"), "content": markup("content") }),
    );
    let answer = Reply::message(
        json!({ "content": "Done.", "reasoning_content": markup("thought") }),
        "stop",
    );
    let lab = Lab::served_by(&Server::start([write, answer]));
    let prices =
        json!({ "pricing": { "model-a": { "input_per_million": 1000, "output_per_million": 0 } } });
    lab.case(
        "one",
        &Agent::react().files().on("openai", prices),
        &["Go"],
        takes_a_turn(),
    )
    .write(
        "cases/one/case.yaml",
        json!({ "name": "one", "tags": [markup("tag")] }).to_string(),
    );
    lab.grade(&["--live", "--update"]).0.exits(0);
    let (live, run) = (
        lab.last_report("report.html"),
        lab.list("reports").remove(0),
    );
    assert_has(&live, &["Scores by tag", "onerror=tag"]);
    lab.grade(&[]).0.exits(0);
    lab.nexus(&[
        "eval",
        "view",
        run.to_str().unwrap(),
        "--case=one",
        "--out=page.html",
    ])
    .exits(0);
    let viewed = lab.nexus(&["eval", "view", "cases/one"]).stdout;
    for page in [
        live,
        lab.last_report("report.html"),
        lab.read("page.html"),
        viewed,
    ] {
        assert_has(
            &page,
            &[
                "onerror=thought",
                "$0.0200",
                "<b>&#60;img src=x onerror=name",
                "+&#60;img src=x onerror=content",
            ],
        );
        assert!(!page.contains("<img"));
    }
    lab.nexus(&["eval", "view", "cases", "--case=absent"])
        .exits(1)
        .warns(&["no such recording"]);
}

#[test]
fn the_page_of_many_long_trials_stays_small() {
    let lab = Lab::new();
    let write = call(
        "write_file",
        json!({ "path": "pot", "content": "tea\n".repeat(4000) }),
    );
    lab.case(
        "one",
        &Agent::react().files().calling(vec![write; 5]),
        &["Go"],
        takes_a_turn(),
    );
    lab.grade(&["--live", "--epochs=300"]).0.exits(0);
    let page = lab.last_report("report.html");
    assert!(page.len() < 16 << 20, "{}", page.len());
    assert_has(page, &["(epoch 300)", "left out"]);
}
