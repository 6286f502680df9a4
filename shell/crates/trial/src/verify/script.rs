//! Runs a task's tests, and reads their reward.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cap_std::fs::Dir;
use glob::Pattern;
use nexus_base::{Folder, text};
use nexus_contract::duration;
use nexus_environment::checks::RESULTS_FOLDER;
use nexus_environment::{Container, Environment, MAIN_SERVICE, checks, copy_between};
use nexus_grading::{KEPT_OUTPUT_BYTES, Rewards};
use nexus_host::Settings;
use nexus_record::connections::Phase;
use nexus_record::{Keep, RunFolder};

use crate::actions::{Performer, calling};
use crate::blame;
use crate::record::{StepRecord, TEST_SCRIPT};
use crate::spec::{AGENT_FOLDER, Artifact, ScriptVerifier};

/// The file in which Harbor keeps the tests' output. Some tests read it.
const OUTPUT_FILE: &str = "test-stdout.txt";
/// Only the tests may write these.
const NOT_COLLECTED: [&str; 3] = ["reward.json", "reward.txt", OUTPUT_FILE];

/// Gives the step what the tests printed. An error says why they gave no reward.
pub fn verify(
    verifier: &ScriptVerifier,
    environment: &mut Environment,
    settings: &Settings,
    step: &mut StepRecord,
) -> Result<Rewards> {
    let mut main = Performer::new(&mut environment.main, settings);
    let collected = collect(verifier, &mut main)?;
    step.failed_hooks = main.failures;
    let Some(separate) = &verifier.separate else {
        collect_in_sidecars(verifier, environment, settings, step)?;
        let mut main = Performer::new(&mut environment.main, settings);
        return test(verifier, &mut main, collected, step);
    };
    let (main, sidecars) = (separate.main.clone(), separate.startup.sidecars.clone());
    let mut own = Environment::new(
        &settings.grants,
        main,
        sidecars,
        &RunFolder::create(&Keep::No)?.into(),
    );
    let started = separate.startup.perform(&mut own, settings);
    own.observe(Phase::SetUp);
    let rewards = started
        .map_err(blame::on_set_up)
        .context("its verifier")
        .and_then(|()| {
            let artifacts = verifier.artifacts.iter();
            let (of_main, of_sidecars): (Vec<_>, _) =
                artifacts.partition(|it| it.service == MAIN_SERVICE);
            copy_artifacts(&of_main, environment, &mut own.main)?;
            if separate.is_last && !environment.sidecars.is_empty() {
                environment.main.halt()?;
            }
            collect_in_sidecars(verifier, environment, settings, step)?;
            copy_artifacts(&of_sidecars, environment, &mut own.main)?;
            test(
                verifier,
                &mut Performer::new(&mut own.main, settings),
                collected,
                step,
            )
        });
    own.observe(Phase::Tests);
    environment.main.observed.append(&mut own.main.observed);
    rewards
}

fn copy_artifacts(
    artifacts: &[&Artifact],
    from: &mut Environment,
    to: &mut Container,
) -> Result<()> {
    for Artifact {
        service,
        path,
        excluded,
    } in artifacts
    {
        let source = from
            .service(service)
            .context("an artifact names no service")?;
        let path = source.workdir().join(path);
        let copied = copy_between(source, to, &path, excluded);
        copied.with_context(|| format!("cannot copy {} to the verifier", path.display()))?;
    }
    Ok(())
}

fn collect_in_sidecars(
    verifier: &ScriptVerifier,
    environment: &mut Environment,
    settings: &Settings,
    step: &mut StepRecord,
) -> Result<()> {
    for (service, actions) in &verifier.in_sidecars {
        let sidecar = environment.service(service);
        let mut sidecar = Performer::new(sidecar.context("a hook names no service")?, settings);
        sidecar.perform(actions)?;
        step.failed_hooks.append(&mut sidecar.failures);
    }
    Ok(())
}

/// Runs what comes before the tests. Gives the folder in which that left results, which is emptied
/// first of whatever the agent put there.
fn collect(verifier: &ScriptVerifier, main: &mut Performer) -> Result<Option<Dir>> {
    if verifier.before.is_empty() {
        return Ok(None);
    }
    let is_clean = main.container.empty_folder(RESULTS_FOLDER.as_ref()).is_ok();
    let folder = main.container.folder_to_fill(RESULTS_FOLDER.as_ref());
    main.perform(&verifier.before)?;
    Ok(folder.ok().filter(|_| is_clean))
}

/// Has the tests appear, and gives the folder of their results.
pub fn begin(verifier: &ScriptVerifier, container: &mut Container) -> Result<Dir> {
    let tests = verifier.tests.iter().filter_map(|it| it.open().transpose());
    let tests = tests.collect::<Result<Vec<_>>>()?;
    let (actor, place) = (verifier.actor.clone(), Path::new(RESULTS_FOLDER));
    let results = checks::begin(container, actor, &tests, Some(place))?;
    results.context("the tests have no folder for their results")
}

fn test(
    verifier: &ScriptVerifier,
    runner: &mut Performer,
    collected: Option<Dir>,
    step: &mut StepRecord,
) -> Result<Rewards> {
    let (results, place) = (
        begin(verifier, runner.container)?,
        Path::new(RESULTS_FOLDER),
    );
    if let Some(collected) = collected {
        let own = NOT_COLLECTED
            .map(Pattern::new)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        let copied = runner.container.copy_left(&collected, &results, &own);
        copied.with_context(|| format!("cannot copy what was collected in {RESULTS_FOLDER}"))?;
    }
    step.results = Some(results.try_clone()?);
    let results = Folder::opened(results, place);

    let script = calling(&format!("/tests/{TEST_SCRIPT}"));
    let script = format!("exec >{RESULTS_FOLDER}/{OUTPUT_FILE} 2>&1; {script}");
    let serving = verifier
        .models
        .as_ref()
        .map(|it| it.serve(runner.container))
        .transpose()?;
    let ran = step.tests.insert(runner.run(&script, verifier.timeout)?);
    step.verifier_calls = serving
        .map(|it| it.end(ran.exit_code.is_none()))
        .transpose()?;
    let output = runner
        .container
        .as_root(|| both_ends(&results))
        .unwrap_or_default();
    let secrets = runner.settings.grants.secrets();
    ran.output.insert_str(0, &secrets.scrub(&output));
    text::shorten(&mut ran.output, KEPT_OUTPUT_BYTES);
    if ran.exit_code.is_none() {
        let time = duration::format(runner.settings.allowed(verifier.timeout));
        bail!("the tests did not end within {time}");
    }
    runner.container.as_root(|| Rewards::read(&results))
}

/// More than is kept of each, so that a key is cut only after it has been scrubbed.
fn both_ends(results: &Folder) -> Result<String> {
    let mut file = results.file(OUTPUT_FILE, usize::MAX)?;
    let (length, mut bytes) = (KEPT_OUTPUT_BYTES as u64, Vec::new());
    (&file).take(length).read_to_end(&mut bytes)?;
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(length).max(length),
    ))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Writes the files that Harbor's agents leave for the tests. An agent that has left no room for
/// them does without.
pub fn leave_agents_log(step: &StepRecord, container: &mut Container) {
    let mut put =
        |name, text: &str| drop(container.put_file(AGENT_FOLDER.as_ref(), name, text, 0o644));
    if let Some(run) = &step.run
        && let Some(trajectory) = run.trajectory()
    {
        put("trajectory.json", trajectory.get());
    }
    if let Some(solution) = &step.solution {
        put("oracle.txt", &solution.output);
        if let Some(code @ 1..) = solution.exit_code {
            put("exit-code.txt", &code.to_string());
        }
    }
}
