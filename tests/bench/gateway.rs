//! What the gateway adds to a call, and how its journal grows. The program is this benchmark itself.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::lab::{KEY, Lab};
use crate::row;
use crate::server::{Reply, Server};
use crate::timing::median;
use crate::wire::{Said, Wire};

/// The first argument, when the benchmark runs as the client.
pub const AS_CLIENT: &str = "--as-client";
const CALLS: usize = 1000;
const ROUNDS: usize = 7;

/// Makes calls on one connection, and prints the median time to a reply's first line.
pub fn client(arguments: &[String]) {
    let [calls, bytes] = [0, 1].map(|at| arguments[at].parse::<usize>().unwrap());
    let (streams, grows) = (arguments[2] == "streams", arguments[2] == "grows");
    let [url, key] = ["OPENAI_BASE_URL", "OPENAI_API_KEY"].map(|name| std::env::var(name).unwrap());
    let socket = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
    socket.set_nodelay(true).unwrap();
    let message = |role, text: &str| json!({ "role": role, "content": text }).to_string() + ",";
    let mut history =
        String::from_iter((0..bytes / 1000).map(|it| message("user", &format!("{it:1000}"))));
    let mut reader = BufReader::new(&socket);
    let time = |number| {
        let asked = message("user", &format!("Step {number:100}"));
        let messages = format!("{history}{}", asked.trim_end_matches(','));
        let body = format!(r#"{{"model":"model-a","stream":{streams},"messages":[{messages}]}}"#);
        let head = format!(
            "authorization: Bearer {key}\r\ncontent-length: {}",
            body.len()
        );
        let request =
            format!("POST /v1/chat/completions HTTP/1.1\r\nhost: model\r\n{head}\r\n\r\n{body}");
        let (start, mut first, mut line) = (Instant::now(), None, String::new());
        (&socket).write_all(request.as_bytes()).unwrap();
        while if streams {
            line != "0\r\n"
        } else {
            first.is_none()
        } {
            line.clear();
            assert_ne!(reader.read_line(&mut line).unwrap(), 0);
            assert!(
                !line.starts_with("HTTP/") || line.contains(" 200 "),
                "{line}"
            );
            first = first.or_else(|| line.contains("choices").then(|| start.elapsed()));
        }
        if grows {
            history += &(asked + &message("assistant", "Done."));
        }
        first.unwrap().as_secs_f64() * 1e3
    };
    print!("{}", median((0..calls).map(time).collect()));
}

fn model() -> Server {
    let said = Said::text("Done.");
    let (whole, stream) = (
        Reply::ok(format!("{}\n", Wire::Chat.body(&said))),
        Wire::Chat.stream(&said),
    );
    Server::answering(move |body| {
        if body["stream"] == true {
            &stream
        } else {
            &whole
        }
        .clone()
    })
}

/// Runs the client as the agent of a case, and gives what it printed.
fn through_gateway(lab: &Lab, arguments: [&str; 3], flags: &[&str]) -> String {
    let command = Value::from_iter(["/agent/client", AS_CLIENT].into_iter().chain(arguments));
    let own = std::env::current_exe().unwrap().display().to_string();
    lab.write("program.yaml", json!({ "command": command, "mounts": { "/agent/client": own } }).to_string())
        .write("cases/rows.csv", "id\nt\n")
        .write("cases/suite.yaml", "{dataset: rows.csv, id: '{{id}}', input: Go., deterministic: [{kind: final_answer, equals: Done.}]}");
    let usual = [
        "--live",
        "--agent-program=program.yaml",
        "--model=openai/model-a",
        "--timeout=20m",
        "--allow-read",
        &own,
    ];
    lab.grade(&[&usual, flags].concat()).0.exits(0);
    lab.last_report("trials/t/1/program.txt")
}

pub fn costs() {
    let server = model();
    let lab = Lab::served_by(&server);
    for (work, bytes, mode) in [
        ("A call of 1 KB through the gateway", "1000", "whole"),
        ("The first event of such a stream", "1000", "streams"),
        ("A call with a history of 100 KB", "100000", "whole"),
    ] {
        let arguments = [&CALLS.to_string(), bytes, mode];
        let mut direct = Command::new(std::env::current_exe().unwrap());
        direct
            .arg(AS_CLIENT)
            .args(arguments)
            .env("OPENAI_BASE_URL", server.url())
            .env("OPENAI_API_KEY", KEY);
        let round = |_| {
            server.forget();
            let direct = String::from_utf8(direct.output().unwrap().stdout).unwrap();
            [direct, through_gateway(&lab, arguments, &[])]
                .map(|it| it.parse::<f64>().unwrap())
                .into()
        };
        let (direct, through): (Vec<f64>, Vec<f64>) = (0..ROUNDS).map(round).unzip();
        let (direct, through) = (median(direct), median(through));
        let measured = format!(
            "{through:.2} ms, {:.2} ms more than a direct one",
            through - direct
        );
        row(
            work,
            &measured,
            "at most 1 ms more",
            through - direct <= 1.0,
        );
    }

    let [short, long] = ["200", "2000"].map(|calls| {
        let lab = Lab::served_by(&server);
        through_gateway(&lab, [calls, "1000", "grows"], &["--keep-sessions=kept"]);
        server.forget();
        lab.read(lab.list("kept")[0].join("journal/events.jsonl"))
            .len() as f64
    });
    let measured = format!(
        "{:.1} MB, {:.1} times that of 200",
        long / 1e6,
        long / short
    );
    row(
        "The journal of 2,000 calls with a growing history",
        &measured,
        "at most 11 times",
        long / short <= 11.0,
    );
}
