//! Writes agent programs in bash, which any task's image has.

use serde_json::{Value, json};

use crate::lab::{Lab, Ran};
use crate::server::Server;

pub const PROGRAM: &str = "--agent-program=agent/program.yaml";
pub const MODEL: &str = "--model=openai/model-a";

/// `ask 'METHOD PATH' BODY [HEADER]` prints the gateway's whole answer. `chat [WORDS]` is a plain call.
pub const CLIENT: &str = r#"
ask() {
    local url=${OPENAI_BASE_URL#http://} LC_ALL=C
    url=${url%/v1}
    {
        printf '%s HTTP/1.0\r\n%s\r\ncontent-length: %s\r\n\r\n%s' "$1" "${3:-authorization: Bearer $OPENAI_API_KEY}" ${#2} "$2" >&9
        cat <&9
    } 9<>/dev/tcp/${url/://}
}
chat() { ask 'POST /v1/chat/completions' '{"model":"model-a","messages":[{"role":"user","content":"'"${1:-Hi}"'"}]}'; }
answered() { [[ $(chat "$@") == "HTTP/1.0 200"* ]]; }
"#;
const SEPARATOR: &str = "--next answer--\n";

/// A task called `t` with no network, which is solved by making `/app/tea`.
pub fn one_task(server: &Server) -> Lab {
    let lab = Lab::served_by(server).with_task_image();
    lab.tea_task("");
    lab
}

impl Lab {
    pub fn tea_task(&self, manifest: &str) -> &Self {
        let manifest = format!("{manifest}\n[environment]\nnetwork_mode = \"no-network\"");
        self.task("t", &manifest, "touch tea", "test -e /app/tea")
    }

    /// A task called `t`, whose steps have the instructions `a` and `b`.
    pub fn two_step_task(&self, condition: &str) -> &Self {
        self.task(
            "t",
            "[[steps]]\nname = \"a\"\n[[steps]]\nname = \"b\"",
            "",
            condition,
        )
        .write("cases/t/steps/a/instruction.md", "a")
        .write("cases/t/steps/b/instruction.md", "b")
    }

    /// Its arguments are the instruction and the model. `keys` replace those of its description.
    pub fn program_with(&self, script: &str, keys: Value) -> &Self {
        let mut description = json!({
            "command": ["bash", "/agent/main.sh", "{{instruction}}", "{{model}}"],
            "mounts": { "/agent": "." },
        });
        for (key, value) in keys.as_object().unwrap() {
            description[key] = value.clone();
        }
        self.write("agent/program.yaml", description.to_string())
            .write("agent/main.sh", format!("{CLIENT}\n{script}"))
    }

    pub fn program(&self, script: &str) -> &Self {
        self.program_with(script, json!({}))
    }

    /// Runs the program live, and gives its first trial.
    pub fn try_program(&self, flags: &[&str]) -> (Ran, Value) {
        let has_model = flags.iter().any(|it| it.starts_with("--model"));
        let own = ["--live", PROGRAM, MODEL];
        let (ran, report) = self.grade(&[&own[..if has_model { 2 } else { 3 }], flags].concat());
        (ran, report["cases"][0].clone())
    }

    pub fn printed(&self) -> String {
        self.last_report("trials/t/1/program.txt")
    }

    /// Sends each request from a program, and gives the answers' statuses and bodies, and the trial.
    pub fn send_all(
        &self,
        requests: &[(&str, Value)],
        flags: &[&str],
    ) -> (Vec<(u16, String)>, Value) {
        let line = |(route, body): &(&str, Value)| {
            let body = body.as_str().map_or(body.to_string(), String::from);
            format!("{route}\n{body}\n")
        };
        self.write(
            "agent/requests",
            String::from_iter(requests.iter().map(line)),
        );
        self.program(&format!(
            r#"while read -r route && read -r body; do ask "$route" "$body"; printf %s '{SEPARATOR}'; done < /agent/requests"#
        ));
        let trial = self.try_program(flags).1;
        let printed = self.printed();
        let answers = printed.split_terminator(SEPARATOR).map(|answer| {
            let (head, body) = answer.split_once("\r\n\r\n").expect(answer);
            (head[9..12].parse().unwrap(), body.to_owned())
        });
        let answers = Vec::from_iter(answers);
        assert_eq!(answers.len(), requests.len(), "{printed}");
        (answers, trial)
    }

    /// The journal of the one trial under `tapes`.
    pub fn tape(&self) -> Vec<Value> {
        let agent = self.list("tapes/t").pop().unwrap();
        crate::lab::parsed_lines(&self.read(agent.join("1/step-1/journal/events.jsonl")))
    }
}
