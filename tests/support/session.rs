//! Plays the harness of a session.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout};

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, assert_in_protocol};

pub struct Session {
    pub child: Child,
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    /// All that nexus has written.
    pub lines: Vec<String>,
}

impl Lab {
    pub fn session(&self, flags: &[&str], request: &Value) -> Session {
        let mut child = self
            .command(&[&["eval", "session"], flags].concat())
            .spawn()
            .unwrap();
        let mut session = Session {
            stdin: child.stdin.take(),
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
            lines: Vec::new(),
        };
        session.send(request);
        session
    }
}

impl Session {
    /// Nexus may have gone, which its last line then explains.
    pub fn send(&mut self, line: impl ToString) {
        drop(
            self.stdin
                .as_mut()
                .unwrap()
                .write_all((line.to_string() + "\n").as_bytes()),
        );
    }

    pub fn hang_up(&mut self) {
        self.stdin = None;
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        let line = self.lines.push_mut(String::new());
        self.stdout.read_line(line).unwrap();
        let line = serde_json::from_str(line).unwrap();
        assert_in_protocol(&line);
        line
    }

    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        let line = self.read();
        assert_eq!(line["type"], kind, "{line}");
        line
    }

    /// The last line's response, as if inspect mode had printed it.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let response = self.expect("response")["response"].take();
        self.conclude(&response)
    }

    /// Replies to each line, and gives all that nexus wrote too.
    #[track_caller]
    pub fn play(mut self, mut reply: impl FnMut(&Value) -> Value) -> (Ran, Vec<String>) {
        loop {
            let line = self.read();
            if line["type"] == "response" {
                let lines = std::mem::take(&mut self.lines);
                return (self.conclude(&line["response"]), lines);
            }
            let reply = reply(&line);
            assert_in_protocol(&reply);
            self.send(reply);
        }
    }

    #[track_caller]
    fn conclude(self, response: &Value) -> Ran {
        assert_eq!(
            self.stdout.lines().count(),
            0,
            "a line follows the response"
        );
        Ran {
            stdout: format!("{response}\n"),
            ..Ran::of(self.child)
        }
    }
}

pub fn result_for(call: &Value, content: impl ToString) -> Value {
    json!({ "type": "tool_result", "id": call["id"], "content": content.to_string() })
}

pub fn user_says(content: &str) -> Value {
    json!({ "type": "user", "content": content })
}

pub fn end() -> Value {
    json!({ "type": "end" })
}
