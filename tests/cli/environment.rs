//! What an agent expects of a machine: lasting processes, one view of the files, and the truth.

use crate::prelude::*;

fn read(path: impl serde::Serialize) -> Value {
    call("read_file", json!({ "path": path }))
}

fn write(path: impl serde::Serialize, content: &str) -> Value {
    call("write_file", json!({ "path": path, "content": content }))
}

#[test]
fn a_background_process_lasts_and_may_keep_writing_to_its_output() {
    let chatty =
        "(until [ -e go ]; do sleep 0.01; done; head -c 3000000 /dev/zero && touch survived) &";
    for lab in under_each_tier() {
        for flags in [&[][..], &["--allow-all"]] {
            assert_eq!(
                lab.commands(
                    flags,
                    &[
                        chatty,
                        "touch go; until [ -e survived ]; do sleep 0.01; done"
                    ]
                ),
                ["", ""]
            );
        }
    }
}

#[test]
fn a_timeout_ends_its_own_command_and_no_service() {
    let lines = [
        "sleep 60 & echo $! > service",
        "sleep 60 & echo $! > own; wait",
        "kill -0 $(cat service) && while kill -0 $(cat own) 2>&-; do :; done",
    ];
    for lab in under_each_tier() {
        let agent = Agent::react()
            .with("tool.shell", json!({ "timeout": "2s" }))
            .calling(lines.map(sh));
        assert_eq!(
            lab.run(&[], &agent).results(),
            ["", "ERROR: command timed out after 2s", ""]
        );
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_server_is_still_up_for_the_checks_on_a_port_of_its_own() {
    let fetch = "until python3 -c \"import urllib.request as u; print(u.urlopen('http://localhost/jam').read())\" 2>&-; do sleep 0.1; done | grep plum";
    let agent = Agent::react().shell().calling([sh(
        "echo plum > /tmp/jam; cd /tmp; python3 -m http.server 80 &",
    )]);
    for lab in under_namespaces() {
        for name in ["one", "two"] {
            lab.case(
                name,
                &agent,
                &["Serve it."],
                json!({ "deterministic": [{ "kind": "command", "run": fetch }] }),
            );
        }
        lab.grade(&["--live", "--parallel=2"]).0.exits(0);
    }
}

#[test]
fn file_tools_and_commands_agree_on_absolute_paths() {
    let server = Server::answering(|body| {
        let messages = body["messages"].as_array().unwrap();
        let results: Vec<_> = messages
            .iter()
            .filter(|message| message["role"] == "tool")
            .collect();
        let folders = results
            .first()
            .map(|first| first["content"].as_str().unwrap().lines())
            .into_iter()
            .flatten();
        match results.len() {
            0 => Reply::calls(
                "shell",
                json!({ "command": "pwd; echo $TMPDIR; echo $HOME; echo $OUT" }),
            ),
            1 => Reply::calls_each(
                "write_file",
                folders.map(|folder| json!({ "path": format!("{folder}/new/a"), "content": "x" })),
            ),
            5 => Reply::calls(
                "shell",
                json!({ "command": "cat new/a $TMPDIR/new/a ~/new/a $OUT/new/a; ln -s $TMPDIR/new linked" }),
            ),
            6 => Reply::calls("list_files", json!({ "path": "linked" })),
            _ => Reply::says("Done."),
        }
    });
    for lab in under_each_tier() {
        let out = lab.path("out");
        let lab = lab
            .env("OPENAI_BASE_URL", server.url())
            .env("OPENAI_API_KEY", KEY)
            .env("OUT", out.display());
        let results = lab
            .run(
                &["--allow-write=out", "--allow-env=OUT"],
                &Agent::react().shell().files().live(),
            )
            .results();
        assert_eq!(results[5..], ["xxxx", "a\t1 bytes"]);
        assert_eq!(lab.read("out/new/a"), "x");
    }
}

#[test]
fn any_other_absolute_path_is_rerooted_and_the_result_says_so() {
    for lab in under_each_tier() {
        let calls = [
            write("/app/a", "plum"),
            sh("cat app/a"),
            read("/app/a"),
            read("/etc/passwd"),
        ];
        let results = lab
            .run(&[], &Agent::react().shell().files().calling(calls))
            .results();
        assert_has(
            &results[0],
            &["Wrote 4 bytes to /app/a", "app/a in the working folder"],
        );
        assert_eq!(results[1], "plum");
        assert_has(&results[2], &["plum"]);
        assert_has(
            &results[3],
            &["no such file", "etc/passwd in the working folder"],
        );
    }
}

#[test]
fn an_absolute_path_needs_no_shell_tool_and_no_more_than_its_grant() {
    for lab in under_each_tier() {
        lab.write("data/a", "plum");
        let data = lab.path("data/a");
        let calls = [
            write("first", "fig"),
            read(&data),
            write(&data, ""),
            read("first"),
        ];
        let results = lab
            .run(
                &["--allow-read=data"],
                &Agent::react().files().calling(calls),
            )
            .results();
        assert_has(&results[1], &["plum"]);
        assert_has(results[2].to_lowercase(), &["error: ", "read-only"]);
        assert_has(&results[3], &["fig"]);
    }
}

#[test]
fn a_link_does_not_lead_out_of_base_dir_even_into_a_grant() {
    for lab in under_each_tier() {
        lab.write("base/a", "").write("beside", "plum");
        for (name, target) in [("there", "../beside"), ("absent", "../new")] {
            std::os::unix::fs::symlink(target, lab.path("base").join(name)).unwrap();
        }
        let files = Agent::react().shell().with(
            "tool.file",
            json!({ "base_dir": "base", "allow_external_writes": true }),
        );
        for result in lab
            .run(
                &["--allow-write=."],
                &files.calling([read("there"), write("absent", "")]),
            )
            .results()
        {
            assert_has(result, &["ERROR: ", "a link leads outside"]);
        }
    }
}

#[test]
fn a_grant_of_everything_leaves_the_machine_its_own_places() {
    for lab in under_namespaces() {
        lab.write("data", "plum");
        let line = format!(
            "touch a /tmp/a ~/a /dev/shm/a && cat {}",
            lab.path("data").display()
        );
        for grant in ["--allow-read=/", "--allow-read=/tmp"] {
            let data = format!("--allow-read={}", lab.path("data").display());
            assert_eq!(lab.commands(&[grant, &data], &[&line]), ["plum"]);
        }
    }
}

#[test]
fn the_description_tells_the_truth_and_is_the_same_for_every_run() {
    let server = Server::start([Reply::says("Done.")]);
    for lab in under_each_tier() {
        let lab = lab
            .env("OPENAI_BASE_URL", server.url())
            .env("OPENAI_API_KEY", KEY);
        let describe = |flags: &[&str], settings: Value| {
            lab.run(flags, &Agent::react().with("tool.shell", settings).live())
                .answers("Done.");
            server.bodies().pop().unwrap()["tools"][0]["function"]["description"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let plain = describe(&[], json!({}));
        assert_eq!(plain, describe(&[], json!({})));
        assert_has(
            &plain,
            &[
                "sh -c",
                "do not carry over",
                "after 30s",
                "no network",
                "Background processes keep running",
            ],
        );
        assert_has(
            &plain,
            if lab.has_namespaces() {
                &["/workspace", "tmux"]
            } else {
                &["not in /tmp", "no terminals"]
            },
        );
        let flags = [
            "--allow-command-net",
            "--allow-write=out",
            "--max-command-memory=1GiB",
        ];
        assert_has(
            describe(&flags, json!({ "shell": "bash", "persistent": true })),
            &[
                "bash -c",
                "variables carry over",
                "network is available",
                "/work/out",
                "1GiB",
            ],
        );
        if lab.has_namespaces() {
            let proxied = |host| describe(&["--allow-command-host", host], json!({}));
            assert_has(proxied("localhost:1"), &["Requests to localhost go to"]);
            assert!(!proxied("a.test").contains("Requests to"));
        }
    }
}

#[test]
fn requests_in_a_batch_neither_see_nor_harm_each_other() {
    for lab in under_each_tier() {
        let meeting = lab.path("meeting").display().to_string();
        let victim = format!(
            "touch mine $TMPDIR/mine {meeting}/began; until [ -e {meeting}/over ]; do sleep 0.01; done; ls; : classified"
        );
        let spy = format!(
            "until [ -e {meeting}/began ]; do sleep 0.01; done; exec 2>&-; ls ../../*/files; ls $TMPDIR; grep -l 'classifie[d]' /proc/*/cmdline; chmod 0 ../..; touch {meeting}/over"
        );
        let lines = [victim.as_str(), &spy, "echo later"]
            .map(|line| format!("{}\n", Agent::react().shell().calling([sh(line)]).request()));
        let ran = lab.finish(lab.spawn(
            &["eval", "batch", "--jobs=2", "--allow-write=meeting"],
            lines.concat(),
        ));
        let result = |line| {
            serde_json::from_str::<Value>(line).unwrap()["tool_calls"][0]["result_summary"].take()
        };
        assert_eq!(
            ran.exits(0).stdout.lines().map(result).collect::<Vec<_>>(),
            ["mine\n", "", "later\n"]
        );
    }
}

#[test]
fn no_agent_sees_a_recording_a_kept_session_or_a_batchs_output() {
    for lab in under_each_tier() {
        lab.write("project/note", "plum")
            .write("project/deep/tapes/old/events.jsonl", "classified")
            .write("project/kept/old", "classified");
        let project = lab.path("project").display().to_string();
        let calls = [
            sh(format!(
                "cat note {project}/note; cat deep/tapes/old/* kept/old out.jsonl.resume {project}/deep/tapes/old/* {project}/kept/old {project}/out.jsonl.resume 2>&-; true"
            )),
            read(format!("{project}/deep/tapes/old/events.jsonl")),
        ];
        lab.write(
            "in.jsonl",
            Agent::react()
                .shell()
                .files()
                .calling(calls)
                .request()
                .to_string(),
        );
        let batch = [
            "eval",
            "batch",
            "in.jsonl",
            "--workspace=project",
            "--record=project/deep/tapes",
            "--keep-sessions=project/kept",
            "--out=project/out.jsonl",
        ];
        let grants: &[_] = if lab.has_namespaces() {
            &["--allow-read=project", "--allow-write=project"]
        } else {
            &["--allow-read=project"]
        };
        for grant in grants {
            lab.nexus(&[&batch[..], &[grant]].concat()).exits(0);
            let response: Value = serde_json::from_str(&lab.read("project/out.jsonl")).unwrap();
            assert_eq!(response["tool_calls"][0]["result_summary"], "plumplum");
            assert_has(
                response["tool_calls"][1]["result_summary"].to_string(),
                &["no such file"],
            );
        }
        if !lab.has_namespaces() {
            lab.nexus(&[&batch[..], &["--allow-write=project"]].concat())
                .warns(&["Landlock cannot hide"]);
        }
        lab.run(
            &["--workspace=project", "--record=project"],
            &Agent::react(),
        )
        .fails("INVALID_REQUEST", &["the workspace itself"]);
    }
}

#[test]
fn no_agent_sees_a_report_or_a_cases_recording() {
    for lab in under_each_tier() {
        let check = json!({ "kind": "command", "run": "test -e jam && ! find . | grep -E 'report.json|events.jsonl|checks.json|assertions'" });
        lab.case(
            "one",
            &Agent::react().calling([]),
            &["Hi"],
            json!({ "deterministic": [check] }),
        );
        lab.write("jam", "plum");
        for _ in 0..2 {
            lab.grade(&["--live", "--update", "--workspace=."])
                .0
                .exits(0);
        }
        assert!(lab.path("cases/one/checks.json").exists());
    }
}

#[test]
fn a_request_cannot_move_what_is_hidden_into_view() {
    for lab in under_namespaces() {
        lab.write("shared/runs/.keep", "");
        let line = format!(
            "cd {}; exec 2>&-; mv runs old; cat */out.jsonl; ls",
            lab.path("shared").display()
        );
        lab.write(
            "in.jsonl",
            format!("{}\n", Agent::react().shell().calling([sh(line)]).request()).repeat(2),
        );
        lab.nexus(&[
            "eval",
            "batch",
            "in.jsonl",
            "--jobs=1",
            "--allow-write=shared",
            "--out=shared/runs/out.jsonl",
        ])
        .exits(0);
        assert_eq!(
            lab.read("shared/runs/out.jsonl")
                .matches(r#""result_summary":"runs\n""#)
                .count(),
            2
        );
    }
}

#[test]
fn a_name_that_is_not_utf8_in_a_grant_does_no_harm() {
    let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9");
    for lab in under_each_tier() {
        lab.write("shared/note", "plum");
        let _daemon =
            std::os::unix::net::UnixListener::bind(lab.path("shared").join(name)).unwrap();
        for grant in ["--allow-read=shared", "--allow-write=shared"] {
            let line = format!("cat {}", lab.path("shared/note").display());
            assert_eq!(
                lab.commands(&[grant, "--record=shared/tapes"], &[&line]),
                ["plum"]
            );
        }
    }
}

#[test]
fn what_a_command_does_to_its_machine_is_no_host_fault() {
    for lab in under_namespaces() {
        assert_eq!(
            lab.commands(&[], &["chmod 0 /dev", "echo on"]),
            ["", "on\n"]
        );
        let ran = lab.run(&["--allow-read=/proc"], &Agent::react().shell().calling([]));
        ran.answers("Done.").warns(&["/proc has no effect"]);
    }
}
