//! Runs the engine once: in an environment, or only to look at a config.

use std::sync::Arc;

use nexus_base::{Deadline, Failure, Warnings};
use nexus_environment::{ContainerSpec, Environment, HostView, Sidecars};
use nexus_grants::Grants;
use nexus_record::journal::{Line, RunEnd, Writer};
use nexus_record::wire::Response;
use nexus_record::{Limits, RunFolder, RunInput};

use crate::finished::FinishedRun;
use crate::live::{LiveHost, Place};
use crate::mcp::InnerServers;
use crate::settings::Settings;
use crate::wasm::{self, EngineLimits};

pub type NewRun<'a> = (Arc<RunInput>, &'a Settings, Arc<RunFolder>, Deadline);

/// Runs an agent in the environment's main container, and gives that back.
pub fn execute(run: NewRun, environment: Environment) -> (Response, FinishedRun, Environment) {
    match execute_in(Place::Environment(environment.into()), run) {
        (response, run, Place::Environment(environment)) => (response, run, *environment),
        (.., Place::DryRun(_)) => unreachable!("a run keeps its place"),
    }
}

/// Runs a judge, or what a Go Nexus script answers. Neither has a use for an environment.
pub fn execute_alone(
    input: RunInput,
    settings: &Settings,
    deadline: Deadline,
) -> anyhow::Result<(Response, Vec<Line>)> {
    let folder = Arc::new(RunFolder::create(&settings.keep)?);
    let (grants, spec) = (&settings.grants, settings.container.clone());
    let place = match input.script {
        Some(_) => Place::DryRun(HostView::new(Arc::clone(grants), &spec, None)),
        None => {
            Place::Environment(Environment::new(grants, spec, Sidecars::default(), &folder).into())
        }
    };
    let (response, run, _) = execute_in(place, (input.into(), settings, folder, deadline));
    Ok((response, run.lines()?))
}

fn execute_in(place: Place, run: NewRun) -> (Response, FinishedRun, Place) {
    let (input, settings, folder, deadline) = run;
    tracing::debug!(session = folder.id, "starting the engine");
    let journal = Writer::start(folder.events.clone(), &folder.id);
    let (limits, warnings) = (settings.limits, Warnings::new(input.label.as_deref()));
    let mut host = LiveHost::new(place, limits, deadline, journal, warnings);
    let mut urls = Vec::from_iter(input.mcp_servers.iter().map(|it| it.url.clone()));
    urls.retain(|_| settings.container.image.is_some());
    let site = settings.container.site.clone();
    host.connect_to(
        folder.path.clone(),
        settings.harness.clone(),
        InnerServers { urls, site },
    );

    let bounds = EngineLimits::new(deadline, limits);
    let (host, result) = wasm::run(host, bounds, &input, &folder.id);
    let mut left = host.finish(RunEnd::from(result));
    let answer = left.end.into_result(&mut left.summary);
    let cause = answer.as_ref().err().map(|failure| failure.cause);
    tracing::debug!(
        cause = cause.map(tracing::field::debug),
        "the engine has ended"
    );
    let (id, metadata) = (Some(folder.id.clone()), input.metadata.clone());
    let response = Response::new(id, left.summary, answer, metadata);
    let run = FinishedRun {
        config: left.reporter.storable_config(&input.config),
        secrets: left.reporter.secrets,
        isolation: left.place.container().ok().and_then(|it| it.tier()),
        image: settings.container.image.clone(),
        has_named_files: left.has_named_files,
        search_paths: left.search_paths,
        input,
        folder,
        limits,
    };
    run.describe_if_kept(&response);
    (response, run, left.place)
}

pub struct Review {
    pub report: Result<wasm::ConfigReport, Failure>,
    /// The config without its keys, if it parsed.
    pub storable_config: Option<String>,
}

/// Boots a config and runs nothing.
pub fn review(config: &str, grants: Arc<Grants>, deadline: Deadline, warnings: Warnings) -> Review {
    let (host, limits) = dry_run(grants, deadline, warnings);
    let (mut host, result) = wasm::check(host, limits, config);
    Review {
        report: result.flatten(),
        storable_config: host.reporter().storable_config(config),
    }
}

/// What a config means, whatever its comments, layout and keys. `None` if it does not parse.
pub fn normalise(config: &str, deadline: Deadline) -> Result<Option<String>, Failure> {
    let (host, limits) = dry_run(Arc::default(), deadline, Warnings::silent());
    wasm::normalise(host, limits, config)
}

fn dry_run(grants: Arc<Grants>, deadline: Deadline, warn: Warnings) -> (LiveHost, EngineLimits) {
    let place = Place::DryRun(HostView::new(grants, &ContainerSpec::default(), None));
    let limits = Limits::default();
    let host = LiveHost::new(place, limits, deadline, Writer::discarding(), warn);
    (host, EngineLimits::new(deadline, limits))
}
