//! What a run of the binary gave, and checks on that.

use std::fs;
use std::process::Child;
use std::sync::LazyLock;

use serde_json::Value;

use super::repository;

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    let text = text.as_ref();
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

/// Checks a message of schema 2 against the JSON Schema in the docs.
#[track_caller]
pub fn assert_in_protocol(message: &Value) {
    static SCHEMA: LazyLock<jsonschema::Validator> =
        LazyLock::new(|| jsonschema::validator_for(&protocol_schema()).unwrap());
    assert!(SCHEMA.is_valid(message), "{message:.3000}");
}

pub fn protocol_schema() -> Value {
    serde_json::from_str(
        &fs::read_to_string(repository().join("docs/protocol.schema.json")).unwrap(),
    )
    .unwrap()
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            out,
            "exit {}\nstdout: {:.3000}\nstderr: {:.3000}",
            self.status, self.stdout, self.stderr
        )
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout,
            stderr,
        }
    }

    /// Also checks that it is one line, and that it agrees with the exit status.
    #[track_caller]
    pub fn response(&self) -> Value {
        assert!(
            self.stdout.ends_with('\n') && self.stdout.lines().count() == 1,
            "{self}"
        );
        let response: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(response["error"].is_null(), self.status == 0, "{self}");
        if response["schema"] == 2 {
            assert_in_protocol(&response);
        }
        response
    }

    /// Trials are printed as they end, so their order is not fixed.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines = Vec::from_iter(self.stdout.lines());
        lines.sort_unstable();
        lines
    }

    pub fn session_id(&self) -> String {
        self.response()["session_id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    #[track_caller]
    pub fn answers(&self, answer: &str) -> &Self {
        assert_eq!(
            self.exits(0).response()["final_assistant_message"],
            answer,
            "{self}"
        );
        self
    }

    #[track_caller]
    pub fn fails(&self, code: &str, parts: &[&str]) -> &Self {
        let response = self.response();
        assert_eq!(response["error"]["code"], code, "{self}");
        assert_eq!(response["final_assistant_message"], "", "{self}");
        assert_has(response["error"]["message"].as_str().unwrap(), parts);
        self
    }

    #[track_caller]
    pub fn warns(&self, parts: &[&str]) -> &Self {
        assert_has(&self.stderr, parts);
        self
    }

    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        assert_eq!(self.stderr, "");
        self
    }

    #[track_caller]
    pub fn results(&self) -> Vec<String> {
        let response = self.response();
        response["tool_calls"]
            .as_array()
            .unwrap()
            .iter()
            .map(|call| call["result_summary"].as_str().unwrap().to_owned())
            .collect()
    }
}
