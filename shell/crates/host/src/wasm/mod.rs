//! Runs the engine component in wasmtime, with a fresh store for each call.

mod bindings;
mod code;
mod config;
mod convert;
mod host;
mod imports;
mod limits;
mod patterns;
mod pool;
mod wasi;

use std::sync::LazyLock;

use nexus_base::{Cause, EngineResult, Failure};
use nexus_record::RunInput;
use wasmtime::Store;
use wasmtime::component::HasSelf;

use self::bindings::{Engine, EnginePre, Request, Response};
pub use self::code::{Compiled, Components, engine_id, install};
use self::host::{Host, Lent, World};
pub use self::limits::EngineLimits;
pub use self::patterns::Patterns;
pub use self::pool::pool_for;
use crate::live::LiveHost;
use crate::reporter::Reporter;

static PREPARED: LazyLock<wasmtime::Result<EnginePre<Host>>> = LazyLock::new(|| {
    let component = code::load(code::components().agent)?;
    let mut linker = wasi::linker(&component)?;
    Engine::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    EnginePre::new(linker.instantiate_pre(&component)?)
});

/// Gives the agent's answer.
pub fn run<W: Lent>(
    world: W,
    limits: EngineLimits,
    input: &RunInput,
    session_id: &str,
) -> (W, EngineResult<String>) {
    let (request, setup) = convert::request(input, session_id);
    let (world, result) = enter(world.into_world(), limits, async |store, engine| {
        let response = engine.call_run(&mut *store, &request, &setup).await?;
        verify(&response, &request, session_id, &store.data().world)?;
        Ok(match response.error {
            None => Ok(response.final_assistant_message),
            Some(failure) => Err(failure.into()),
        })
    });
    (W::from_world(world), result)
}

pub fn check(
    live: LiveHost,
    limits: EngineLimits,
    config: &str,
) -> (LiveHost, EngineResult<ConfigReport>) {
    let (world, result) = enter(live.into_world(), limits, async |store, engine| {
        let report = engine
            .call_check(&mut *store, config)
            .await?
            .map_err(Failure::from);
        Ok(report.map(|report| scrub_report(report, store.data_mut().world.reporter())))
    });
    (LiveHost::from_world(world), result)
}

/// What a config means, whatever its comments, layout and keys. `None` if it does not parse.
pub fn normalise(
    live: LiveHost,
    limits: EngineLimits,
    config: &str,
) -> Result<Option<String>, Failure> {
    let (_, result) = enter(live.into_world(), limits, async |store, engine| {
        Ok(Ok(engine.call_normalise(store, config).await?))
    });
    result.flatten()
}

fn scrub_report(mut report: ConfigReport, reporter: &Reporter) -> ConfigReport {
    let ConfigReport {
        plugins,
        tools,
        models,
        needs,
        default_role,
    } = &mut report;
    let of_needs = needs
        .iter_mut()
        .flat_map(|need| [&mut need.key, &mut need.grant.flag]);
    let texts = [plugins, tools, models]
        .into_iter()
        .flatten()
        .chain(of_needs)
        .chain([default_role]);
    texts.for_each(|text| reporter.scrub(text));
    report
}

/// The response that is printed comes from the journal, so the engine's must tell the same story.
fn verify(
    response: &Response,
    request: &Request,
    session_id: &str,
    world: &World,
) -> Result<(), Failure> {
    let echoes = response.schema == request.schema
        && response.session_id.as_deref() == Some(session_id)
        && response.metadata == request.metadata;
    let adds_up = match world {
        World::Live(live) => {
            let (tally, claimed) = (live.tally(), response.tokens);
            let tokens = tally.tokens();
            response.tool_calls.len() == tally.call_count()
                && (claimed.input, claimed.output) == (tokens.input, tokens.output)
        }
        World::Replay(_) => true,
    };
    if echoes && adds_up {
        return Ok(());
    }
    Err(Failure::new(
        Cause::Internal,
        "the engine's response disagrees with the request or the journal",
    ))
}

fn enter<T>(
    world: World,
    limits: EngineLimits,
    call: impl AsyncFnOnce(&mut Store<Host>, Engine) -> wasmtime::Result<Result<T, Failure>>,
) -> (World, EngineResult<T>) {
    let internal = |message| Failure::new(Cause::Internal, message);
    let prepared = match &*PREPARED {
        Ok(prepared) => prepared,
        Err(error) => {
            let failure = limits
                .explain(error)
                .unwrap_or_else(|| internal(format!("the engine does not load: {error:#}")));
            return (world, Err(failure));
        }
    };
    let host = Host::new(world, limits.clone());
    let mut store = EngineLimits::store(prepared.engine(), host, |host| &mut host.limits);
    let result = limits.drive(async {
        let engine = prepared.instantiate_async(&mut store).await?;
        call(&mut store, engine).await
    });
    let Host {
        mut world, panic, ..
    } = store.into_data();
    let reporter = world.reporter();
    let result = match result {
        Ok(own) => Ok(own.map_err(|failure| reporter.scrub_failure(failure))),
        Err(error) => Err(
            reporter.scrub_failure(limits.explain(&error).unwrap_or_else(|| match panic {
                Some(panic) => internal(format!("the engine {panic}")),
                None => internal(format!("the engine trapped: {error:#}")),
            })),
        ),
    };
    (world, result)
}

/// What a config would do, and the grants that it needs.
pub type ConfigReport = bindings::ConfigReport;
