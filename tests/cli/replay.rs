//! Recording, and replaying byte for byte.

use std::path::PathBuf;

use crate::prelude::*;

const RECORD: &[&str] = &["--record=tapes"];
const REPLAY: &[&str] = &["--replay=tapes"];

fn prompted(prompt: &str) -> Agent {
    Agent::new("agent.react", json!({ "system_prompt": prompt }))
        .files()
        .calling([call("list_files", json!({}))])
}

fn recorded(agent: &Agent) -> (Lab, PathBuf) {
    let lab = Lab::new();
    lab.run(RECORD, agent).exits(0);
    let bundle = lab.list("tapes").remove(0);
    (lab, bundle)
}

fn replay_bundle(lab: &Lab, bundle: &std::path::Path) -> Ran {
    lab.nexus(&["eval", "replay", bundle.to_str().unwrap()])
}

#[cfg(target_os = "linux")]
#[test]
fn a_varying_run_replays_identically_100_times_with_nothing_at_hand() {
    let varying = Reply::calls(
        "shell",
        json!({ "command": "cat note; date +%N; od -An -N8 -tx8 /dev/urandom" }),
    );
    let server = Server::start([Reply::status(503, ""), varying, Reply::says("Noted.")]);
    let lab = Lab::served_by(&server);
    lab.write("project/note", "hello")
        .write("prompt.md", "Be brief.");
    let agent = Agent::new("agent.react", json!({ "system_prompt_file": "prompt.md" }))
        .shell()
        .with("system.dynvars", json!({ "time": true }))
        .live();
    let live = lab.run(
        &[
            "--record=tapes",
            "--workspace=project",
            "--allow-read=prompt.md",
        ],
        &agent,
    );
    assert_has(&live.answers("Noted.").results()[0], &["hello"]);

    std::fs::remove_dir_all(lab.path("project"))
        .and(std::fs::remove_file(lab.path("prompt.md")))
        .unwrap();
    let lab = lab
        .without_variables()
        .env("NEXUS_EVAL_REPLAY", "tapes")
        .env("NEXUS_EVAL_WORKSPACE", "project");
    for _ in 0..100 {
        assert_eq!(lab.run(&[], &agent).stdout, live.stdout);
    }
    assert_eq!(
        replay_bundle(&lab, &lab.list("tapes")[0]).stdout,
        live.stdout
    );
    assert_eq!(server.received().len(), 3);
}

#[test]
fn failed_and_stopped_runs_replay_too() {
    let endless = Agent::react()
        .files()
        .mocks([call("list_files", json!({}))]);
    let (step, large) = (
        Reply::calls("list_files", json!({})),
        Agent::react().mocks([says("x".repeat(3 << 20))]),
    );
    for (flag, agent, replies, code) in [
        (
            "--timeout=1s",
            Agent::react().files().live(),
            vec![step.clone(), Reply::stalled()],
            "TIMEOUT",
        ),
        ("--timeout=100ms", endless.clone(), vec![], "TIMEOUT"),
        ("--max-steps=3", endless.clone(), vec![], "TIMEOUT"),
        ("--fuel=3000000", endless.clone(), vec![], "TIMEOUT"),
        ("--fuel=100", endless, vec![], "TIMEOUT"),
        ("--max-memory=8MiB", large, vec![], "RUN_FAILED"),
        (
            "--max-tokens=1",
            Agent::react().files().live(),
            vec![step.clone()],
            "RUN_FAILED",
        ),
        (
            "--timeout=30s",
            Agent::react().files().live(),
            vec![step, Reply::status(401, "")],
            "RUN_FAILED",
        ),
        (
            "--timeout=30s",
            Agent::new("agent.react", json!({ "system_prompt_file": "x" })).live(),
            vec![],
            "ENGINE_BOOT",
        ),
        ("--timeout=30s", Agent(json!([])), vec![], "CONFIG_LOAD"),
    ] {
        let lab = Lab::served_by(&Server::start(replies));
        let live = lab.run(&["--record=tapes", flag], &agent);
        live.fails(code, &[]);
        let lab = lab.without_variables();
        assert_eq!(
            lab.run(REPLAY, &agent).exits(1).stdout,
            live.stdout,
            "{flag}"
        );
        assert_eq!(
            replay_bundle(&lab, &lab.list("tapes")[0]).exits(1).stdout,
            live.stdout,
            "{flag}"
        );
        lab.nexus(&["eval", "run", "--cases-dir=tapes"]).exits(0);
    }
}

#[test]
fn recording_again_warns_and_the_newest_replays() {
    let (lab, _) = recorded(&prompted("a"));
    let second = lab.run(RECORD, &prompted("a"));
    second.warns(&["already recorded"]);
    assert_eq!(
        (
            lab.list("tapes").len(),
            lab.run(REPLAY, &prompted("a")).stdout
        ),
        (2, second.stdout)
    );
}

#[test]
fn many_processes_record_into_one_folder() {
    let lab = Lab::new();
    let requests: Vec<_> = (0..12)
        .map(|number| prompted("a").asked(&format!("input {}", number % 6)))
        .collect();
    let children: Vec<_> = requests
        .iter()
        .map(|request| lab.start(RECORD, request))
        .collect();
    let printed: Vec<_> = children
        .into_iter()
        .map(|child| Ran::of(child).exits(0).stdout.clone())
        .collect();
    assert_eq!(lab.list("tapes").len(), 12);
    requests
        .iter()
        .for_each(|request| assert!(printed.contains(&lab.inspect(REPLAY, request).stdout)));
}

#[test]
fn a_miss_names_the_nearest_recording_and_the_first_difference() {
    let keyed =
        |prompt| prompted(prompt).with("llm.openai", json!({ "api_key": "inline-key-123" }));
    let (lab, bundle) = recorded(&keyed("Count the jars."));
    lab.inspect(RECORD, &prompted("Other.").asked("Other."))
        .exits(0);
    let name = bundle.file_name().unwrap().to_str().unwrap();
    let changed = lab.run(REPLAY, &keyed("Count the tins."));
    assert!(
        !changed
            .fails(
                "RUN_FAILED",
                &[name, "the config differs at line", "the jars", "the tins"]
            )
            .stdout
            .contains("inline-key")
    );
    lab.inspect(REPLAY, &keyed("Count the jars.").asked("Check the cellar."))
        .fails(
            "RUN_FAILED",
            &[name, "user_input differs at line 1, column 11"],
        );
    lab.run(&["--replay=absent"], &prompted("a"))
        .fails("RUN_FAILED", &["absent has no recording", "--record"]);
}

#[test]
fn a_divergence_names_the_step_and_the_first_difference() {
    for (file, from, to, parts) in [
        (
            "input/config.yaml",
            "jars",
            "tins",
            &[
                "step 1",
                "llm.request",
                "system prompt differs",
                "jars",
                "tins",
            ][..],
        ),
        (
            "input/config.yaml",
            "Done.",
            "Fine.",
            &["step 2", "llm.response", "reply differs"],
        ),
        (
            "input/config.yaml",
            "\"nexus.tool.file\"]",
            "\"nexus.tool.fil\"]",
            &["now ends", "ENGINE_BOOT"],
        ),
        (
            "input/inputs.yaml",
            "pantry",
            "cellar",
            &["io.input", "input differs"],
        ),
        (
            "journal/events.jsonl",
            r#""result":{"Ok":[]}"#,
            r#""result":{"Err":"NotFound"}"#,
            &["tool.result", "failed differs"],
        ),
    ] {
        let (lab, bundle) = recorded(&prompted("Count the jars."));
        lab.edit(bundle.join(file), |text| text.replace(from, to));
        replay_bundle(&lab, &bundle).fails("RUN_FAILED", parts);
    }
}

#[test]
fn a_damaged_recording_is_located() {
    type Damage<'a> = &'a dyn Fn(String) -> String;

    let events = "journal/events.jsonl";
    let without = |text: String, dropped: usize| {
        text.lines()
            .enumerate()
            .filter(|(index, _)| *index != dropped)
            .map(|(_, line)| format!("{line}\n"))
            .collect()
    };
    let damages: [(&str, Damage, &str); 5] = [
        (
            events,
            &|text| text[..text.len() - 20].to_owned(),
            "truncated in the middle of line 17",
        ),
        (events, &|text| without(text, 16), "truncated after line 16"),
        (events, &|text| without(text, 7), "line 8, holds event 9"),
        (events, &|_| String::new(), "truncated after line 0"),
        (
            "journal/header.json",
            &|text| text.replace("\"format\": 3", "\"format\": 99"),
            "upgrade nexus",
        ),
    ];
    for (file, damage, cause) in damages {
        let (lab, bundle) = recorded(&prompted("a"));
        lab.edit(bundle.join(file), damage);
        lab.run(REPLAY, &prompted("a"))
            .fails("RUN_FAILED", &[file, cause]);
    }
}

#[test]
fn our_own_wording_and_line_endings_do_not_bind_a_recording() {
    let agent = Agent::new("agent.planexec", json!({}))
        .files()
        .with("planner.dynamic", json!({}));
    let (lab, bundle) = recorded(&agent.mocks([
        says("no plan"),
        call("read_file", json!({ "path": "absent" })),
        says("Done."),
    ]));
    lab.edit(bundle.join("journal/events.jsonl"), |text| {
        let ours = [
            "Break the user's request",
            "Do this step only",
            "Read part of a text file",
            "no such file",
        ];
        assert_has(&text, &ours);
        ours.iter()
            .fold(text, |text, wording| text.replace(wording, "OLDER WORDING"))
            .replace('\n', "\r\n")
    });
    assert_has(
        &replay_bundle(&lab, &bundle).answers("Done.").results()[0],
        &["OLDER WORDING"],
    );
}
