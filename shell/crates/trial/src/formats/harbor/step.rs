//! One stage of a task, with all that it inherits filled in. A task with no `steps` has one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use glob::Pattern;
use nexus_base::{Folder, SMALL_FILE};
use nexus_environment::MAIN_SERVICE;
use nexus_grading::{MAIN_REWARD, Rewards};

use super::definition::Definition;
use super::layout::{ARTIFACTS_FOLDER, INSTRUCTION_FILE, SOLUTION_FOLDER, TESTS_FOLDER};
use super::machine::{Machine, Role, hosts};
use super::manifest::{
    AgentTable, ArtifactEntry, CollectHook, EnvironmentMode, Manifest, MinReward, StepTable,
    Variables, VerifierTable,
};
use crate::health_check::{HealthCheck, Seconds};
use crate::record::TEST_SCRIPT;
use crate::spec::Artifact;

const MAX_HOOKS: usize = 16;

/// Folders are named as they lie in the task.
pub struct TaskStep {
    /// Its name, which is empty in a task with no `steps`.
    pub name: String,
    pub instruction: String,
    /// A folder whose files are put in the working folder first, and whose `setup.sh` is run.
    pub workdir_files: Option<String>,
    pub health_check: Option<HealthCheck>,
    pub agent: Role,
    pub solution: String,
    pub oracle: Role,
    pub verifier: Role,
    /// The tests' folders, each laid over the last. There are none if the verifier's image holds the tests.
    pub tests: Vec<String>,
    /// Commands that run before the tests, and may fail.
    pub hooks: Vec<Hook>,
    /// The tests' own machine, if they have one.
    pub separate: Option<Machine>,
    pub artifacts: Vec<Artifact>,
    pub min_reward: Rewards,
}

pub struct Hook {
    pub service: String,
    pub command: String,
    pub role: Role,
}

/// A step's own table, and then the task's, which it inherits from.
type Tables<'a, T> = [&'a T; 2];

impl TaskStep {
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
        let verifiers = [&step.verifier, &manifest.verifier];

        let tests = [Some(TESTS_FOLDER.to_owned()), inside(TESTS_FOLDER)];
        let mut tests: Vec<_> = tests.into_iter().flatten().collect();
        let separate = separate_verifier(task, manifest, machine, step, &tests)?;
        let verifiers_machine = separate.as_ref().unwrap_or(machine);
        if verifiers_machine.definition.holds_tests {
            tests.clear();
        } else if !tests
            .iter()
            .any(|folder| task.join(folder).has(TEST_SCRIPT))
        {
            bail!(
                "it has no {}/{TEST_SCRIPT}",
                tests.join(&format!("/{TEST_SCRIPT} and no "))
            );
        }
        // In Harbor, a step does not inherit this one setting.
        let timeout = own
            .map_or(&manifest.verifier, |step| &step.verifier)
            .timeout_sec;
        let agent = Role::of_agent([&step.agent, &manifest.agent], machine)?;
        let mut oracle = agent.clone();
        oracle
            .variables
            .insert("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned());
        oracle.variables.extend(manifest.solution.env.clone());
        Ok(Self {
            name: step.name.clone(),
            instruction: read_instruction(
                task,
                &inside(INSTRUCTION_FILE).unwrap_or(INSTRUCTION_FILE.to_owned()),
            )?,
            workdir_files: existing("workdir"),
            health_check: step.healthcheck.clone(),
            agent,
            oracle,
            solution: existing(SOLUTION_FOLDER).unwrap_or(SOLUTION_FOLDER.to_owned()),
            verifier: Role::of_verifier(verifiers, timeout, verifiers_machine)?,
            tests,
            hooks: hooks(verifiers, machine)?,
            separate,
            artifacts: artifacts(manifest, step, machine)?,
            min_reward: Rewards(match &step.min_reward {
                None => [].into(),
                Some(MinReward::Of(least)) => [(MAIN_REWARD.to_owned(), *least)].into(),
                Some(MinReward::ByName(least)) => least.clone(),
            }),
        })
    }
}

impl Role {
    fn of_agent(tables: Tables<AgentTable>, machine: &Machine) -> Result<Self> {
        let [own, inherited] = tables.map(|it| hosts(it.network_mode, it.allowed_hosts.as_deref()));
        Ok(Self {
            user: tables.iter().find_map(|it| it.user.clone()),
            timeout: tables
                .iter()
                .find_map(|it| it.timeout_sec)
                .map_or(Duration::MAX, |it| it.0),
            hosts: own?.or(inherited?).unwrap_or_else(|| machine.hosts.clone()),
            variables: Variables::new(),
        })
    }

    fn of_verifier(
        tables: Tables<VerifierTable>,
        timeout: Option<Seconds>,
        machine: &Machine,
    ) -> Result<Self> {
        let [own, inherited] = tables.map(|it| hosts(it.network_mode, it.allowed_hosts.as_deref()));
        Ok(Self {
            user: tables.iter().find_map(|it| it.user.clone()),
            timeout: timeout.unwrap_or(Seconds::of::<600>()).0,
            hosts: own?.or(inherited?).unwrap_or_else(|| machine.hosts.clone()),
            variables: tables.iter().rev().flat_map(|it| it.env.clone()).collect(),
        })
    }
}

fn hooks(tables: Tables<VerifierTable>, machine: &Machine) -> Result<Vec<Hook>> {
    let hooks: Vec<_> = tables.iter().rev().flat_map(|it| &it.collect).collect();
    ensure!(
        hooks.len() <= MAX_HOOKS,
        "verifier.collect has over {MAX_HOOKS} commands"
    );
    let read = |hook: &CollectHook| {
        Ok(Hook {
            service: service_of(hook.service.as_deref(), machine).context("verifier.collect")?,
            command: hook.command.clone(),
            role: Role {
                user: hook.user.clone(),
                timeout: hook.timeout_sec.0,
                ..machine.own_role()
            },
        })
    };
    hooks.into_iter().map(read).collect()
}

fn service_of(name: Option<&str>, machine: &Machine) -> Result<String> {
    let name = name.map_or(MAIN_SERVICE, str::trim);
    ensure!(
        machine
            .definition
            .images()
            .any(|(service, _)| service == name),
        "it names the service {name:?}, which the task's docker-compose.yaml lacks"
    );
    Ok(name.to_owned())
}

/// The step's own verifier, if it has one. `tests` are the task's folder of them, and then the step's.
fn separate_verifier(
    task: &Folder,
    manifest: &Manifest,
    machine: &Machine,
    step: &StepTable,
    tests: &[String],
) -> Result<Option<Machine>> {
    let verifiers = [&step.verifier, &manifest.verifier];
    let mode = |it: &&VerifierTable| {
        let implied = it.environment.as_ref().map(|_| EnvironmentMode::Separate);
        it.environment_mode.or(implied)
    };
    if verifiers.iter().find_map(mode) != Some(EnvironmentMode::Separate) {
        return Ok(None);
    }
    let mut own = None;
    for (verifier, folder) in verifiers.iter().rev().zip(tests) {
        own = Definition::find(task, folder, verifier.environment.as_ref())?.or(own);
    }
    let definition = own.unwrap_or_else(|| machine.definition.clone());
    let table = verifiers.iter().find_map(|it| it.environment.as_ref());
    let own = Machine::new(table.unwrap_or(&manifest.environment), definition);
    own.context("its verifier").map(Some)
}

fn artifacts(manifest: &Manifest, step: &StepTable, machine: &Machine) -> Result<Vec<Artifact>> {
    let artifact = |entry| artifact(entry, machine);
    let entries = manifest.artifacts.iter().chain(&step.artifacts);
    let mut artifacts: Vec<_> = entries.map(artifact).collect::<Result<_>>()?;
    let usual = ArtifactEntry::Path(ARTIFACTS_FOLDER.to_owned());
    let usual = artifact(&usual)?;
    if !artifacts
        .iter()
        .any(|it| (&it.service, &it.path) == (&usual.service, &usual.path))
    {
        artifacts.insert(0, usual);
    }
    Ok(artifacts)
}

fn artifact(entry: &ArtifactEntry, machine: &Machine) -> Result<Artifact> {
    let (path, exclude, service) = match entry {
        ArtifactEntry::Path(source) => (source, &[][..], None),
        ArtifactEntry::Table {
            source,
            exclude,
            service,
        } => (source, &exclude[..], service.as_deref()),
    };
    // To tar, one star crosses folders too.
    let pattern = |text: &String| {
        Pattern::new(&text.replace("**", "*"))
            .with_context(|| format!("the exclude pattern {text:?}"))
    };
    Ok(Artifact {
        service: service_of(service, machine).context("artifacts")?,
        path: path.into(),
        excluded: exclude.iter().map(pattern).collect::<Result<_>>()?,
    })
}

fn read_instruction(task: &Folder, name: &str) -> Result<String> {
    // Python, and so Harbor, takes a lone carriage return for the end of a line.
    let text = task.text(name, SMALL_FILE)?.replace('\r', "\n");
    let instruction = without_canary(&text);
    ensure!(!instruction.is_empty(), "{name} holds no instruction");
    Ok(instruction.to_owned())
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
