//! The tool loop, its memory and its journal.

use crate::prelude::*;

fn list() -> Value {
    call("list_files", json!({ "path": "." }))
}

#[test]
fn a_bad_call_is_an_error_for_the_model_and_the_loop_goes_on() {
    let raw = |arguments: &str| json!({ "tool_calls": [{ "name": "read_file", "arguments": arguments }] });
    let ran = run(&Agent::react().files().calling([
        call("fly", json!({})),
        raw("[1]"),
        raw("{\"path\":"),
        raw(""),
    ]));
    let results = ran.answers("Done.").results();
    for (result, cause) in results.iter().zip([
        "unknown tool \"fly\"",
        "JSON object",
        "JSON object",
        "`path`",
    ]) {
        assert_has(result, &["ERROR: ", cause]);
    }
    let calls = ran.response()["tool_calls"].take();
    assert_eq!(
        [calls[0].get("args"), calls[1].get("args")],
        [None, Some(&json!({ "_raw": "[1]" }))]
    );
}

#[test]
fn max_turns_caps_model_calls_and_the_last_ones_tools_still_run() {
    let mut request = Agent::react()
        .files()
        .mocks([call("write_file", json!({ "path": "a", "content": "" }))])
        .request();
    request["max_turns"] = 3.into();
    assert_eq!(
        Lab::new()
            .inspect(&[], &request)
            .answers("")
            .warns(&["max_turns"])
            .results(),
        ["Wrote 0 bytes to a"; 3]
    );
}

fn roles_in_last_request(agent: Agent) -> Vec<String> {
    let step = Reply::calls("list_files", json!({}));
    let server = Server::start([step.clone(), step.clone(), step, Reply::says("Done.")]);
    Lab::served_by(&server)
        .run(&[], &agent.files().live())
        .answers("Done.");
    server.bodies()[3]["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["role"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn capped_memory_keeps_the_request_and_whole_steps() {
    let capped = Agent::react().with("memory.capped", json!({ "max_messages": 4 }));
    assert_eq!(
        roles_in_last_request(capped.clone()),
        ["user", "assistant", "tool"]
    );
    let mut pinned = capped.with("memory.simple", json!({}));
    pinned.0["capabilities"] = json!({ "memory.history": "nexus.memory.simple" });
    assert_eq!(roles_in_last_request(pinned).len(), 7);
}

#[test]
fn the_inline_prompt_wins_over_the_file_and_sections_follow_it() {
    let server = Server::start([Reply::says("Hi.")]);
    let lab = Lab::served_by(&server);
    lab.write("prompt.md", "\u{feff}From\r\nfile");
    let facts = json!({ "date": true, "time": true, "timezone": true, "cwd": true, "session_dir": true, "os": true });
    for agent in [
        Agent::new("agent.react", json!({ "system_prompt_file": "prompt.md" })),
        Agent::new(
            "agent.react",
            json!({ "system_prompt_file": "prompt.md", "system_prompt": "Inline" }),
        ),
        Agent::new("agent.react", json!({ "system_prompt": "Inline" }))
            .with("system.dynvars", facts),
    ] {
        lab.run(&["--allow-read", "prompt.md"], &agent.live())
            .answers("Hi.");
    }
    let prompts: Vec<_> = server
        .bodies()
        .iter()
        .map(|body| body["messages"][0]["content"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(prompts[..2], ["From\nfile", "Inline"]);
    let parts = [
        "<system_instructions>\nInline\n",
        "<system-context>\nDate: 2",
        "Time: ",
        "Timezone: ",
        "/work\n",
        "nexus-inspect-",
        "OS: ",
    ];
    assert_has(&prompts[2], &parts);
}

#[test]
fn the_journal_has_go_nexus_envelopes_and_grows_linearly() {
    let lab = Lab::new();
    let journal_of = |steps| {
        lab.journaled(
            &[],
            &Agent::react()
                .with("memory.simple", json!({}))
                .files()
                .calling(vec![list(); steps]),
        )
        .1
    };
    let journal = journal_of(1);
    let kinds: Vec<_> = journal
        .iter()
        .map(|line| line["type"].as_str().unwrap())
        .filter(|kind| *kind != "tool.register")
        .collect();
    let expected = "io.session.start io.input agent.turn.start llm.request llm.response tool.invoke effect.entries tool.result \
                    llm.request llm.response io.output agent.turn.end io.session.end";
    assert_eq!(kinds.join(" "), expected);
    assert!((1..).zip(&journal).all(|(seq, line)| line["seq"] == seq
        && line["ts"].is_string()
        && line["session_id"].is_string()));

    let [short, long] = [20, 200].map(|steps| Value::from(journal_of(steps)).to_string().len());
    assert!(long < short * 11, "{short} and {long} bytes");
}

#[test]
fn the_journal_is_on_disk_while_the_run_waits() {
    let server = Server::start([Reply::stalled()]);
    let lab = Lab::served_by(&server);
    let child = lab.start(&["--keep-sessions=kept"], &Agent::react().live().request());
    wait_until(|| !server.received().is_empty());
    assert!(lab.holds("kept", "llm.request"));
    signal(&child, rustix::process::Signal::INT);
    lab.finish(child).fails("TIMEOUT", &["SIGINT"]);
}
