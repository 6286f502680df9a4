//! `agent.delegate` and `agent.postures`.

use crate::prelude::*;

fn with_posture(lab: Lab, posture: &str) -> Lab {
    lab.write("postures/clerk.yaml", posture);
    lab
}

/// The postures' plugin is pulled in, with its settings.
fn delegator(settings: Value) -> Agent {
    let mut agent = Agent::react()
        .files()
        .with("agent.subagent", json!({}))
        .with("agent.delegate", settings);
    agent.0["plugins"]["nexus.agent.postures"] = json!({ "scan_dirs": ["postures"] });
    agent
}

fn task(more: Value) -> Value {
    let mut arguments = json!({ "posture": "clerk", "task": "Count." });
    arguments
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    arguments
}

fn delegate(more: Value) -> Value {
    call("delegate", task(more))
}

fn results(
    posture: &str,
    settings: Value,
    replies: impl IntoIterator<Item = Value>,
) -> Vec<String> {
    let lab = with_posture(Lab::new(), posture);
    lab.replayed(
        &["--allow-read=postures"],
        &delegator(settings).calling(replies),
    )
    .answers("Done.")
    .results()
}

fn report(result: &str) -> Value {
    serde_json::from_str(result.lines().next().unwrap()).unwrap()
}

fn list() -> Value {
    call("list_files", json!({}))
}

#[test]
fn a_delegate_has_its_postures_prompt_tools_and_model_and_reports_in_go_nexus_format() {
    let posture = "\u{feff}description: Counts jars\r\nsystem_prompt: You count.\r\nallowed_tools: [list_files]\r\nmodel: {model_role: main, model: model-b, max_tokens: 99, temperature: 0}\r\n";
    let asked = Reply::calls("delegate", task(json!({ "context": { "shelf": 2 } })));
    let server = Server::start([
        asked,
        Reply::calls("list_files", json!({})),
        Reply::says("Six."),
        Reply::says("Done."),
    ]);
    let lab = with_posture(Lab::served_by(&server), posture);
    let result = &lab
        .replayed(&["--allow-read=postures"], &delegator(json!({})).live())
        .answers("Done.")
        .is_quiet()
        .results()[0];
    let shape = r#"^\{"Result":"Six.","Status":"success","Error":"","TokensUsed":26,"ToolCallsUsed":1,"Elapsed":\d+,"SubSessionID":"[0-9a-f]{16}","PostureName":"clerk","PostureVer":"[0-9a-f]{16}","Depth":1\}$"#;
    assert!(
        regex::Regex::new(shape).unwrap().is_match(result),
        "{result}"
    );

    let bodies = server.bodies();
    assert_has(bodies[0]["tools"].to_string(), &["clerk: Counts jars"]);
    let inner = &bodies[1];
    assert_eq!(
        json!([
            inner["model"],
            inner["max_tokens"],
            inner["temperature"],
            inner["tools"].as_array().unwrap().len()
        ]),
        json!(["model-b", 99, 0.0, 1])
    );
    assert_eq!(inner["messages"][0]["content"], "You count.");
    assert_eq!(
        inner["messages"][1]["content"],
        "<delegate_context>\n{\n  \"shelf\": 2\n}\n</delegate_context>\n\n<task>\nCount.\n</task>"
    );
    assert_eq!(bodies[3]["messages"].as_array().unwrap().len(), 3);
}

#[test]
fn other_tools_do_not_run_even_for_its_own_subagents() {
    let write = call("write_file", json!({ "path": "jam", "content": "" }));
    let spawn = call("spawn_subagent", json!({ "task": "Write." }));
    let replies = [
        delegate(json!({})),
        write.clone(),
        spawn,
        write,
        says("No."),
        says("No."),
        list(),
    ];
    let results = results("allowed_tools: [spawn_subagent]", json!({}), replies);
    assert_eq!(
        [&results[1], &results[3]],
        ["ERROR: write_file is not available in this step"; 2]
    );
    assert_eq!(results[4], "");
}

#[test]
fn the_model_can_lower_a_budget_of_calls_and_not_raise_it() {
    let mut wordy = list();
    wordy["content"] = "So far, two.".into();
    let replies = [
        delegate(json!({ "max_tool_calls": 99 })),
        wordy,
        together([list(), list()]),
        delegate(json!({ "max_tool_calls": "1" })),
        list(),
        list(),
    ];
    let results = results(
        "default_budget: {max_tool_calls: 2, timeout: 0}",
        json!({}),
        replies,
    );
    let first = report(&results[0]);
    assert_eq!(
        json!([first["Status"], first["Result"], first["ToolCallsUsed"]]),
        json!(["partial", "So far, two.", 1])
    );
    let refused: Vec<_> = results
        .iter()
        .map(|result| result.starts_with("ERROR: the delegate's budget"))
        .collect();
    assert_eq!(refused, [false, false, true, true, false, false, true]);
}

#[test]
fn tokens_and_time_are_budgets_too() {
    let run = |posture: &str, more: Value, inner: Reply| {
        let server = Server::answering(move |body| match body["messages"][0]["role"].as_str() {
            Some("system") => inner.clone(),
            _ if body["messages"][1].is_null() => Reply::calls("delegate", task(more.clone())),
            _ => Reply::says("Done."),
        });
        let lab = with_posture(
            Lab::served_by(&server),
            &format!("system_prompt: You count.\n{posture}"),
        );
        lab.replayed(&["--allow-read=postures"], &delegator(json!({})).live())
            .answers("Done.")
            .results()
            .remove(0)
    };
    let step = Reply::calls("list_files", json!({}));
    for (posture, more) in [
        (
            "default_budget: {max_tokens: 30}",
            json!({ "max_tokens": 999 }),
        ),
        ("", json!({ "max_tokens": 30 })),
    ] {
        assert_has(
            run(posture, more, step.clone()),
            &[
                r#""Status":"partial""#,
                r#""TokensUsed":39,"ToolCallsUsed":2"#,
            ],
        );
    }
    for (posture, more) in [
        (
            "default_budget: {timeout: 50ms}",
            json!({ "timeout_seconds": 99 }),
        ),
        ("", json!({ "timeout_seconds": 0.05 })),
    ] {
        assert_has(
            run(posture, more, Reply::stalled()),
            &[r#""Status":"timeout""#, "ERROR: the delegate timed out"],
        );
    }
}

#[test]
fn a_repeat_comes_from_the_cache_unless_it_used_a_tool_or_its_budget_might_do_better() {
    let statuses = |settings: Value, replies: Vec<Value>| {
        let reports = results("system_prompt: You count.", settings, replies)
            .into_iter()
            .filter(|it| it.starts_with('{'));
        Vec::from_iter(reports.map(|it| report(&it)["Status"].take()))
    };
    let (same, other, six) = (
        delegate(json!({})),
        delegate(json!({ "task": "Weigh." })),
        says("Six."),
    );
    assert_eq!(
        statuses(json!({}), vec![same.clone(), six.clone(), same.clone()]),
        ["success", "cache_hit"]
    );
    assert_eq!(
        statuses(
            json!({ "cache": false }),
            vec![same.clone(), six.clone(), same.clone(), six.clone()]
        ),
        ["success"; 2]
    );
    assert_eq!(
        statuses(
            json!({ "cache_size": 1 }),
            vec![
                same.clone(),
                six.clone(),
                other,
                six.clone(),
                same.clone(),
                six.clone()
            ]
        ),
        ["success"; 3]
    );
    let tight = delegate(json!({ "max_tool_calls": 1 }));
    assert_eq!(
        statuses(
            json!({}),
            vec![
                tight.clone(),
                together([list(), list()]),
                tight,
                same.clone(),
                six.clone()
            ]
        ),
        ["partial", "cache_hit", "success"]
    );
    // What a tool saw may have changed since.
    assert_eq!(
        statuses(
            json!({}),
            vec![same.clone(), list(), six.clone(), same, six]
        ),
        ["success"; 2]
    );
}

#[test]
fn it_delegates_further_only_if_its_posture_says_so_and_within_both_depths() {
    let nested = |posture: &str, settings: Value| {
        results(
            posture,
            settings,
            [
                delegate(json!({})),
                delegate(json!({})),
                says("Six."),
                says("Done."),
            ],
        )
        .remove(1)
    };
    assert_has(
        nested("system_prompt: You count.", json!({})),
        &["not available"],
    );
    assert_has(
        nested("allowed_tools: [delegate]", json!({})),
        &[r#""Depth":2"#],
    );
    assert_has(
        nested("allowed_tools: [delegate]", json!({ "max_depth": 1 })),
        &["depth of 1"],
    );
    assert_has(
        nested(
            "{allowed_tools: [delegate], max_recursion_depth: 1}",
            json!({}),
        ),
        &["depth of 1"],
    );
}

#[test]
fn postures_need_a_grant_and_a_file_that_is_none_is_named() {
    let lab = with_posture(Lab::new(), "name: counter\nsystem_prompt: You count.");
    lab.write("postures/compose.yml", "services: {}")
        .write(
            "postures/slip.yaml",
            "system_prompt: You count.\nallowed-tools: [a]",
        )
        .write("postures/bad.yaml", "system_prompt: [a]");
    let agent = delegator(json!({})).calling([delegate(json!({}))]);
    lab.run(&[], &agent)
        .fails("ENGINE_BOOT", &["scan_dirs[0]", "--allow-read"]);
    let ran = lab.run(&["--allow-read=postures"], &agent);
    ran.warns(&[
        "did you mean `allowed_tools`",
        "skipped postures/compose.yml: it is no posture",
        "skipped postures/bad.yaml",
    ]);
    assert_eq!(
        ran.results(),
        ["ERROR: posture: not found; use one of counter"]
    );
}
