//! Subagents, planners, skills and `ask_user`. Each live run here is also recorded and replayed.

use crate::prelude::*;

struct Played {
    ran: Ran,
    journal: Vec<Value>,
    requests: Vec<Value>,
}

impl Played {
    fn system(&self, request: usize) -> &str {
        self.requests[request]["messages"][0]["content"]
            .as_str()
            .unwrap()
    }

    fn tools(&self, request: usize) -> Vec<&str> {
        self.requests[request]["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|tool| tool["function"]["name"].as_str().unwrap())
            .collect()
    }

    fn models(&self) -> Vec<&Value> {
        self.requests
            .iter()
            .map(|request| &request["model"])
            .collect()
    }

    fn progress(&self) -> Vec<&Value> {
        payloads(&self.journal, "plan.progress")
            .into_iter()
            .map(|step| &step["Status"])
            .collect()
    }
}

fn play(agent: Agent, replies: impl IntoIterator<Item = Reply>) -> Played {
    let server = Server::start(replies);
    let lab = Lab::served_by(&server);
    lab.write(
        "skills/brew/SKILL.md",
        "---\r\nname: brew\r\ndescription: Brews tea.\r\n---\r\nWarm the pot.",
    )
    .write("skills/brew/scripts/boil.sh", "");
    lab.write(
        "skills/deep/bake/SKILL.md",
        "---\nname: bake\ndescription: Bakes.\n---\n",
    )
    .write("skills/broken/SKILL.md", "---\nname: broken\n---\n");
    let agent = agent.live().models(json!({ "default": "balanced", "balanced": { "model": "usual" }, "reasoning": { "model": "deep" }, "quick": { "model": "small" } }));
    let (ran, journal) = lab.journaled(&["--record=tapes", "--allow-read=skills"], &agent);
    let requests = server.bodies();

    std::fs::remove_dir_all(lab.path("skills")).unwrap();
    assert_eq!(
        lab.without_variables()
            .run(&["--replay=tapes"], &agent)
            .stdout,
        ran.stdout
    );
    Played {
        ran,
        journal,
        requests,
    }
}

fn list() -> Reply {
    Reply::calls("list_files", json!({}))
}

fn spawn(tool: &str) -> Reply {
    Reply::calls(tool, json!({ "task": "Count the jars." }))
}

#[test]
fn a_named_subagent_has_its_own_prompt_model_and_history() {
    let counter = json!({ "system_prompt": "You count.", "model_role": "quick", "tool_description": "Counts." });
    let agent = Agent::react()
        .files()
        .with("agent.subagent/counter", counter)
        .with("agent.subagent", json!({ "tool_name": "helper" }));
    let played = play(
        agent,
        [
            spawn("spawn_counter"),
            list(),
            Reply::says("Three."),
            Reply::says("Three jars."),
        ],
    );
    assert_eq!(played.ran.answers("Three jars.").results(), ["Three.", ""]);
    assert_eq!(
        (played.system(1), played.models()),
        (
            "You count.",
            ["usual", "small", "small", "usual"]
                .map(Value::from)
                .iter()
                .collect()
        )
    );
    assert!(played.tools(1).contains(&"helper") && !played.tools(1).contains(&"spawn_counter"));
    assert_eq!(
        played.requests[0]["tools"][4]["function"]["description"],
        "Counts."
    );
    assert_eq!(
        played.requests[3]["messages"].as_array().unwrap().len(),
        3,
        "the subagent's steps stay out of the parent's history"
    );
    assert_eq!(
        payloads(&played.journal, "subagent.complete")[0]["TokensUsed"]["PromptTokens"],
        20
    );
}

#[test]
fn a_role_that_the_model_picks_badly_is_a_tool_error() {
    let server = Server::start([
        Reply::calls(
            "spawn_subagent",
            json!({ "task": "Count.", "model_role": "spare" }),
        ),
        Reply::says("Alone."),
    ]);
    let mut agent = Agent::react().with("agent.subagent", json!({})).live();
    agent.0["core"]["models"]["spare"] = json!({ "provider": "nexus.llm.gemini", "model": "m" });
    assert_has(
        &Lab::served_by(&server)
            .run(&[], &agent)
            .answers("Alone.")
            .results()[0],
        &["ERROR: ", "model_role"],
    );
}

#[test]
fn subagents_nest_three_deep() {
    let agent = Agent::react()
        .with("agent.subagent/a", json!({}))
        .with("agent.subagent/b", json!({}));
    let played = play(
        agent,
        ["spawn_a", "spawn_b", "spawn_a", "spawn_b"]
            .map(spawn)
            .into_iter()
            .chain([Reply::says("Up.")]),
    );
    assert_has(
        &played.ran.answers("Up.").results()[3],
        &["ERROR: ", "depth of 3"],
    );
}

#[test]
fn a_subagent_is_bound_by_the_gates_and_its_providers_fault_fails_the_run() {
    let agent = Agent::react()
        .files()
        .shell()
        .with("agent.subagent", json!({}));
    let looping = play(
        agent
            .clone()
            .with("gate.endless_loop", json!({ "max_iterations": 3 })),
        [spawn("spawn_subagent"), list()],
    );
    assert_has(
        &looping.ran.answers("").results()[0],
        &["ERROR: ", "endless_loop"],
    );

    let hurried = agent.clone().with(
        "gate.tool_timeout",
        json!({ "per_tool": { "spawn_*": "1s" } }),
    );
    let slow = play(
        hurried,
        [
            spawn("spawn_subagent"),
            Reply::calls("shell", json!({ "command": "sleep 60" })),
            Reply::says("Gave up."),
        ],
    );
    assert_has(
        &slow.ran.answers("Gave up.").results()[0],
        &["spawn_subagent timed out after 1s"],
    );

    play(agent, [spawn("spawn_subagent"), Reply::status(401, "")])
        .ran
        .fails("RUN_FAILED", &["401"]);
}

fn two_steps() -> Value {
    json!({ "summary": "Stocktake", "approval": "always", "steps": [{ "description": "Look", "instructions": "Open the door" }, { "description": "Report" }] })
}

#[test]
fn react_walks_a_static_plan() {
    let agent = Agent::new("agent.react", json!({ "planning": true }))
        .files()
        .with("planner.static", two_steps());
    let played = play(
        agent.test_setting("approval_mode", json!("deny")),
        [list(), Reply::says("Looked."), Reply::says("Reported.")],
    );
    played.ran.answers("Reported.");
    assert_has(
        played.system(0),
        &["Stocktake", "1. [current] Look", "Step 1: Open the door"],
    );
    assert_has(played.system(2), &["1. [done] Look", "Step 2: Report"]);
    assert_eq!(
        payloads(&played.journal, "plan.approval.response")[0]["Approved"],
        true,
        "inspect mode approves"
    );
}

#[test]
fn planexec_runs_a_dynamic_plan_and_synthesises() {
    let plan = json!({ "summary": null, "needs_approval": true, "steps": [{ "description": "A" }, { "description": "B" }, { "description": "C" }] });
    let agent = Agent::new(
        "agent.planexec",
        json!({ "system_prompt": "Be exact.", "execution_model_role": "quick", "approval": "always" }),
    );
    let agent = agent.files().with(
        "planner.dynamic",
        json!({ "max_steps": 2, "model_role": "reasoning", "plan_prompt": "Plan it." }),
    );
    let played = play(
        agent,
        [
            Reply::says(format!("```json\n{plan}\n```")),
            list(),
            Reply::says("Did A."),
            Reply::says("Did B."),
            Reply::says("All done."),
        ],
    );
    played.ran.answers("All done.");
    assert_eq!(
        played.models(),
        ["deep", "small", "small", "small", "small"]
    );
    assert_eq!(
        (
            played.system(0),
            payloads(&played.journal, "plan.approval.request").len()
        ),
        ("Plan it.", 2)
    );
    assert_has(
        played.system(3),
        &[
            "Be exact.",
            "<current_task>\nB",
            "Check the pantry.",
            "Did A.",
        ],
    );
    assert!(played.system(4).contains("Did B.") && played.tools(4).is_empty());
}

#[test]
fn planexec_replans_twice_at_most() {
    let agent = |replan| {
        Agent::new("agent.planexec", json!({ "replan_on_failure": replan }))
            .with("planner.static", two_steps())
    };
    assert_eq!(
        play(agent(true), [Reply::says("FAILED: locked")]).progress(),
        ["failed"; 4]
    );
    assert_eq!(
        play(
            agent(false),
            [Reply::says("FAILED: locked"), Reply::says("Fine.")]
        )
        .progress(),
        ["failed", "completed"]
    );
}

fn orchestrated(mut settings: Value, rest: impl IntoIterator<Item = Reply>) -> Played {
    // The server answers in order.
    settings["max_workers"] = json!(1);
    let subtasks = json!([
        { "id": "sum", "description": "Add up", "depends_on": [7, "unknown"] },
        { "id": 7, "description": "Count jars", "tools": ["list_files"] },
        { "description": "Dust" },
        { "description": "One too many" },
    ]);
    let agent = Agent::new("agent.orchestrator", settings)
        .files()
        .with("agent.subagent", json!({}));
    play(
        agent,
        [Reply::says(json!({ "subtasks": subtasks }))]
            .into_iter()
            .chain(rest),
    )
}

#[test]
fn the_orchestrator_follows_dependencies_and_enforces_tools() {
    let replies = [
        Reply::calls("read_file", json!({ "path": "x" })),
        Reply::says("Three."),
        Reply::says("Six."),
        Reply::says("Dusted."),
        Reply::says("Six jars."),
    ];
    let played = orchestrated(
        json!({ "max_subtasks": 3, "worker_model_role": "quick", "system_prompt": "Be exact." }),
        replies,
    );
    assert_has(
        &played.ran.answers("Six jars.").results()[0],
        &["ERROR: ", "not available"],
    );
    assert_eq!(
        played.models(),
        ["deep", "small", "small", "small", "small", "usual"]
    );
    assert_eq!(played.tools(1), ["list_files"]);
    assert_has(
        played.system(3),
        &["Be exact.", "Add up", "task_id=\"7\"", "Three."],
    );
    assert_has(
        played.system(5),
        &["Six.", "Dusted.", "status=\"completed\""],
    );
}

#[test]
fn a_failed_subtask_skips_what_depends_on_it() {
    let settings = |fail_fast| json!({ "max_subtasks": 3, "worker_max_iterations": 1, "fail_fast": fail_fast, "synthesis_model_role": "quick" });
    assert_eq!(
        orchestrated(settings(false), [list(), Reply::says("x")]).progress(),
        ["failed", "completed", "skipped"]
    );
    let played = orchestrated(settings(true), [list(), Reply::says("x")]);
    assert_eq!(played.progress(), ["failed", "skipped", "skipped"]);
    assert_eq!(played.models()[2], "small");
}

#[test]
fn an_activated_skill_joins_the_system_prompt() {
    let skilled = |extra: Value| {
        let mut settings = json!({ "scan_paths": ["skills"] });
        settings
            .as_object_mut()
            .unwrap()
            .extend(extra.as_object().unwrap().clone());
        play(
            Agent::new("agent.react", json!({ "system_prompt": "Hi." })).with("skills", settings),
            [
                Reply::calls("activate_skill", json!({ "name": "brew" })),
                Reply::says("Brewed."),
            ],
        )
    };
    let played = skilled(json!({}));
    assert_has(
        &played
            .ran
            .answers("Brewed.")
            .warns(&["broken/SKILL.md"])
            .results()[0],
        &["scripts/boil.sh", "Warm the pot."],
    );
    assert!(
        played.system(0).contains("Bakes.")
            && !played.system(0).contains("Warm")
            && played.system(1).contains("Warm the pot.")
    );

    let played = skilled(
        json!({ "disabled_skills": ["bake"], "catalog_in_system_prompt": false, "max_active_skills": 0 }),
    );
    assert_eq!(
        (
            played.system(1),
            payloads(&played.journal, "skill.discover")[0]["Skills"]
                .as_array()
                .unwrap()
                .len()
        ),
        ("Hi.", 1)
    );
}

#[test]
fn ask_user_takes_the_scripted_answers_and_the_last_repeats() {
    let ask = |arguments: Value| call("ask_user", arguments);
    let choosing = json!({ "prompt": "Which?", "mode": "both", "choices": [{ "id": "a", "label": "A" }], "default_choice_id": "a", "deadline_seconds": 0.01 });
    let agent = Agent::react().with("control.hitl", json!({}));
    let scripted = agent.clone().calling([
        ask(json!({ "question": "?" })),
        ask(choosing.clone()),
        ask(choosing.clone()),
        ask(json!({ "prompt": "?", "mode": "choices" })),
    ]);
    let results =
        run(&scripted.test_setting("hitl_responses", json!(["Tea", { "choice_id": "b" }])))
            .results();
    assert_eq!(
        results[..3],
        [
            r#"{"free_text":"Tea"}"#,
            r#"{"choice_id":"b"}"#,
            r#"{"choice_id":"b"}"#
        ]
    );
    assert_has(&results[3], &["ERROR: ", "choices"]);

    let away = agent
        .calling([ask(choosing), ask(json!({ "prompt": "?" }))])
        .test_setting("hitl_auto_respond", json!(false));
    assert_eq!(
        Lab::new()
            .run(&["--timeout=1s"], &away)
            .fails("TIMEOUT", &[])
            .results(),
        [r#"{"choice_id":"a"}"#, ""]
    );
}
