//! A request as a trial, and what its response says of the record.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nexus_base::{Cause, Failure, Folder, failure, paths, stderr};
use nexus_environment::{Actor, Audience, Workspace};
use nexus_grading::{AssertionResult, Assertions};
use nexus_host::{PlaceError, Settings, workdir};
use nexus_image::Cache;
use nexus_record::wire::CheckResult;
use nexus_record::{RunInput, trajectory};

use crate::record::{StepRecord, TrialRecord};
use crate::spec::{Agent, AssertionVerifier, Subfolder, TrialSpec};

/// How far a request looks for earlier outputs in a workspace or a grant, at a cost of some milliseconds.
pub const MAX_SEARCHED_ENTRIES: usize = 10_000;

fn invalid(message: String) -> Failure {
    Failure::new(Cause::Request, message)
}

fn folder(field: &str, name: &str) -> Result<PathBuf, Failure> {
    let path = paths::resolve(name);
    if !path.is_dir() {
        return Err(invalid(format!(
            "{field}: {} is not a folder",
            path.display()
        )));
    }
    Ok(path)
}

/// Finds every fault that can be known before a model is paid. One of schema 1 has no verifier.
pub fn read(
    input: &Arc<RunInput>,
    flags: &Settings,
    cache: &Cache,
) -> Result<TrialSpec<'static>, Failure> {
    let Some(extras) = &input.extras else {
        return Ok(TrialSpec::new(flags.clone()).running(Agent::Engine(Arc::clone(input)), None));
    };
    let checks = extras
        .checks
        .as_ref()
        .map(|list| Assertions::of_request(list.get(), input.label.as_deref()));
    let assertions = checks
        .transpose()
        .map_err(|error| invalid(format!("{error:#}")))?;
    let mut settings = flags.clone();
    if let Some(name) = &extras.workspace {
        settings.container.workspace = Some(Workspace::at(&folder("workspace", name)?));
    }
    let tests = extras
        .tests
        .as_deref()
        .map(|name| folder("tests", name))
        .transpose()?;
    if tests
        .as_ref()
        .is_some_and(|tests| settings.grants.may_read(&tests.to_string_lossy()))
    {
        static WARNED: Once = Once::new();
        let warning = "a grant covers a request's tests, so agents may read other requests' tests there; `tests` needs no grant";
        WARNED.call_once(|| stderr::warn(warning));
    }
    settings.hide(&tests);
    let is_taken = |workspace: &Path| {
        flags.container.hidden.contains(workspace) || flags.keep.folder() == Some(workspace)
    };
    if let Some(workspace) = settings.container.workspace.as_ref().map(Workspace::path)
        && (is_taken(workspace) || tests.as_deref() == Some(workspace))
    {
        return Err(invalid(format!(
            "the workspace {} is also the folder of the tests, the recordings or the sessions, where the agent would see them; give each its own",
            workspace.display()
        )));
    }
    if extras.workspace.is_some() || tests.is_some() {
        let entries = if extras.workspace.is_some() {
            MAX_SEARCHED_ENTRIES
        } else {
            0
        };
        settings.hide_outputs(0, entries);
        settings.hide_history_of(tests.as_slice());
    }
    if let Some(name) = &extras.workdir {
        settings.container.workdir =
            Some(workdir(name).map_err(|cause| invalid(format!("workdir: {cause}")))?);
    }
    let image = extras.image.as_ref().map(paths::expand_home);
    settings
        .place(image.as_deref(), cache, "")
        .map_err(|error| match error {
            PlaceError::Asked(cause) => invalid(cause),
            PlaceError::Host(fault) => fault,
        })?;

    let open = |path: PathBuf| match Dir::open_ambient_dir(&path, ambient_authority()) {
        Ok(folder) => Ok(Subfolder(Folder::opened(folder, &path), ".".to_owned())),
        Err(error) => Err(invalid(format!(
            "tests: cannot open {}: {error}",
            path.display()
        ))),
    };
    let verifier = AssertionVerifier {
        assertions: assertions.unwrap_or_default(),
        tests: tests.map(open).transpose()?,
        case: None,
    };
    settings.container.files.clone_from(&extras.files);
    settings.container.first_actor = verifier.assertions.runs_commands().then(Actor::default);
    let mut spec =
        TrialSpec::new(settings).running(Agent::Engine(Arc::clone(input)), Some(verifier));
    spec.diff_for = Audience::Git;
    Ok(spec)
}

/// Adds the checks, the changes and the trajectory to a response of schema 2.
pub fn add_findings(record: &mut TrialRecord) {
    let [
        StepRecord {
            run: Some(run),
            outcomes,
            ..
        },
    ] = &mut record.steps[..]
    else {
        return;
    };
    let Some(live) = run.live.as_ref().filter(|live| live.input.extras.is_some()) else {
        return;
    };
    // The checks could not be seen through, so they must not stand as they are.
    if let Some(fault) = &record.fault {
        let cause = failure::cause_of(fault).unwrap_or(Cause::Internal);
        run.response
            .error
            .get_or_insert_with(|| Failure::new(cause, format!("{fault:#}")));
    }
    let extension = run.response.extension.get_or_insert_default();
    extension.trajectory = trajectory::of(&live.folder.id, live.runner(), &run.observed);
    extension.findings.changes = std::mem::take(&mut record.changes);
    extension.findings.checks = Vec::from_iter(outcomes.iter().map(|result| CheckResult {
        kind: result.kind.clone(),
        pass: result.pass,
        message: live.secrets.scrub(&with_output(result)).into_owned(),
    }));
}

/// A harness has no report to look a failed command's output up in.
fn with_output(result: &AssertionResult) -> String {
    match result.diagnostics["output"].as_str().map(str::trim_end) {
        Some(output) if !result.pass && output.contains('\n') => {
            format!("{}\n{output}", result.message)
        }
        _ => result.message.clone(),
    }
}
