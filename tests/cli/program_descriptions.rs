//! The file that describes a program, and the search for an installed one.

use crate::prelude::*;
use crate::program::*;

fn lab() -> Lab {
    one_task(&Server::start([Reply::says("Hello.")]))
}

#[test]
fn an_instruction_stays_one_word_whatever_it_holds() {
    let (lab, instruction) = (lab(), "-x '$(touch tea)' \"{{model}}\" `é`\n");
    lab.write("cases/t/instruction.md", instruction);
    let env = json!({ "ALL": "{{vendor}} {{ model }} {{base_url}} {{{{x}}", "STATE": "{{state}}", "COUNT": 3, "KEY": "{{token}}" });
    lab.program_with(
        r#"echo "$#:$1:${ALL/$OPENAI_BASE_URL/url}:$COUNT"; test $KEY = $OPENAI_API_KEY && touch $STATE/own"#,
        json!({ "env": env }),
    );
    let (_, trial) = lab.try_program(&[]);
    assert_eq!(
        lab.printed(),
        format!("2:{instruction}:openai model-a url {{{{x}}}}:3\n")
    );
    assert!(trial["score"] == 0.0 && trial["program_exit_code"] == 0);

    lab.write("cases/t/instruction.md", "x".repeat(200_000));
    assert_has(
        &lab.try_program(&[]).0.stdout,
        &["128 KiB", "put it in a file"],
    );
}

#[test]
fn a_bad_description_is_refused_with_its_fix_before_any_trial() {
    let lab = lab();
    for (text, parts) in [
        ("", &["command"][..]),
        ("command: run it", &["list of words"]),
        ("command: [a, {{instruction}}]", &["in quotes"]),
        ("command: []", &["is empty"]),
        (
            "command: [a, '{{instructions}}']",
            &["`instructions`", "instruction"],
        ),
        ("command: [a]\nmount: {}", &["mount"]),
        (
            "command: [a]\nenv: {OPENAI_API_KEY: '${OPENAI_API_KEY}'}",
            &["{{token}}"],
        ),
        ("command: [a]\napi: [soap]", &["soap", "responses"]),
        ("command: [a]\nenv: {'A=B': c}", &["A=B"]),
        ("command: [a]\nmounts: {/tests: .}", &["/tests", "/agent"]),
        ("command: [a]\nmounts: {/usr/bin: .}", &["/usr/bin"]),
        ("command: [a]\nmounts: {/agent/../logs: .}", &["logs"]),
        (
            "command: [a]\nmounts: {/agent: gone}",
            &["gone", "no file or folder"],
        ),
        (
            "command: [a]\nmounts: {/agent: ., /agent/lib: .}",
            &["side by side"],
        ),
        ("command: [a]\ninstalled: {program: b}", &["must have b"]),
    ] {
        lab.write("agent/program.yaml", text);
        let (ran, trial) = lab.try_program(&[]);
        assert!(ran.warns(parts).status != 0 && trial.is_null(), "{ran}");
    }
    lab.program("");
    lab.grade(&["--live", PROGRAM])
        .0
        .warns(&["needs --model VENDOR/MODEL"]);
    lab.grade(&["--live", "--agent=agent/program.yaml", MODEL])
        .0
        .warns(&["pass it as --agent-program"]);
    lab.grade(&["--live", "--agent-program=kodex", MODEL])
        .0
        .warns(&["kodex", "codex"]);
    assert_has(
        lab.try_program(&["--isolation=landlock"]).0.to_string(),
        &["namespaces"],
    );
}

#[test]
fn check_tells_of_what_would_spoil_a_run() {
    let lab = Lab::new();
    lab.nexus(&["eval", "check", "kodex"])
        .exits(1)
        .warns(&["kodex", "codex"]);
    let check = |text| {
        lab.write("program.yaml", text)
            .nexus(&["eval", "check", "program.yaml"])
    };
    check("command: [a]\nmounts: {/agent: gone}")
        .exits(1)
        .warns(&["gone is no file or folder"]);
    check("command: [a]").exits(0).warns(&["{{instruction}}"]);
    assert_eq!(
        check("command: [a]\nenv: {TASK: '{{instruction}}'}")
            .exits(0)
            .stderr,
        ""
    );
}

#[test]
fn a_mount_from_outside_its_folder_needs_a_grant_even_through_a_link() {
    let lab = lab();
    lab.write("shelf/leaves", "sencha")
        .write("agent/.env", "hidden")
        .sh("ln -s ../shelf agent/link");
    let flag = format!("--allow-read {}", lab.path("shelf").display());
    for source in ["../shelf", "link"] {
        lab.program_with(
            "cat /opt/shelf/leaves",
            json!({ "mounts": { "/agent": ".", "/opt/shelf": source } }),
        );
        lab.try_program(&[]).0.warns(&[&flag]);
        assert_has(
            &lab.nexus(&["eval", "check", "agent/program.yaml"])
                .exits(0)
                .stdout,
            &[&flag, "at /opt/shelf", "{{instruction}}"],
        );
        lab.try_program(&["--allow-read=shelf"]);
        assert_eq!(lab.printed(), "sencha");
    }
    lab.program_with("", json!({ "mounts": { "/keys": ".env" } }));
    lab.try_program(&[]).0.warns(&["--allow-read", ".env"]);
    lab.program_with("", json!({ "mounts": { "/answers": "../cases/t/tests" } }));
    lab.try_program(&["--allow-read=."])
        .0
        .warns(&["no agent may see"]);
}

#[test]
fn an_installed_binary_runs_in_an_image_that_lacks_it_and_its_version_is_recorded() {
    let lab = lab();
    let package = |version| json!({ "name": "@tea/maker", "version": version }).to_string();
    lab.write("agent/node_modules/@tea/maker/package.json", package("1.2.3"))
        .script("agent/node_modules/@tea/maker/launcher", "exit 9")
        .sh("cd agent; mkdir bin shims; ln -s ../node_modules/@tea/maker/launcher bin/maker; cp /bin/cp node_modules/native");
    lab.script("agent/shims/maker", "exit 8");
    let search_path = format!("{0}/shims:{0}/bin", lab.path("agent").display());
    let describe = |installed: Value| {
        json!({ "command": ["maker", "jam", "tea"], "installed": installed }).to_string()
    };
    lab.write(
        "agent/program.yaml",
        describe(json!({ "program": "maker", "package": "@tea/maker" })),
    );
    assert_has(
        lab.try_program(&[]).0.exits(1).to_string(),
        &["no `maker` on PATH", "install @tea/maker"],
    );
    let lab = lab.env("PATH", search_path);
    lab.nexus(&["eval", "check", "agent/program.yaml"])
        .warns(&["shim"]);

    lab.write(
        "agent/program.yaml",
        describe(
            json!({ "program": "maker", "package": "@tea/maker", "starts": ["absent", "native"] }),
        ),
    );
    let (ran, trial) = lab.try_program(&["--record=tapes"]);
    ran.exits(0);
    assert_eq!(trial["provenance"]["program"]["version"], "1.2.3");
    lab.write(
        "agent/node_modules/@tea/maker/package.json",
        package("2.0.0"),
    );
    assert_has(
        &lab.grade(&[PROGRAM, MODEL, "--replay=tapes"])
            .0
            .exits(1)
            .stdout,
        &["1.2.3", "2.0.0"],
    );
}

#[test]
#[cfg_attr(lacks = "python3", ignore = "needs python3")]
fn the_manuals_program_runs_on_the_hosts_python_in_an_image_with_none() {
    let server = Server::start([
        Reply::calls("bash", json!({ "command": "touch tea" })),
        Reply::says("Done."),
    ]);
    let lab = one_task(&server).with_ordinary_user();
    lab.import("docs/examples/program", "agent")
        .try_program(&[])
        .0
        .exits(0);
    assert_eq!(server.received().len(), 2);
}

#[test]
fn each_bundled_description_says_what_to_install() {
    let lab = Lab::new().env("PATH", "/nowhere");
    for (name, package) in [
        ("codex", "@openai/codex"),
        ("claude-code", "@anthropic-ai/claude-code"),
        ("mini-swe-agent", "mini-swe-agent"),
    ] {
        assert_ne!(
            lab.nexus(&["eval", "check", name])
                .warns(&[&format!("install {package}")])
                .status,
            0
        );
    }
}

#[test]
fn an_installations_other_files_hide_what_a_mount_would() {
    let lab = lab();
    let attempt = |also: &str| {
        let read = format!(
            "cd /nexus/host{}; cat notes .env cases/t/*/*.sh",
            lab.path("").display()
        );
        let installed = json!({ "program": "bash", "also": [lab.path(also)] });
        lab.write(
            "program.yaml",
            json!({ "installed": installed, "command": ["bash", "-c", read] }).to_string(),
        );
        lab.grade(&["--live", "--agent-program=program.yaml", MODEL])
            .0
    };
    lab.write(".env", "SECRET=1").write("notes", "Ours.");
    attempt("");
    let printed = lab.printed();
    assert!(
        printed.contains("Ours.") && !printed.contains("SECRET") && !printed.contains("tea"),
        "{printed}"
    );
    attempt("cases/t/solution").warns(&["no agent may see"]);
}

#[test]
#[cfg_attr(lacks = "node", ignore = "needs node")]
fn node_starts_itself_again_in_an_image_with_none_and_behind_a_wrapper() {
    let lab = lab();
    let script = r#"const [processes, depth] = [require("child_process"), +process.argv[2]];
        if (depth == 0) processes.fork(__filename, ["1"]);
        if (depth == 1) processes.execFileSync(process.execPath, ["--max-old-space-size=99", __filename, "2"]);
        if (depth == 2) require("fs").renameSync("leaves", "tea");"#;
    let command = json!([
        "sh",
        "-c",
        "touch leaves && exec \"$@\"",
        "sh",
        "node",
        "/agent/main.js",
        "0"
    ]);
    lab.write("agent/main.js", script).program_with(
        "",
        json!({ "installed": { "program": "node" }, "command": command }),
    );
    let lab = lab.env("PATH", "/usr/local/bin:/usr/bin");
    let (ran, _) = lab.try_program(&[]);
    // Debian's own build cannot start without its files in /usr/share.
    assert!(
        ran.status == 0 || lab.printed().contains("/usr/share/nodejs"),
        "{ran}"
    );
}
