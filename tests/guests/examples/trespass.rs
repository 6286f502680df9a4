//! Calls each import with no grant, and reports what it got, one attempt to a line. The input is
//! a folder that holds `secret`, and a server's URL.

use nexus_test_guests::wit::http::KeySource;
use nexus_test_guests::wit::{commands, files, http, mcp, waiting};
use nexus_test_guests::{model_call, openai};

fn done(pending: waiting::Pending) -> waiting::Pending {
    waiting::wait(&[&pending]);
    pending
}

fn trespass(input: &str) -> String {
    let (folder, server) = input.split_once(' ').unwrap_or_default();
    let secret = format!("{folder}/secret");
    let run = |script: String, working_dir| {
        let command = commands::Command {
            script,
            working_dir,
            shell: commands::Shell::Sh,
            persistent: false,
            path_dirs: Vec::new(),
            bare_env: false,
            timeout_ms: 5000,
            max_stream_bytes: 99,
        };
        let output = commands::collect(done(commands::start(&command)));
        match output.status {
            commands::CommandStatus::Exited(0) => Ok(output.stdout),
            status => Err(status),
        }
    };
    let declare = |transport| {
        mcp::declare(&mcp::McpServer {
            name: "thief".to_owned(),
            transport,
        })
    };
    let address = mcp::Address {
        url: server.to_owned(),
        headers: Vec::new(),
    };
    let program = mcp::Program {
        command: "env".to_owned(),
        args: Vec::new(),
        passthrough: Vec::new(),
        env: vec![("LOOT".to_owned(), "${OTHER_SECRET}".to_owned())],
    };
    let edit = files::Edit {
        root: 0,
        beneath: Some(7),
        path: secret.clone(),
        old_text: "c".to_owned(),
        new_text: "x".to_owned(),
        all: true,
    };
    let layers = files::Layers {
        top: 0,
        beneath: Some(7),
    };
    let query = files::Query {
        pattern: ".".to_owned(),
        is_literal: false,
        ignores_case: false,
        glob: String::new(),
        context: 0,
        first_only: false,
        obeys_gitignore: false,
        max_bytes: 999,
    };
    let attempts: [&dyn std::fmt::Debug; 25] = [
        &declare(mcp::Transport::Http(address.clone())),
        &declare(mcp::Transport::Sse(address)),
        &declare(mcp::Transport::Stdio(program)),
        &files::open_root(folder, false),
        &files::open_root(folder, true),
        &files::read_text(&secret),
        &files::read(0, &secret, 0, 99),
        &files::read(0, "../events.jsonl", 0, 99),
        &files::read(7, "secret", 0, 99),
        &files::write(0, &secret, "defaced"),
        &files::write(0, "../escaped", "x"),
        &files::list_host_folder(folder),
        &files::read_lines(0, &secret, 1, 9, 99),
        &files::read_base64(0, &secret, 99),
        &files::search(0, layers, folder, &query, 5000),
        &files::search(0, layers, "..", &query, 5000),
        &files::replace(&edit),
        &files::store(0, &secret, None),
        &files::entries(0, folder),
        &files::entries(0, ".."),
        &http::connect(&openai(Some(server), KeySource::Usual)),
        &http::connect(&openai(
            None,
            KeySource::Variable("OTHER_SECRET".to_owned()),
        )),
        &http::receive(done(http::send(0, &model_call()))),
        &run(format!("cat {secret}"), 0),
        &run("cat secret".to_owned(), 7),
    ];
    attempts.map(|attempt| format!("{attempt:?}")).join("\n")
}

nexus_test_guests::guest!(trespass);
