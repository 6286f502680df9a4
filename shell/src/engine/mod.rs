//! Runs the engine component: a fresh store for each call, under fuel, epochs and a memory cap.

mod bindings;
mod code;
mod config;
mod host;
mod imports;
mod limiter;

use std::sync::LazyLock;
use std::time::Duration;

pub use bindings::{Script, Setup, Survey, wit};
pub use host::{Host, Live, Snapshot, World};
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Store, Trap, UpdateDeadline};

use crate::wire::{ErrorCode, Failure};

/// How often a spinning engine looks at the deadline.
const TICK: Duration = Duration::from_millis(10);
/// The most that one call may hand to the shell: a 64 MiB input, escaped.
const MAX_BYTES_PER_CALL: usize = 256 << 20;

static PREPARED: LazyLock<Result<bindings::EnginePre<Host>, String>> =
    LazyLock::new(|| prepare().map_err(|error| format!("the engine does not load: {error:#}")));

fn prepare() -> wasmtime::Result<bindings::EnginePre<Host>> {
    let component = code::load()?;
    let engine = component.engine().clone();
    let mut linker = Linker::new(&engine);
    linker.allow_shadowing(true);
    // Whatever is not defined below traps: the engine has no WASI files, sockets or clocks.
    linker.define_unknown_imports_as_traps(&component)?;
    imports::add_wasi_stubs(&mut linker, &component)?;
    bindings::Engine::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    let prepared = bindings::EnginePre::new(linker.instantiate_pre(&component)?)?;
    std::thread::Builder::new().spawn(move || {
        loop {
            std::thread::sleep(TICK);
            engine.increment_epoch();
        }
    })?;
    Ok(prepared)
}

/// The outer error means that the shell stopped the engine; the inner one is the engine's own.
pub type Ended<T> = Result<Result<T, Failure>, Failure>;

/// Gives the agent's answer.
pub fn run(host: Host, request: &wit::protocol::Request, setup: &Setup) -> (Host, Ended<String>) {
    enter(host, |store, engine| {
        let response = engine.call_run(store, request, setup)?;
        Ok(response.error.map_or(Ok(response.final_assistant_message), Err))
    })
}

pub fn check(host: Host, config: &str) -> (Host, Ended<Survey>) {
    enter(host, |store, engine| engine.call_check(store, config))
}

fn enter<T>(
    host: Host,
    call: impl FnOnce(&mut Store<Host>, bindings::Engine) -> wasmtime::Result<Result<T, wit::protocol::Failure>>,
) -> (Host, Ended<T>) {
    let prepared = match &*PREPARED {
        Ok(prepared) => prepared,
        Err(message) => return (host, Err(Failure::new(ErrorCode::Internal, message))),
    };
    let mut store = Store::new(prepared.engine(), host);
    store.limiter(|host| &mut host.limiter);
    store.set_hostcall_fuel(MAX_BYTES_PER_CALL);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| {
        store.data().deadline.check()?;
        Ok(UpdateDeadline::Continue(1))
    });
    let result = (store.set_fuel(store.data().limits.fuel))
        .and_then(|()| prepared.instantiate(&mut store))
        .and_then(|engine| call(&mut store, engine));
    let host = store.into_data();
    let ended = result.map(|own| own.map_err(Failure::from)).map_err(|error| explain(&error, &host));
    (host, ended)
}

fn explain(error: &wasmtime::Error, host: &Host) -> Failure {
    if let Some(stop) = error.downcast_ref::<Failure>() {
        return stop.clone();
    }
    match (error.downcast_ref::<Trap>(), &host.panic) {
        (Some(Trap::OutOfFuel), _) => Failure::new(
            ErrorCode::Timeout,
            format!("the engine ran out of fuel ({}); raise --fuel", host.limits.fuel),
        ),
        (Some(Trap::StackOverflow), _) => {
            Failure::new(ErrorCode::RunFailed, "the engine ran out of stack memory")
        }
        (_, Some(panic)) => Failure::new(ErrorCode::Internal, format!("the engine {panic}")),
        (_, None) => Failure::new(ErrorCode::Internal, format!("the engine trapped: {error:#}")),
    }
}
