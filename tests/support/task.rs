//! Writes Harbor tasks, which run in a small image that `--image` puts in place of their own.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::agent::{Agent, sh};
use crate::image::{Image, Layer};
use crate::lab::{Lab, Ran};

impl Lab {
    pub fn with_task_image(self) -> Self {
        self.with_task_image_of(json!({ "WorkingDir": "/app" }))
    }

    pub fn with_task_image_of(self, settings: Value) -> Self {
        let files = Layer::for_tasks()
            .file("app/jam", "plum\n")
            .file("tests/of-image", "");
        self.with_image_for_all_tasks(Image::of([files]).with(settings))
    }

    pub fn with_image_for_all_tasks(self, image: Image) -> Self {
        image.write(&self, "image");
        self.env("NEXUS_EVAL_IMAGE", "image")
    }

    /// Its tests give 1 if the `condition` holds, and 0 if not.
    pub fn task(&self, id: &str, manifest: &str, solution: &str, condition: &str) -> &Self {
        self.task_with_tests(id, manifest, solution, &rewarding(condition))
    }

    pub fn task_with_tests(&self, id: &str, manifest: &str, solution: &str, tests: &str) -> &Self {
        self.write(&format!("cases/{id}/task.toml"), manifest)
            .write(
                &format!("cases/{id}/instruction.md"),
                "# A canary\n\nMake tea.\n",
            )
            .write(
                &format!("cases/{id}/environment/Dockerfile"),
                "FROM scratch\n",
            )
            .write(&format!("cases/{id}/solution/solve.sh"), solution)
            .write(&format!("cases/{id}/tests/test.sh"), tests)
    }

    pub fn script(&self, name: &str, text: &str) -> &Self {
        self.write(name, format!("#!/bin/sh\n{text}\n"));
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Has an agent work on the tasks with this one command.
    pub fn attempt(&self, command: &str, flags: &[&str]) -> (Ran, Value) {
        let agent = Agent::react().shell().calling([sh(command)]);
        self.write("agent.yaml", agent.0.to_string());
        self.grade(&[&["--live", "--agent=agent.yaml"], flags].concat())
    }

    /// Runs the solutions, and gives each trial's score, or its message if it ended in an error.
    pub fn solve(&self, flags: &[&str]) -> (Ran, Value) {
        let (ran, report) = self.grade(&[&["--live", "--oracle"], flags].concat());
        (ran, scores(&report))
    }
}

pub fn rewarding(condition: &str) -> String {
    format!("if {condition}; then r=1; else r=0; fi; echo $r > /logs/verifier/reward.txt")
}

/// By case, its last trial's score, or its message if it ended in an error.
pub fn scores(report: &Value) -> Value {
    let score = |trial: &Value| match &trial["score"] {
        score if score.is_null() || trial["status"] == "error" => {
            trial["assertions"][0]["message"].clone()
        }
        score => score.clone(),
    };
    let trials = report["cases"].as_array().into_iter().flatten();
    trials
        .map(|trial| (trial["case_id"].as_str().unwrap(), score(trial)))
        .collect()
}

/// Each is a case, and a part of the error that it ended in.
#[track_caller]
pub fn assert_errors(scores: &Value, expected: &[(&str, &str)]) {
    for (id, part) in expected {
        assert!(
            scores[id]
                .as_str()
                .is_some_and(|cause| cause.contains(part)),
            "{id}: {part:?} in {scores:#}"
        );
    }
}
