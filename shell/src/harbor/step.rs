//! One stage of a task, with all that it inherits filled in. A task with no `steps` has one.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::machine::{ImageSource, Machine, hosts};
use super::manifest::{
    Artifact, EnvironmentMode, HealthCheck, Manifest, MinReward, Seconds, StepTable, UserName,
    Variables, VerifierTable,
};
use super::rewards::{MAIN_REWARD, Rewards};
use super::{INSTRUCTION_FILE, SOLUTION_FOLDER, TEST_SCRIPT, TESTS_FOLDER};
use crate::folder::{Folder, SMALL_FILE};
use crate::sandbox::Hosts;

/// Folders are named as they lie in the task.
pub struct Step {
    /// Empty in a task with no `steps`.
    pub name: String,
    pub instruction: String,
    /// Its files are put in the working folder first, and its `setup.sh` is run.
    pub workdir_files: Option<String>,
    pub health_check: Option<HealthCheck>,
    pub agent: Role,
    pub solution: String,
    pub oracle: Role,
    pub verifier: Role,
    /// Each is laid over the last. There are none if the verifier's image holds the tests.
    pub tests: Vec<String>,
    /// Commands that run before the tests, and may fail.
    pub hooks: Vec<(String, Role)>,
    pub separate: Option<SeparateVerifier>,
    pub min_reward: Rewards,
}

/// How one party's commands run.
#[derive(Clone)]
pub struct Role {
    /// The image's own, if `None`.
    pub user: Option<UserName>,
    pub timeout: Duration,
    pub hosts: Hosts,
    /// Beside the machine's.
    pub variables: Variables,
}

pub struct SeparateVerifier {
    pub machine: Machine,
    /// All that it gets of the agent's machine, beside `/logs/artifacts`.
    pub artifacts: Vec<PathBuf>,
}

impl Step {
    pub(super) fn read(
        task: &Folder,
        manifest: &Manifest,
        machine: &Machine,
        own: Option<&StepTable>,
    ) -> Result<Self> {
        let blank = StepTable::default();
        let step = own.unwrap_or(&blank);
        let inside = |part: &str| own.map(|step| format!("steps/{}/{part}", step.name));
        let existing = |part| inside(part).filter(|path| task.has(path));
        let instruction = inside(INSTRUCTION_FILE).unwrap_or(INSTRUCTION_FILE.to_owned());

        // Python, and so Harbor, takes a lone carriage return for the end of a line.
        let text = task.text(&instruction, SMALL_FILE)?.replace('\r', "\n");
        ensure!(
            !without_canary(&text).is_empty(),
            "{instruction} holds no instruction"
        );

        let mut tests: Vec<_> = [Some(TESTS_FOLDER.to_owned()), inside(TESTS_FOLDER)]
            .into_iter()
            .flatten()
            .collect();
        let separate = separate_verifier(task, manifest, machine, step, &mut tests)?;
        ensure!(
            tests.is_empty()
                || tests
                    .iter()
                    .any(|folder| task.join(folder).has(TEST_SCRIPT)),
            "it has no {}/{TEST_SCRIPT}",
            tests.last().map_or("", String::as_str)
        );

        let (agents, verifiers) = (
            [&step.agent, &manifest.agent],
            [&step.verifier, &manifest.verifier],
        );
        let [step_hosts, task_hosts] =
            agents.map(|it| hosts(it.network_mode, it.allowed_hosts.as_deref()));
        let agent = Role {
            user: agents.iter().find_map(|it| it.user.clone()),
            timeout: agents
                .iter()
                .find_map(|it| it.timeout_sec)
                .map_or(Duration::MAX, |it| it.0),
            hosts: step_hosts?
                .or(task_hosts?)
                .unwrap_or_else(|| machine.hosts.clone()),
            variables: Variables::new(),
        };
        let [step_hosts, task_hosts] =
            verifiers.map(|it| hosts(it.network_mode, it.allowed_hosts.as_deref()));
        let verifiers_machine = separate
            .as_ref()
            .map_or(machine, |separate| &separate.machine);
        // In Harbor, a step does not inherit this one setting.
        let timeout = own
            .map_or(&manifest.verifier, |step| &step.verifier)
            .timeout_sec;
        let verifier = Role {
            user: verifiers.iter().find_map(|it| it.user.clone()),
            timeout: timeout.unwrap_or(Seconds::of::<600>()).0,
            hosts: step_hosts?
                .or(task_hosts?)
                .unwrap_or_else(|| verifiers_machine.hosts.clone()),
            variables: verifiers
                .iter()
                .rev()
                .flat_map(|it| it.env.clone())
                .collect(),
        };
        let collect: Vec<_> = verifiers
            .iter()
            .rev()
            .flat_map(|it| it.collect.clone())
            .collect();
        ensure!(
            collect
                .iter()
                .all(|hook| hook.service.as_ref().is_none_or(|name| name == "main")),
            "verifier.collect names a service, and nexus runs one container; run this task with Harbor itself"
        );
        Ok(Self {
            name: step.name.clone(),
            instruction: without_canary(&text).to_owned(),
            workdir_files: existing("workdir"),
            health_check: step.healthcheck.clone(),
            oracle: Role {
                variables: [("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())]
                    .into_iter()
                    .chain(manifest.solution.env.clone())
                    .collect(),
                ..agent.clone()
            },
            agent,
            solution: existing(SOLUTION_FOLDER).unwrap_or(SOLUTION_FOLDER.to_owned()),
            verifier,
            tests,
            hooks: collect
                .into_iter()
                .map(|hook| {
                    let role = Role {
                        user: hook.user,
                        timeout: hook.timeout_sec.0,
                        ..machine.own_role()
                    };
                    (hook.command, role)
                })
                .collect(),
            separate,
            min_reward: Rewards(match &step.min_reward {
                None => [].into(),
                Some(MinReward::Of(least)) => [(MAIN_REWARD.to_owned(), *least)].into(),
                Some(MinReward::ByName(least)) => least.clone(),
            }),
        })
    }
}

/// Empties `tests` if the verifier has an image of its own, which then holds them.
fn separate_verifier(
    task: &Folder,
    manifest: &Manifest,
    machine: &Machine,
    step: &StepTable,
    tests: &mut Vec<String>,
) -> Result<Option<SeparateVerifier>> {
    let verifiers = [&step.verifier, &manifest.verifier];
    let mode = |it: &&VerifierTable| {
        let implied = it.environment.as_ref().map(|_| EnvironmentMode::Separate);
        it.environment_mode.or(implied)
    };
    if verifiers.iter().find_map(mode) != Some(EnvironmentMode::Separate) {
        return Ok(None);
    }
    let mut own_image = None;
    for (verifier, context) in verifiers.iter().rev().zip(&*tests) {
        own_image = ImageSource::find(task, context, verifier.environment.as_ref())?.or(own_image);
    }
    let (image, upload) = match own_image {
        Some(image) => {
            tests.clear();
            (image, None)
        }
        None => (machine.image.clone(), machine.upload.clone()),
    };
    let table = verifiers.iter().find_map(|it| it.environment.as_ref());
    let artifacts = manifest.artifacts.iter().chain(&step.artifacts);
    let path = |(Artifact::Path(source) | Artifact::Table { source }): &Artifact| source.into();
    Ok(Some(SeparateVerifier {
        machine: Machine::new(table.unwrap_or(&manifest.environment), image, upload)
            .context("its verifier")?,
        artifacts: artifacts.map(path).collect(),
    }))
}

/// Leading comments that mark the text as benchmark data are not for the agent.
fn without_canary(text: &str) -> &str {
    let is_canary = |line: &&str| {
        let line = line.trim().to_ascii_lowercase();
        let is_comment = line.starts_with('#') || line.starts_with("<!--") && line.ends_with("-->");
        is_comment && line.contains("canary")
    };
    let lines = text.split_inclusive('\n').skip_while(is_canary);
    let kept: usize = lines
        .skip_while(|line| line.trim().is_empty())
        .map(str::len)
        .sum();
    &text[text.len() - kept..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_leading_canaries_go() {
        let text = "# A CANARY\n <!-- canary 1 --> \n\n  Do it.\n# canary\n";
        assert_eq!(without_canary(text), "  Do it.\n# canary\n");
        assert_eq!(without_canary("# Title\n# canary"), "# Title\n# canary");
        assert_eq!(without_canary("Feed the canary."), "Feed the canary.");
    }
}
