//! Runs the engine component: a fresh store for each call, under fuel, epochs and a memory cap.

mod bindings;
mod bounds;
mod code;
mod config;
mod host;
mod imports;
mod patterns;
mod pool;
mod wasi;

use std::sync::LazyLock;

pub use bindings::{Script, Setup, Survey, wit};
pub use host::{Host, Live, Snapshot, World};
pub use patterns::Patterns;
pub use pool::pool_for;
use wasmtime::Store;
use wasmtime::component::HasSelf;

use self::bounds::Bounds;
use crate::wire::{ErrorCode, Failure};

static PREPARED: LazyLock<wasmtime::Result<bindings::EnginePre<Host>>> = LazyLock::new(|| {
    let component = code::load(code::AGENT)?;
    let mut linker = wasi::linker(&component)?;
    bindings::Engine::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    bindings::EnginePre::new(linker.instantiate_pre(&component)?)
});

/// The outer error means that the shell stopped the engine; the inner one is the engine's own.
pub type Ended<T> = Result<Result<T, Failure>, Failure>;

/// Gives the agent's answer.
pub fn run(host: Host, request: &wit::protocol::Request, setup: &Setup) -> (Host, Ended<String>) {
    enter(host, |store, engine| {
        let response = engine.call_run(store, request, setup)?;
        Ok(response
            .error
            .map_or(Ok(response.final_assistant_message), Err))
    })
}

pub fn check(host: Host, config: &str) -> (Host, Ended<Survey>) {
    enter(host, |store, engine| engine.call_check(store, config))
}

fn enter<T>(
    host: Host,
    call: impl FnOnce(
        &mut Store<Host>,
        bindings::Engine,
    ) -> wasmtime::Result<Result<T, wit::protocol::Failure>>,
) -> (Host, Ended<T>) {
    let internal = |message| Failure::new(ErrorCode::Internal, message);
    let prepared = match &*PREPARED {
        Ok(prepared) => prepared,
        Err(error) => {
            return (
                host,
                Err(internal(format!("the engine does not load: {error:#}"))),
            );
        }
    };
    let mut store = Bounds::store(prepared.engine(), host, |host| &mut host.bounds);
    let result = prepared
        .instantiate(&mut store)
        .and_then(|engine| call(&mut store, engine));
    let host = store.into_data();
    let ended = result
        .map(|own| own.map_err(Failure::from))
        .map_err(|error| {
            let panic = || {
                host.panic
                    .as_ref()
                    .map(|panic| internal(format!("the engine {panic}")))
            };
            host.bounds
                .explain(&error)
                .or_else(panic)
                .unwrap_or_else(|| internal(format!("the engine trapped: {error:#}")))
        });
    (host, ended)
}
