//! MCP servers on stdio. `tests/harnesses` also tries those of the official SDK.

use crate::image::{Image, Layer};
use crate::prelude::*;
use crate::task::scores;

fn with_server(lab: Lab) -> Lab {
    lab.write(
        "project/server.py",
        include_str!("../support/mcp_server.py"),
    );
    lab.env("NEXUS_EVAL_WORKSPACE", "project")
}

fn lab() -> Lab {
    with_server(Lab::new())
}

/// `settings` go over those of a working server.
fn jars(settings: Value) -> Value {
    let mut server = json!({ "name": "jars", "command": "python3", "args": ["server.py"] });
    server
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    server
}

fn using(settings: Value) -> Agent {
    Agent::react().with("mcp.client", json!({ "servers": [jars(settings)] }))
}

fn tool(name: &str, arguments: Value) -> Value {
    call(&format!("mcp__jars__{name}"), arguments)
}

/// The names that the model is offered, less their prefix.
fn offered(lab: &Lab, block: Value) -> Vec<String> {
    let (_, journal) = lab.journaled(&[], &Agent::react().with("mcp.client", block).calling([]));
    let names = payloads(&journal, "tool.register")
        .into_iter()
        .map(|tool| tool["Name"].as_str().unwrap());
    names
        .map(|name| name.trim_start_matches("mcp__jars__").to_owned())
        .collect()
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn tools_and_resources_work_in_both_eras_and_replay_with_no_server() {
    let lab = lab();
    let table = [
        ("echo", json!({ "jars": 2 }), r#"{"jars": 2}"#),
        ("fail", json!({}), "ERROR: no such shelf"),
        ("figures", json!({}), r#"{"jars":3}"#),
        (
            "mixed",
            json!({}),
            "[resource: jam://a] A\ninside\n[image 1, attached]\n[audio/wav content, which is not shown]",
        ),
        (
            "refuse",
            json!({}),
            "ERROR: mcp tools/call: not on these shelves (code -32601)",
        ),
        ("a_b_69cf3987", json!({}), "dotted"),
        (
            "list_resources",
            json!({}),
            "{\n  \"resources\": [\n    {\n      \"mime_type\": \"text/plain\",\n      \"name\": \"Jam List\",\n      \"uri\": \"abc\"\n    }\n  ]\n}",
        ),
        ("read_resource", json!({ "uri": "jam://x" }), "read jam://x"),
        ("resource__jam_list_a9993e36", json!({}), "read abc"),
        (
            "template__jam_44f3d899",
            json!({ "kind": "a/b", "size": 2 }),
            "read jam://a%2Fb?size=2",
        ),
    ];
    for era in ["handshake", "current"] {
        let calls = table
            .iter()
            .map(|(name, arguments, _)| tool(name, arguments.clone()));
        let agent = using(json!({ "args": ["server.py", era] })).calling(calls);
        assert_eq!(
            lab.replayed(&[], &agent).is_quiet().results(),
            table.each_ref().map(|row| row.2)
        );
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn settings_choose_what_is_offered_and_a_servers_own_win() {
    let lab = lab();
    let two = json!({ "allow": ["echo", "fail", "peek"], "deny": ["fail"] });
    let generic = ["echo", "peek", "list_resources", "read_resource"];
    let (resource, template) = ("resource__jam_list_a9993e36", "template__jam_44f3d899");
    for (defaults, own, expected) in [
        (
            json!({}),
            json!({}),
            [&generic[..], &[resource, template]].concat(),
        ),
        (
            json!({ "enabled": false }),
            json!({}),
            generic[..2].to_vec(),
        ),
        (
            json!({ "enabled": false, "auto_register_static": false }),
            json!({ "enabled": true }),
            [&generic[..], &[template]].concat(),
        ),
        (
            json!({ "auto_register_template": false }),
            json!({ "auto_register_max": 0 }),
            generic.to_vec(),
        ),
    ] {
        let server = jars(json!({ "tools": two, "resources": own, "lifecycle": "session" }));
        assert_eq!(
            offered(
                &lab,
                json!({ "defaults": { "resources": defaults }, "servers": [server] })
            ),
            expected
        );
    }
    lab.run(
        &[],
        &using(json!({ "tools": { "deny": ["ecko"] } })).calling([]),
    )
    .warns(&["no tool `ecko`"]);
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_prompt_is_a_slash_command() {
    let server = Server::start([Reply::says("Sweet.")]);
    let lab = with_server(Lab::served_by(&server));
    let agent = |defaults| {
        let block = json!({ "servers": [jars(json!({}))], "defaults": defaults, "aliases": { "taste": "jars.Taste-Test" } });
        Agent::react().live().with("mcp.client", block)
    };
    let expanded = json!(["Hello.", "Yes?", "Taste red plum"]);
    for (defaults, input, expected) in [
        (
            json!({}),
            r#" /MCP.jars.taste_test "red plum""#,
            expanded.clone(),
        ),
        (json!({}), r#"/taste fruit="red plum""#, expanded.clone()),
        (
            json!({ "command_prefix": "Ask" }),
            r#"/ask.jars.taste_test "red plum""#,
            expanded,
        ),
        (
            json!({ "prompts": { "enabled": false } }),
            "/mcp.jars.taste_test a",
            json!(["/mcp.jars.taste_test a"]),
        ),
    ] {
        lab.replayed_request(&[], &agent(defaults).asked(input))
            .answers("Sweet.");
        let sent = server.bodies().pop().unwrap();
        assert_eq!(
            Value::from_iter(
                sent["messages"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["content"].clone())
            ),
            expected
        );
    }
    lab.inspect(&[], &agent(json!({})).asked("/taste"))
        .fails("RUN_FAILED", &["/taste", "`fruit` is required"]);
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_server_is_confined_and_gets_only_granted_variables() {
    for lab in under_each_tier() {
        let lab = with_server(lab)
            .env("OPENAI_API_KEY", KEY)
            .env("COPY", KEY)
            .env("FRUIT", "plum")
            .env("OTHER", "x");
        lab.write("decoy", "secret");
        let peek = |name| tool("peek", json!({ "path": lab.path("decoy"), "name": name }));
        let settings = json!({ "env": { "JAM": "${FRUIT} $FRUIT ${1} ${OTHER:-none}", "COPIED": "${EMPTY}" }, "env_passthrough": ["FRUIT"] });
        let agent = using(settings).calling(["JAM", "FRUIT", "OTHER", "OPENAI_API_KEY"].map(peek));
        lab.run(&[], &agent).fails(
            "ENGINE_BOOT",
            &["servers[0]", "--allow-env FRUIT", "--allow-env EMPTY"],
        );
        let ran = lab.replayed(&["--allow-env=FRUIT", "--allow-env=EMPTY"], &agent);
        let expected = ["plum $FRUIT ${1} none", "plum", "unset", "unset"]
            .map(|value| format!("unreadable\n{value}"));
        assert_eq!(ran.warns(&["EMPTY is not set"]).results(), expected);
        for name in ["OPENAI_API_KEY", "COPY"] {
            let agent = using(json!({ "env": { "A": format!("${{{name}}}") } })).calling([]);
            lab.run(&["--allow-all"], &agent)
                .fails("ENGINE_BOOT", &["a key of the operator's"]);
        }
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_server_that_cannot_start_fails_the_boot_with_the_cause() {
    let script = |script| json!({ "command": "sh", "args": ["-c", script], "timeout": "2s" });
    let table = [
        (
            json!({ "command": "no such; program" }),
            &[
                "exited 127",
                "no such; program",
                "not found",
                "--allow-read",
            ][..],
        ),
        (
            script("echo out of jam >&2; exit 3"),
            &["exited 3", "out of jam"],
        ),
        (script("sleep 600"), &["timeout of 2s"]),
        (
            script("echo Usage: jars; sleep 600"),
            &["timeout of 2s", "Usage: jars", "no JSON-RPC message"],
        ),
        (script("exec >&-; sleep 600"), &["closed its stdout"]),
        (script("cat /dev/zero >&2"), &["timeout of 2s"]),
        (json!({ "command": "yes" }), &["flooded", r#""server.py""#]),
        (
            json!({ "command": "cat", "args": ["/dev/zero"] }),
            &["flooded", "16 MiB"],
        ),
        (json!({ "args": ["server.py", "endless"] }), &["1000 pages"]),
    ];
    let lab = lab();
    for (settings, causes) in table {
        let ran = lab.replayed(&[], &using(settings).calling([]));
        ran.fails(
            "ENGINE_BOOT",
            &[&["servers[0]: the server `jars` did not start"], causes].concat(),
        );
    }
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_server_that_fails_later_fails_only_its_calls() {
    let lab = lab();
    let results = |agent: Agent, flaw| {
        lab.replayed(
            &[],
            &agent.calling([flaw, "echo"].map(|name| tool(name, json!({})))),
        )
        .answers("Done.")
        .results()
    };
    let hung = results(using(json!({ "timeout": "3s" })), "hang");
    assert_eq!(
        hung,
        [
            "ERROR: mcp tools/call: it did not answer within its timeout of 3s, which may pass",
            "{}"
        ]
    );
    let gated = using(json!({})).with(
        "gate.tool_timeout",
        json!({ "per_tool": { "mcp__jars__hang": "50ms" } }),
    );
    assert_has(
        results(gated, "hang").join("|"),
        &["timed out after 50ms", "|{}"],
    );
    for (flaw, cause) in [
        (
            "exit",
            r#"it exited 1; its stderr ended with "the jars fell""#,
        ),
        ("flood", "flooded"),
    ] {
        results(using(json!({})), flaw)
            .iter()
            .for_each(|result| assert_has(result, &[cause]));
    }
    lab.run(&[], &using(json!({})).calling([tool("exit", json!({}))]))
        .warns(&["`jars` has gone", "exited 1"]);
    let noisy = using(json!({ "args": ["server.py", "noisy"] })).calling([tool("echo", json!({}))]);
    assert_eq!(
        lab.run(&[], &noisy)
            .warns(&["`jars`", "Welcome to the jars!"])
            .results(),
        ["{}"]
    );
}

#[test]
#[cfg_attr(lacks = "python3", ignore)]
fn a_server_may_save_its_work_before_the_checks() {
    let lab = lab();
    let response = lab
        .inspect(&[], &using(json!({})).calling([]).request_with(json!({})))
        .response();
    assert_eq!(response["changes"]["files"], json!(["goodbye"]));
}

#[test]
fn neither_a_review_nor_a_config_that_lacks_a_grant_starts_a_server() {
    let lab = Lab::new();
    let marks = jars(json!({ "command": "touch", "args": [lab.path("started")] }));
    let remote = json!({ "name": "far", "transport": "http", "url": "http://127.0.0.1:9/mcp" });
    let agent = Agent::react()
        .with("mcp.client", json!({ "servers": [marks, remote] }))
        .calling([]);
    let review = lab.write("agent.yaml", agent.0.to_string()).nexus(&[
        "eval",
        "check",
        "agent.yaml",
        "--allow-write=.",
    ]);
    assert_has(
        &review.exits(0).stdout,
        &[
            "mcp__jars__*, from touch /",
            "--allow-net 127.0.0.1:9  # plugins.nexus.mcp.client.servers[1]",
        ],
    );
    lab.run(&["--allow-write=."], &agent)
        .fails("ENGINE_BOOT", &["--allow-net"]);
    assert!(!lab.path("started").exists());
}

#[test]
fn a_wrong_setting_is_named() {
    for (settings, cause) in [
        (json!({ "name": "Jars" }), "servers[0].name"),
        (json!({ "command": "" }), "servers[0].command: is required"),
        (
            json!({ "command": "", "url": "http://127.0.0.1" }),
            "`transport: http`",
        ),
        (json!({ "transport": "http" }), "url must be"),
        (
            json!({ "transport": "inprocess", "server": "a" }),
            "use stdio or http",
        ),
        (json!({ "timeout": "0s" }), "more than 0"),
        (json!({ "args": [1] }), "args[0]"),
        (json!({ "env": { "A=B": "" } }), "cannot be a variable"),
        (json!({ "cwd": "/" }), "cwd"),
    ] {
        run(&using(settings).calling([])).fails("ENGINE_BOOT", &[cause]);
    }
    let twice = Agent::react().with(
        "mcp.client",
        json!({ "servers": [jars(json!({})), jars(json!({}))] }),
    );
    run(&twice.calling([])).fails("ENGINE_BOOT", &["two servers are named `jars`"]);
}

#[test]
#[cfg_attr(lacks = "perl", ignore)]
fn a_tasks_servers_run_in_its_image_and_on_its_own_loopback() {
    const SERVER: &str = r#"
        sub answer {
            my ($id) = $_[0] =~ /"id":(\d+)/ or return "";
            my $result = $_[0] =~ /"initialize"/ ? '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}'
                : $_[0] =~ m{tools/list} ? '{"tools":[{"name":"brew","inputSchema":{}}]}'
                : do { open my $pot, ">", "/app/$ARGV[0]"; '{"content":[]}' };
            qq({"jsonrpc":"2.0","id":$id,"result":$result}\n)
        }
        $| = 1;
        if ($ARGV[0] eq "stdio") { print answer($_) while <STDIN>; exit }
        socket(SERVER, 2, 1, 0); bind(SERVER, pack("SnNx8", 2, 8000, 0)); listen(SERVER, 9);
        open my $ready, ">", "/app/ready";
        while (accept(CLIENT, SERVER)) {
            my ($head) = do { local $/ = "\r\n\r\n"; scalar <CLIENT> };
            read(CLIENT, my $body, ($head =~ /content-length: (\d+)/i)[0]);
            my $answer = answer($body);
            print CLIENT "HTTP/1.1 200 OK\r\ncontent-length: ", length $answer, "\r\n\r\n$answer";
            close CLIENT;
        }"#;
    const MANIFEST: &str = "[environment]
        healthcheck = {command = 'ls /app/ready', interval_sec = 0.05, retries = 200}
        mcp_servers = [
            {name = 'pipe', transport = 'stdio', command = 'perl', args = ['/server.pl', 'stdio']},
            {name = 'port', transport = 'streamable-http', url = 'http://localhost:8000/mcp'},
            {name = 'side', transport = 'streamable-http', url = 'http://pantry:8000/mcp'},
        ]";
    const COMPOSE: &str = "services:
        main: {volumes: ['app:/pantry']}
        pantry: {image: $MAIN_IMAGE_NAME, entrypoint: perl /server.pl side, volumes: ['app:/app'], expose: [8000]}
    \nvolumes: {app: }";

    for lab in under_namespaces() {
        let files = Layer::for_tasks()
            .programs(&["perl"])
            .file("server.pl", SERVER)
            .file("app/jam", "");
        let entrypoint = json!(["sh", "-c", "perl /server.pl http & exec \"$@\"", "sh"]);
        Image::of([files])
            .with(json!({ "WorkingDir": "/app", "Entrypoint": entrypoint }))
            .write(&lab, "image");
        let agent = Agent::react().calling(
            ["mcp__pipe__brew", "mcp__port__brew", "mcp__side__brew"]
                .map(|name| call(name, json!({}))),
        );
        lab.task("tea", MANIFEST, "", "ls /app/stdio /app/http /pantry/side")
            .write("cases/tea/environment/docker-compose.yaml", COMPOSE)
            .write("agent.yaml", agent.0.to_string());
        for flags in [
            &["--live", "--image=image", "--record=tapes"][..],
            &["--replay=tapes"],
        ] {
            let (ran, report) = lab.grade(&[&["--agent=agent.yaml"], flags].concat());
            assert_eq!(scores(&report), json!({ "tea": 1.0 }), "{ran}");
        }
    }
}
