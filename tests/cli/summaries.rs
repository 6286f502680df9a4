//! What a run tells a terminal and a CI service.

use std::io::{BufRead, BufReader};

use crate::prelude::*;
use crate::suites::CAPITALS;

#[test]
fn a_trial_is_printed_into_a_pipe_while_the_next_still_runs() {
    let server = Server::start([Reply::says("Paris"), Reply::stalled()]);
    let lab = Lab::served_by(&server);
    lab.suite(&Agent::react().live(), CAPITALS, json!({}));
    let mut child = lab.spawn(
        &["eval", "run", "--cases-dir=cases", "--live", "--parallel=1"],
        "",
    );
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    assert_eq!(first.unwrap().unwrap(), "PASS fr");
    assert!(child.try_wait().unwrap().is_none());
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn the_ending_groups_what_went_wrong_and_each_file_has_the_reasons() {
    let server = Server::answering(|body| match body["messages"][0]["content"].as_str() {
        Some("good") => Reply::says("Paris"),
        Some("bad") => Reply::says("<img src=x> `@all` ]]> \u{1b}[31m"),
        _ => Reply::status(401, "Who are you?"),
    });
    let lab = Lab::served_by(&server);
    let rows = "id,question,city\na,good,Paris\nb,bad,Paris\nc,?,x\nd,?,x\ne,?,x\n";
    let ran = lab
        .suite(&Agent::react().live(), rows, json!({}))
        .grade(&["--live", "--parallel=1"])
        .0;
    let (trials, ending) = ran.exits(1).stdout.split_once("\n\n").unwrap();
    assert_eq!(
        (
            trials.matches("Who are you?").count(),
            trials.matches("the same as for c").count()
        ),
        (1, 2)
    );
    let figures = [
        "mean score 0.500 (3 of 5 left out), 95% interval 0.095 to 0.905",
        "20 tokens in",
        "cost",
        "1 passed, 1 failed, 3 errors",
    ];
    assert_has(
        ending,
        &[
            "3 errors (",
            "): c, d, e",
            "Who are you?",
            "1 failed (final_answer): b",
        ],
    );
    assert_has(ending, &figures);
    assert_eq!(lab.last_report("summary.txt"), ran.stdout);

    let markdown = lab.last_report("summary.md");
    assert_has(&markdown, &figures);
    assert_has(&markdown, &["- `b`: ``", "<img src=x> `@all`"]);
    assert_eq!(markdown.matches("Who are you?").count(), 1);
    let junit = lab.last_report("junit.xml");
    let has = |pattern| regex::Regex::new(pattern).unwrap().is_match(&junit);
    assert!(
        has(r"<failure [^>]*>the answer does not contain") && has(r"<error [^>]*>[^<]*Who are you"),
        "{junit}"
    );
    assert!(
        has(r#"<testcase [^>]*time="[\d.]+""#) && has(r#"<testsuites [^>]*time="[\d.]+""#),
        "{junit}"
    );
    assert!(!junit.contains("<img") && !junit.contains('\u{1b}'));
}

#[test]
fn a_mistyped_command_or_case_gets_the_nearest_name() {
    let lab = Lab::new();
    lab.suite(&Agent::react(), "id,question,city\nrefund,?,x\n", json!({}));
    lab.grade(&["--case=refnud"])
        .0
        .exits(1)
        .warns(&["`refund`"]);
    for (typed, meant) in [
        (&["eval", "compar"][..], "'compare'"),
        (&["run"], "'eval run'"),
        (&["inti"], "'init'"),
    ] {
        lab.nexus(typed).exits(2).warns(&[meant]);
    }
}

#[test]
fn help_wraps_at_words() {
    let help = |columns| {
        Lab::new()
            .env("COLUMNS", columns)
            .nexus(&["eval", "run", "--help"])
            .stdout
    };
    let (narrow, wide) = (help(80), help(100));
    assert!(narrow.lines().count() > wide.lines().count());
    assert!(narrow.split_whitespace().eq(wide.split_whitespace()));
    assert!(
        narrow.lines().all(|line| line.chars().count() <= 80),
        "{narrow}"
    );
}

#[test]
fn a_page_has_the_system_prompt_and_all_of_a_long_result_as_plain_text() {
    let lab = Lab::new();
    let long = format!("{}\n", "0123456789".repeat(10)).repeat(125);
    let text = format!("{long}\u{1b}[31mthe middle\u{1b}[0m\n{long}");
    let agent = Agent::new("agent.react", json!({ "system_prompt": "Be brief." }))
        .files()
        .calling([call(
            "read_file",
            json!({ "path": "long.txt", "length": 30000 }),
        )]);
    lab.case("one", &agent, &["Go"], takes_a_turn())
        .write("cases/one/input/workspace/long.txt", text);
    lab.grade(&["--live", "--update"]).0.exits(0);
    for folder in ["cases/one", "reports"] {
        let page = lab.nexus(&["eval", "view", folder]).stdout;
        assert_has(&page, &["Be brief.", "\nthe middle\n"]);
        assert_eq!(page.matches("0123456789").count(), 2500);
    }
}
