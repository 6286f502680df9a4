//! The files of a task, and the folders that it has in its container.

use nexus_environment::checks::RESULTS_FOLDER;

use crate::spec::AGENT_FOLDER;

pub const TASK_FILE: &str = "task.toml";
pub const ARTIFACTS_FOLDER: &str = "/logs/artifacts";
pub const LOG_FOLDERS: [&str; 3] = [AGENT_FOLDER, RESULTS_FOLDER, ARTIFACTS_FOLDER];
pub const INSTRUCTION_FILE: &str = "instruction.md";
pub const ENVIRONMENT_FOLDER: &str = "environment";
pub const SOLUTION_FOLDER: &str = "solution";
pub const TESTS_FOLDER: &str = "tests";

/// The parts of any task that bear on a trial.
pub const PARTS: [&str; 6] = [
    TASK_FILE,
    INSTRUCTION_FILE,
    ENVIRONMENT_FOLDER,
    TESTS_FOLDER,
    "steps",
    SOLUTION_FOLDER,
];

/// Whether a path in a task is part of its reference solution, or of a step's.
pub fn is_of_solution(path: &str) -> bool {
    lies_in(SOLUTION_FOLDER, path)
}

pub fn is_of_tests(path: &str) -> bool {
    lies_in(TESTS_FOLDER, path)
}

fn lies_in(folder: &str, path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    matches!(parts[..], ["steps", _, name, ..] | [name, ..] if name == folder)
}

/// The reference solution bears only on the oracle.
pub fn bears_on_trial(path: &str, by_oracle: bool) -> bool {
    by_oracle || !is_of_solution(path)
}
