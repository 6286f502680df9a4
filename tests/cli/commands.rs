//! The shell tool doing real work.

use crate::prelude::*;

fn with_shell(settings: Value, calls: impl IntoIterator<Item = Value>) -> Agent {
    Agent::react().with("tool.shell", settings).calling(calls)
}

#[test]
fn output_and_errors_have_go_nexus_formats() {
    let calls = [
        sh("echo out; echo err >&2"),
        call("shell", json!({ "cmd": "printf 'a\\377'; exit 3" })),
        sh("cat"),
        sh("kill -9 $$"),
        sh(""),
    ];
    let results = run(&with_shell(json!({}), calls)).results();
    assert_eq!(
        results[..4],
        [
            "out\n\nSTDERR:\nerr\n",
            "a\u{fffd}\nERROR: command exited 3",
            "",
            "ERROR: command exited 137"
        ]
    );
    assert_has(&results[4], &["ERROR: ", "required"]);
}

#[test]
fn the_model_sees_both_the_output_and_the_error() {
    let server = Server::start([
        Reply::calls("shell", json!({ "command": "echo partial; exit 2" })),
        Reply::says("Seen."),
    ]);
    Lab::served_by(&server)
        .run(&[], &Agent::react().shell().live())
        .answers("Seen.");
    assert_eq!(
        server.bodies()[1]["messages"][2]["content"],
        "partial\n\nError: command exited 2"
    );
}

#[test]
fn a_timeout_keeps_the_output_so_far() {
    for settings in [
        json!({ "timeout": "1s", "sandbox": { "timeout": "1h" } }),
        json!({ "sandbox": { "timeout": "1s" } }),
    ] {
        assert_eq!(
            run(&with_shell(settings, [sh("echo so far; sleep 60")])).results(),
            ["so far\n\nERROR: command timed out after 1s"]
        );
    }
}

#[test]
fn a_flood_keeps_its_head_and_tail() {
    let (_, journal) = Lab::new().journaled(
        &[],
        &with_shell(
            json!({}),
            [sh("echo head; yes | head -c 30000000; echo tail")],
        ),
    );
    let output = payloads(&journal, "tool.result")[0]["Output"]
        .as_str()
        .unwrap();
    assert!(
        output.starts_with("head\n")
            && output.ends_with("tail\n")
            && output.contains("bytes omitted")
            && output.len() <= 1 << 20
    );
}

#[test]
fn an_agent_fixes_a_broken_build_in_a_copy() {
    let lab = Lab::new();
    let broken = "#include <stdio.h>\nint main(void) { puts(\"built\") }\n";
    lab.write("project/main.c", broken);
    let fix = call(
        "write_file",
        json!({ "path": "main.c", "content": broken.replace(") }", "); }") }),
    );
    let results = lab
        .run(
            &["--workspace=project"],
            &with_shell(
                json!({}),
                [sh("cc main.c"), fix, sh("cc main.c && ./a.out")],
            )
            .files(),
        )
        .results();
    assert_has(&results[0], &["main.c:2", "error", "command exited 1"]);
    assert_eq!(results[2], "built\n");
    assert_eq!(
        (
            lab.read("project/main.c").as_str(),
            lab.list("project").len()
        ),
        (broken, 1)
    );
}

#[test]
fn an_allow_list_covers_the_whole_line() {
    let calls = [
        sh("echo a | cat"),
        sh("echo a; touch made"),
        sh("echo $(touch made)"),
        sh("ls"),
    ];
    let results = run(&with_shell(
        json!({ "sandbox": { "allowed_commands": ["echo", "cat", "ls"] } }),
        calls,
    ))
    .results();
    assert_eq!([&results[0], &results[3]], ["a\n", ""]);
    results[1..3]
        .iter()
        .for_each(|result| assert_has(result, &["ERROR: command not allowed"]));
}

#[test]
fn granted_folders_serve_as_the_working_folder_and_the_path() {
    let lab = Lab::new();
    lab.write("tools/greet", "#!/bin/sh\necho hello from $(basename $PWD)")
        .write("project/file", "");
    std::fs::set_permissions(
        lab.path("tools/greet"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let sandbox = json!({ "path_dirs": ["absent", "tools"], "working_dir": "project" });
    for (settings, folder) in [
        (json!({ "sandbox": sandbox }), "project"),
        (
            json!({ "sandbox": sandbox, "working_dir": "tools" }),
            "tools",
        ),
    ] {
        let ran = lab.run(&["--allow-read=."], &with_shell(settings, [sh("greet")]));
        assert_eq!(
            ran.warns(&["path_dirs[0]"]).results(),
            [format!("hello from {folder}\n")]
        );
    }
}

#[test]
fn parallel_commands_overlap_up_to_the_cap_and_keep_their_order() {
    // The first can end only once the second has run.
    let pair = together([
        sh("until [ -e signal ]; do sleep 0.01; done; echo first"),
        sh("touch signal; echo second"),
    ]);
    let results = |react: Value, timeout| {
        run(&with_shell(json!({ "timeout": timeout }), [pair.clone()]).with("agent.react", react))
            .results()
    };
    assert_eq!(
        results(json!({ "parallel_tools": true }), "30s"),
        ["first\n", "second\n"]
    );
    for one_at_a_time in [
        json!({}),
        json!({ "parallel_tools": true, "max_concurrent": 1 }),
    ] {
        assert_has(&results(one_at_a_time, "300ms")[0], &["timed out"]);
    }
}

#[test]
fn calls_that_the_deadline_cut_off_are_still_listed() {
    let ran = Lab::new().run(
        &["--timeout=2s"],
        &with_shell(
            json!({}),
            [together([sh("echo one"), sh("sleep 60"), sh("echo three")])],
        ),
    );
    assert_eq!(ran.fails("TIMEOUT", &[]).results(), ["one\n", "", ""]);
}

#[test]
fn a_session_is_removed_whatever_a_command_left_in_it() {
    let deep = format!("mkdir -p {}", "d/".repeat(3000));
    for lab in under_each_tier() {
        let agent = with_shell(
            json!({}),
            [
                sh(&deep),
                sh("mkdir -p a/b && touch a/b/c && chmod 0 a/b a"),
            ],
        );
        assert_eq!(lab.run(&[], &agent).is_quiet().results(), ["", ""]);
    }
}

#[test]
fn a_persistent_bash_keeps_its_folder_and_exports_through_failures() {
    let lines = [
        "mkdir 'a b'; cd 'a b'; export JAM=$'plum\\n\"fig\"'; unset LANG; local_only=1; exit 3",
        "cd ..; export JAM=lost; sleep 60",
        "[[ -z $LANG$local_only ]] && echo \"${PWD##*/} $JAM\"",
        "rmdir ../'a b'",
        "ls",
        "cd /; export LARGE=$(printf %200000s)",
    ];
    for lab in under_each_tier() {
        let results = lab
            .run(
                &[],
                &with_shell(
                    json!({ "shell": "bash", "persistent": true, "timeout": "2s" }),
                    lines.map(sh),
                ),
            )
            .results();
        assert_eq!(
            results[..4],
            [
                "ERROR: command exited 3",
                "ERROR: command timed out after 2s",
                "a b plum\n\"fig\"\n",
                ""
            ]
        );
        assert_has(&results[4], &["NOTE: the last folder is gone"]);
        assert_has(&results[5], &["NOTE: ", "do not carry over"]);
        assert_eq!(
            lab.commands(&[], &["mkdir d; cd d; export JAM=plum", "ls; echo $JAM"])[1],
            "d\n\n"
        );
    }
}
