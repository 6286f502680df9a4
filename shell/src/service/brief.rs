//! A live request of schema 2: its own place, and what is found there once the agent has gone.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use crate::bundle::{self, FINDINGS_FILE};
use crate::deadline::Deadline;
use crate::failure::{Cause, Failure};
use crate::grading::{AssertionResult, Assertions, Checker, Checks, Evidence, Examination};
use crate::image::Cache;
use crate::journal::{ENGINE, Journal, Line};
use crate::run::{self, CompletedRun, Misplaced, Placement, Settings, Trace};
use crate::sandbox::Workspace;
use crate::task::{Extras, Task};
use crate::wire::{CheckResult, Response, Schema};
use crate::{paths, stderr, text, trajectory};

/// For `nexus eval view`.
const MAX_SHOWN_DIFF_BYTES: usize = 256 << 10;

pub struct Brief {
    settings: Settings,
    assertions: Assertions,
    tests: Option<Dir>,
}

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

impl Brief {
    /// Finds every fault that can be known before a model is paid.
    pub fn read(
        extras: &Extras,
        label: Option<&str>,
        flags: &Settings,
        cache: &Cache,
    ) -> Result<Self, Failure> {
        let checks = extras
            .checks
            .as_ref()
            .map(|list| Assertions::of_request(list.get(), label));
        let assertions = checks
            .transpose()
            .map_err(|error| invalid(format!("{error:#}")))?;
        let mut settings = flags.clone();
        if let Some(name) = &extras.workspace {
            settings.workspace = Some(Workspace::at(&folder("workspace", name)?));
        }
        let tests = extras
            .tests
            .as_deref()
            .map(|name| folder("tests", name))
            .transpose()?;
        if tests
            .as_ref()
            .is_some_and(|tests| settings.policy.may_read(&tests.to_string_lossy()))
        {
            static WARNED: Once = Once::new();
            let warning = "a grant covers a request's tests, so agents may read other requests' tests there; `tests` needs no grant";
            WARNED.call_once(|| stderr::warn(warning));
        }
        settings.hide(&tests);
        let is_taken = |workspace: &Path| {
            flags.policy.hidden.contains(workspace) || flags.keep.folder() == Some(workspace)
        };
        if let Some(workspace) = settings.workspace.as_ref().map(Workspace::path)
            && (is_taken(workspace) || tests.as_deref() == Some(workspace))
        {
            return Err(invalid(format!(
                "the workspace {} is also the folder of the tests, the recordings or the sessions, where the agent would see them; give each its own",
                workspace.display()
            )));
        }
        if extras.workspace.is_some() || tests.is_some() {
            let entries = if extras.workspace.is_some() {
                super::MAX_SEARCHED_ENTRIES
            } else {
                0
            };
            settings.hide_traces(0, entries);
            settings.hide_history_of(tests.as_slice());
        }
        if extras.image.is_some() || extras.workdir.is_some() {
            let policy = Arc::make_mut(&mut settings.policy);
            // What fails with this request's image says nothing of the next one's.
            policy.probe = Arc::default();
            if let Some(name) = &extras.workdir {
                policy.workdir =
                    Some(run::workdir(name).map_err(|cause| invalid(format!("workdir: {cause}")))?);
            }
        }
        let image = extras.image.as_ref().map(paths::expand_home);
        settings
            .place(image.as_deref(), cache, "")
            .map_err(|error| match error {
                Misplaced::Asked(cause) => invalid(cause),
                Misplaced::Host(fault) => fault,
            })?;
        let open = |path: PathBuf| {
            Dir::open_ambient_dir(&path, ambient_authority())
                .map_err(|error| invalid(format!("tests: cannot open {}: {error}", path.display())))
        };
        Ok(Self {
            settings,
            assertions: assertions.unwrap_or_default(),
            tests: tests.map(open).transpose()?,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Also gives what its commands printed, for a recording.
    pub fn carry_out(self, task: &Task, deadline: Deadline) -> (CompletedRun, Checks) {
        let placement = if self.assertions.runs_commands() {
            Placement::Graded
        } else {
            Placement::Fresh
        };
        let CompletedRun {
            response,
            mut trace,
        } = run::execute_in(placement, task, &self.settings, deadline);
        let mut response = response.in_schema(Schema::Two);
        let checks = trace
            .as_mut()
            .map(|trace| self.examine(trace, &mut response));
        (CompletedRun { response, trace }, checks.unwrap_or_default())
    }

    fn examine(self, trace: &mut Trace, response: &mut Response) -> Checks {
        let lines = Journal::read_lines(&trace.session.events).unwrap_or_else(|error| {
            let fault =
                Failure::host_fault("cannot read the journal", &std::io::Error::other(error));
            response.error.get_or_insert(fault);
            Vec::new()
        });
        // First, since a check may change the workspace.
        let changes = trace.environment.changes(&trace.secrets);
        let (results, mut checks) = self.apply(trace, response, &lines);
        checks.diff.clone_from(&changes.diff);
        text::shorten(&mut checks.diff, MAX_SHOWN_DIFF_BYTES);
        let extension = response.extension.get_or_insert_default();
        extension.trajectory = trajectory::of(&trace.session.id, ENGINE, &lines);
        extension.findings.changes = changes;
        extension.findings.checks = Vec::from_iter(results.into_iter().map(|result| CheckResult {
            kind: result.kind.clone(),
            pass: result.pass,
            message: trace.secrets.scrub(&with_output(&result)).into_owned(),
        }));
        checks
    }

    fn apply(
        self,
        trace: &mut Trace,
        response: &Response,
        lines: &[Line],
    ) -> (Vec<AssertionResult>, Checks) {
        let ending = response.error.as_ref().map(|failure| failure.cause);
        if let Some(cause) = ending.filter(|cause| cause.is_left_out() && !cause.is_providers()) {
            let unapplied = AssertionResult::ended_by(
                cause,
                "error: it was not applied, since the run failed".to_owned(),
            );
            let results = self
                .assertions
                .kinds()
                .map(|kind| unapplied.clone().of_kind(kind));
            return (results.collect(), Checks::default());
        }
        let examination = Examination::new(&mut trace.environment, self.tests, &self.settings);
        let mut checker = Checker::new(Checks::default(), Some(examination));
        let evidence = Evidence {
            observed: lines,
            golden: None,
            timed: lines,
            response,
        };
        (
            self.assertions.apply(&evidence, &mut checker),
            checker.into_checks(),
        )
    }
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

/// Adds to a recording what its replay cannot find again.
pub fn store(response: &Response, checks: &Checks, folder: &Path) -> anyhow::Result<()> {
    let Some(extension) = &response.extension else {
        return Ok(());
    };
    checks.store(folder)?;
    bundle::replace_json(&folder.join(FINDINGS_FILE), &extension.findings)
}
