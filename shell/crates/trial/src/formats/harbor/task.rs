//! What a task's folder says.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nexus_base::{Folder, fingerprint};
use nexus_environment::MAIN_SERVICE;
use nexus_grading::Strategy;

use super::compose::{COMPOSE_FILE, Compose};
use super::definition::{Definition, ImageSource};
use super::layout::{ENVIRONMENT_FOLDER, PARTS, TASK_FILE};
use super::machine::Machine;
use super::manifest::{Manifest, host_variable};
use super::step::TaskStep;
use crate::spec::Subfolder;

const MAX_MANIFEST_BYTES: usize = 1 << 20;
const KEYS_WITH_NO_EFFECT: [&str; 4] = ["gpu_types", "schema_version", "source", "version"];
const KEYS_OF_GRADING: [&str; 6] = [
    "artifacts",
    "metadata",
    "min_reward",
    "multi_step_reward_strategy",
    "task",
    "verifier",
];
const OTHER_COMPOSE_FILES: [&str; 3] = ["docker-compose.yml", "compose.yaml", "compose.yml"];
const MAX_OMISSIONS: usize = 10;
const MAX_STEPS: usize = 100;

pub struct HarborTask {
    pub folder: Folder,
    pub machine: Machine,
    /// Its steps, of which there is at least one.
    pub steps: Vec<TaskStep>,
    pub strategy: Strategy,
    /// What the task asks for and does not get, though it can run without.
    pub omissions: Vec<String>,
}

/// A task's description and its tags.
pub fn about(folder: &Folder) -> Result<(String, Vec<String>)> {
    let (Manifest { task, metadata, .. }, _) = read_manifest(folder)?;
    let labels = ["category", "difficulty", "tags"]
        .iter()
        .filter_map(|key| metadata.get(*key));
    let labels = labels.flat_map(|value| {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    let labels = labels.filter_map(|label| label.as_str().map(String::from));
    let tags: BTreeSet<_> = labels.chain(task.keywords).collect();
    Ok((task.description, tags.into_iter().collect()))
}

/// All of a task that bears on a trial. Its Compose files may name any of its paths.
pub fn parts(folder: &Folder) -> Vec<String> {
    let task = HarborTask::read(folder.clone());
    let named = task
        .iter()
        .flat_map(HarborTask::compose_files)
        .flat_map(Compose::paths);
    let others = named.filter(|path| !PARTS.iter().any(|part| Path::new(path).starts_with(part)));
    PARTS
        .map(String::from)
        .into_iter()
        .chain(others.cloned())
        .collect()
}

/// Reads `task.toml`, and gives the keys that Harbor does not have either, and that it passes over.
fn read_manifest(folder: &Folder) -> Result<(Manifest, Vec<String>)> {
    let text = folder.text(TASK_FILE, MAX_MANIFEST_BYTES)?;
    let mut unknown = Vec::new();
    let manifest = toml::Deserializer::parse(&text).and_then(|document| {
        serde_ignored::deserialize(document, |key| {
            unknown.push(key.to_string().replace(".?", ""))
        })
    });
    let manifest = manifest.map_err(|error| {
        let start = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let line = text[..start].matches('\n').count() + 1;
        let path = folder.path().join(TASK_FILE);
        anyhow!("{}, line {line}: {}", path.display(), error.message())
    })?;
    unknown.retain(|key| {
        !key.starts_with("task.")
            && !KEYS_WITH_NO_EFFECT.contains(&key.rsplit('.').next().unwrap_or_default())
    });
    Ok((manifest, unknown))
}

impl HarborTask {
    /// Refuses a task that needs what nexus cannot give.
    pub fn read(folder: Folder) -> Result<Self> {
        Self::read_under(folder.clone(), &folder)
    }

    /// Reads it as the `task.toml` in another folder has it.
    pub fn read_under(folder: Folder, other: &Folder) -> Result<Self> {
        let (manifest, unknown_keys) = read_manifest(other)?;
        ensure!(
            !folder.has("trajectory.json"),
            "it continues the conversation in trajectory.json, which nexus cannot load; run this task with Harbor itself"
        );
        let table = &manifest.environment;
        let definition = Definition::find(&folder, ENVIRONMENT_FOLDER, Some(table))?.context(
            "it has no image; add environment/Dockerfile, or set environment.docker_image",
        )?;
        let machine = Machine::new(table, definition)?;

        ensure!(
            manifest.steps.len() <= MAX_STEPS,
            "it has over {MAX_STEPS} steps"
        );
        let mut steps = Vec::new();
        for step in &manifest.steps {
            let name = &step.name;
            ensure!(
                !name.is_empty() && !name.starts_with('.') && !name.contains('/'),
                "a step's name must be that of a folder in steps/, and not {name:?}"
            );
            let read = TaskStep::read(&folder, &manifest, &machine, Some(step));
            steps.push(read.with_context(|| format!("step {name}"))?);
        }
        if steps.is_empty() {
            steps.push(TaskStep::read(&folder, &manifest, &machine, None)?);
        }
        let ignored = |key| format!("{TASK_FILE} has the unknown key `{key}`, which is ignored");
        let mut omissions = Vec::from_iter(unknown_keys.iter().take(MAX_OMISSIONS).map(ignored));
        let environment = folder.join(ENVIRONMENT_FOLDER);
        let misnamed = OTHER_COMPOSE_FILES.iter().find(|it| environment.has(it));
        if let Some(name) = misnamed.filter(|_| !environment.has(COMPOSE_FILE)) {
            omissions.push(format!(
                "{name} is ignored, as in Harbor; name it {COMPOSE_FILE}"
            ));
        }
        Ok(Self {
            omissions,
            folder,
            machine,
            steps,
            strategy: manifest.multi_step_reward_strategy,
        })
    }

    /// What is kept with a snapshot, to grade it again as it was graded.
    pub fn parts_of_tests(&self) -> Vec<String> {
        let folders = self
            .steps
            .iter()
            .flat_map(|step| step.tests.iter().cloned());
        BTreeSet::from_iter(folders.chain([TASK_FILE.to_owned()]))
            .into_iter()
            .collect()
    }

    /// A digest of all in `task.toml` that may have borne on whoever did the work.
    pub fn digest_of_settings(&self, by_oracle: bool) -> Result<String> {
        let mut table: toml::Table =
            toml::from_str(&self.folder.text(TASK_FILE, MAX_MANIFEST_BYTES)?)?;
        let bears = |key: &str, _: &mut _| {
            !KEYS_OF_GRADING.contains(&key)
                && !KEYS_WITH_NO_EFFECT.contains(&key)
                && (by_oracle || key != "solution")
        };
        table.retain(bears);
        let steps = table.get_mut("steps").and_then(toml::Value::as_array_mut);
        let steps = steps
            .into_iter()
            .flatten()
            .filter_map(toml::Value::as_table_mut);
        steps.for_each(|step| step.retain(bears));
        Ok(fingerprint::<16>(&serde_json::to_string(&table)?))
    }

    pub fn solution_of(&self, step: usize) -> Option<Subfolder> {
        Some(Subfolder(
            self.folder.clone(),
            self.steps.get(step)?.solution.clone(),
        ))
    }

    /// The host's variables that it names.
    pub fn host_variables(&self) -> Vec<String> {
        let roles = self
            .steps
            .iter()
            .flat_map(|step| [&step.oracle, &step.verifier]);
        let tables = roles
            .map(|role| &role.variables)
            .chain(self.machines().map(|machine| &machine.variables));
        let values = tables.flat_map(|table| table.values());
        let of_compose = self
            .compose_files()
            .flat_map(|it| it.host_variables.iter().cloned());
        let named = values.filter_map(|value| Some(host_variable(value)?.0.to_owned()));
        named.chain(of_compose).collect()
    }

    /// Each of its images, with what tells it from the others: nothing for the agent's own.
    pub fn images(&self) -> Vec<(String, &ImageSource)> {
        let mut images = Vec::<(_, &ImageSource)>::new();
        for Machine { definition, .. } in self.machines() {
            for (service, image) in definition.images() {
                let label = match (definition.holds_tests, service) {
                    (false, MAIN_SERVICE) => String::new(),
                    (true, MAIN_SERVICE) => ":verifier".to_owned(),
                    (false, sidecar) => format!(":{sidecar}"),
                    (true, sidecar) => format!(":verifier/{sidecar}"),
                };
                if images.iter().all(|(_, other)| *other != image) {
                    images.push((label, image));
                }
            }
        }
        images
    }

    fn compose_files(&self) -> impl Iterator<Item = &Compose> {
        self.machines()
            .filter_map(|it| it.definition.compose.as_ref())
    }

    /// The agent's first.
    fn machines(&self) -> impl Iterator<Item = &Machine> {
        let separate = self.steps.iter().filter_map(|step| step.separate.as_ref());
        std::iter::once(&self.machine).chain(separate)
    }
}
