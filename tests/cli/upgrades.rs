//! A recording under an engine other than the one that made it.

use std::path::PathBuf;

use crate::prelude::*;

const FALLBACK: &str = "the result is read from the journal";

struct Recorded {
    lab: Lab,
    bundle: PathBuf,
    printed: String,
}

impl Recorded {
    fn of(agent: &Agent) -> Self {
        let lab = Lab::new();
        let printed = lab.run(&["--record=tapes"], agent).exits(0).stdout.clone();
        let bundle = lab.list("tapes").remove(0);
        Self {
            lab,
            bundle,
            printed,
        }
    }

    fn replace(self, file: &str, from: &str, to: &str) -> Self {
        self.lab.edit(self.bundle.join(file), |text| {
            assert_has(&text, &[from]);
            text.replace(from, to)
        });
        self
    }

    fn by_another_engine(self) -> Self {
        self.replace(
            "journal/header.json",
            r#""engine": ""#,
            r#""engine": "older "#,
        )
    }

    /// As if that engine had a tool that this one lacks.
    fn on_another_course(self) -> Self {
        self.replace("journal/events.jsonl", "check_file_size", "weigh_file")
    }

    fn replay(&self) -> Ran {
        self.lab
            .nexus(&["eval", "replay", self.bundle.to_str().unwrap()])
    }
}

fn lister() -> Agent {
    Agent::new("agent.react", json!({ "system_prompt": "Count the jars." }))
        .files()
        .calling([call("list_files", json!({}))])
}

#[test]
fn under_the_same_engine_a_divergence_is_an_error() {
    let recorded = Recorded::of(&lister()).on_another_course();
    recorded
        .replay()
        .fails("RUN_FAILED", &["diverged", "weigh_file"]);
}

#[test]
fn another_engine_that_keeps_the_course_says_nothing() {
    let recorded = Recorded::of(&lister()).by_another_engine();
    assert_eq!(recorded.replay().is_quiet().stdout, recorded.printed);
}

#[test]
fn another_engines_course_gives_the_same_bytes_and_grades_with_one_warning() {
    let keyed = lister().with("llm.openai", json!({ "api_key": "inline-key-123" }));
    for agent in [lister(), keyed] {
        let recorded = Recorded::of(&agent).by_another_engine().on_another_course();
        for ran in [
            recorded.replay(),
            recorded.lab.run(&["--replay=tapes"], &agent),
        ] {
            assert_eq!(ran.warns(&[FALLBACK]).stdout, recorded.printed);
            assert_eq!(ran.stderr.lines().count(), 1, "{ran}");
        }
        let grade = || recorded.lab.nexus(&["eval", "run", "--cases-dir=tapes"]);
        grade().exits(0).warns(&[FALLBACK]);
        let wrong =
            json!({ "deterministic": [{ "kind": "tool_not_called", "tool": "list_files" }] });
        recorded
            .lab
            .edit(recorded.bundle.join("assertions.yaml"), |_| {
                wrong.to_string()
            });
        grade().exits(1);
    }
}

#[test]
fn an_edit_to_the_config_or_the_input_is_never_put_down_to_the_engine() {
    for (file, from, to) in [
        ("input/config.yaml", "jars", "tins"),
        ("input/inputs.yaml", "pantry", "cellar"),
    ] {
        let edited = Recorded::of(&lister())
            .by_another_engine()
            .replace(file, from, to);
        edited.replay().fails("RUN_FAILED", &["diverged", to]);
    }
}

#[test]
fn a_damaged_effect_is_never_put_down_to_the_engine() {
    let damaged = Recorded::of(&lister()).by_another_engine().replace(
        "journal/events.jsonl",
        r#"{"Ok":[]}"#,
        "7",
    );
    damaged
        .replay()
        .fails("RUN_FAILED", &["journal line", "malformed"]);
}

#[test]
fn the_users_part_of_a_tools_description_binds() {
    let agent = Agent::react()
        .with(
            "agent.subagent",
            json!({ "tool_description": "ALWAYS use it." }),
        )
        .with(
            "tool.shell",
            json!({ "sandbox": { "allowed_commands": ["uname"] } }),
        )
        .calling([]);
    for (from, to) in [("ALWAYS", "NEVER"), ("uname", "curl")] {
        let edited = Recorded::of(&agent).replace("input/config.yaml", from, to);
        edited
            .replay()
            .fails("RUN_FAILED", &["tool descriptions", to]);
    }
}

#[test]
fn looking_at_the_clock_does_not_bind() {
    let recorded = Recorded::of(&lister().with("gate.rate_limiter", json!({})));
    let recorded = recorded.replace("journal/events.jsonl", "effect.elapsed", "effect.time_left");
    assert_eq!(recorded.replay().is_quiet().stdout, recorded.printed);
}

#[test]
fn the_recorded_fuel_and_memory_do_not_starve_a_hungrier_engine() {
    let recorded = Recorded::of(&lister())
        .replace("journal/header.json", "1000000000000", "1")
        .replace("journal/header.json", "536870912", "1");
    assert_eq!(recorded.replay().is_quiet().stdout, recorded.printed);
}
