//! WASI with nothing in it: no variables or arguments, output that goes nowhere, stopped clocks
//! and seeded generators. So the same input takes the same path on every run.
//!
//! Only what Rust's standard library brings into our components is linked. Every other import
//! traps, files and sockets among them.

use std::cell::LazyCell;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{
    Component, Linker, LinkerInstance, Resource, ResourceTable, ResourceType,
};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::cli::{WasiCli, WasiCliCtxView};
use wasmtime_wasi::clocks::{WasiClocks, WasiClocksCtxView};
use wasmtime_wasi::p2::bindings::sync::io::poll::HostPollable;
use wasmtime_wasi::p2::bindings::sync::io::streams::{self, HostOutputStream};
use wasmtime_wasi::p2::bindings::{cli, clocks, random};
use wasmtime_wasi::p2::{DynOutputStream, DynPollable, StreamResult};
use wasmtime_wasi::random::{WasiRandom, WasiRandomCtx};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx};

/// The engine's hash seed. It decides the order of a `HashMap`, so a change may break recordings.
const HASH_SEED: (u64, u64) = (1, 2);
const RANDOM_SEED: u64 = 3;
const MAX_RANDOM_BYTES: u64 = 64 << 10;
const MAX_HANDLES: usize = 1024;

/// One store's share of WASI.
pub struct Wasi {
    /// Seeding one takes time, and most runs ask for nothing but the hash seed.
    context: LazyCell<WasiCtx>,
    table: ResourceTable,
}

impl Wasi {
    pub fn new() -> Self {
        let context: fn() -> WasiCtx = || {
            WasiCtx::builder()
                .wall_clock(StoppedClock)
                .monotonic_clock(StoppedClock)
                .secure_random(Xoshiro256PlusPlus::seed_from_u64(RANDOM_SEED))
                .insecure_random(Xoshiro256PlusPlus::seed_from_u64(RANDOM_SEED))
                .max_random_size(MAX_RANDOM_BYTES)
                .build()
        };
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Self {
            context: LazyCell::new(context),
            table,
        }
    }
}

/// The data of a store that a component runs in.
pub trait HasWasi: 'static {
    fn wasi(&mut self) -> &mut Wasi;
}

pub fn linker<T: HasWasi>(component: &Component) -> Result<Linker<T>> {
    let mut linker = Linker::new(component.engine());
    linker.allow_shadowing(true);
    let runtime = component.engine();
    for (name, import) in component.component_type().imports(runtime) {
        if let Some((interface, _version)) = name.split_once('@')
            && let Some(interface) = interface.strip_prefix("wasi:")
            && let ComponentItem::ComponentInstance(imported) = import.ty
        {
            let mut instance = linker.instance(name)?;
            for (item, export) in imported.exports(runtime) {
                match export.ty {
                    ComponentItem::ComponentFunc(_) => link_trap(name, item, &mut instance)?,
                    ComponentItem::Resource(_) => link_resource(item, &mut instance)?,
                    _ => {}
                }
            }
            link_functions(interface, &mut instance)?;
        }
    }
    Ok(linker)
}

/// wasmtime's own helper for this would also give our interfaces' resources the wrong type.
fn link_trap<T: HasWasi>(
    interface: &str,
    name: &str,
    instance: &mut LinkerInstance<T>,
) -> Result<()> {
    let message = format!("it may not call {interface}#{name}");
    instance.func_new(name, move |_, _, _, _| {
        Err(wasmtime::Error::msg(message.clone()))
    })
}

fn link_resource<T: HasWasi>(name: &str, instance: &mut LinkerInstance<T>) -> Result<()> {
    match name {
        "error" => link_plain_resource::<T, streams::Error>(name, instance),
        "output-stream" => link_plain_resource::<T, DynOutputStream>(name, instance),
        "pollable" => instance.resource(
            name,
            ResourceType::host::<DynPollable>(),
            |mut store, handle| HostPollable::drop(table_of(&mut store), Resource::new_own(handle)),
        ),
        // Only a function that traps could make one.
        _ => link_plain_resource::<T, ()>(name, instance),
    }
}

fn link_plain_resource<T: HasWasi, R: 'static>(
    name: &str,
    instance: &mut LinkerInstance<T>,
) -> Result<()> {
    instance.resource(name, ResourceType::host::<R>(), |mut store, handle| {
        table_of(&mut store).delete(Resource::<R>::new_own(handle))?;
        Ok(())
    })
}

fn link_functions<T: HasWasi>(interface: &str, instance: &mut LinkerInstance<T>) -> Result<()> {
    macro_rules! whole {
        ($($module:ident)::+, $data:ty, $view:ident) => {
            $($module)::+::add_to_linker_instance::<T, $data>(instance, $view)
        };
    }
    match interface {
        "cli/environment" => whole!(cli::environment, WasiCli, cli_of),
        "cli/stderr" => whole!(cli::stderr, WasiCli, cli_of),
        "cli/stdout" => whole!(cli::stdout, WasiCli, cli_of),
        "clocks/monotonic-clock" => whole!(clocks::monotonic_clock, WasiClocks, clocks_of),
        "clocks/wall-clock" => whole!(clocks::wall_clock, WasiClocks, clocks_of),
        "random/insecure-seed" => instance.func_wrap("insecure-seed", |_, (): ()| Ok((HASH_SEED,))),
        "random/random" => whole!(random::random, WasiRandom, random_of),
        "io/poll" => link_poll(instance),
        "io/streams" => link_output(instance),
        _ => Ok(()),
    }
}

/// wasmtime-wasi's own waits start a tokio runtime, and the deadline cannot wake them. Here a wait
/// is over at once: output is always ready, and sleeping makes no sense under a stopped clock.
fn link_poll<T: HasWasi>(instance: &mut LinkerInstance<T>) -> Result<()> {
    instance.func_wrap(
        "[method]pollable.block",
        |_, _: (Resource<DynPollable>,)| Ok(()),
    )
}

/// One function at a time, since the interface's blocking ones also start a tokio runtime.
fn link_output<T: HasWasi>(instance: &mut LinkerInstance<T>) -> Result<()> {
    type Stream = Resource<DynOutputStream>;
    /// Writing to nowhere fails only if the guest breaks the interface's rules.
    fn or_trap<V>(result: StreamResult<V>) -> Result<(Result<V, streams::StreamError>,)> {
        Ok((Ok(result?),))
    }

    instance.func_wrap(
        "[method]output-stream.check-write",
        |mut store, (stream,): (Stream,)| or_trap(table_of(&mut store).check_write(stream)),
    )?;
    instance.func_wrap(
        "[method]output-stream.write",
        |mut store, (stream, bytes): (Stream, _)| {
            or_trap(table_of(&mut store).write(stream, bytes))
        },
    )?;
    instance.func_wrap(
        "[method]output-stream.blocking-flush",
        |mut store, (stream,): (Stream,)| or_trap(table_of(&mut store).flush(stream)),
    )?;
    instance.func_wrap(
        "[method]output-stream.subscribe",
        |mut store, (stream,): (Stream,)| Ok((table_of(&mut store).subscribe(stream)?,)),
    )
}

fn table_of<'a, T: HasWasi>(store: &'a mut StoreContextMut<T>) -> &'a mut ResourceTable {
    &mut store.data_mut().wasi().table
}

fn cli_of<T: HasWasi>(data: &mut T) -> WasiCliCtxView<'_> {
    let Wasi { context, table } = data.wasi();
    let ctx = context.cli();
    WasiCliCtxView { ctx, table }
}

fn clocks_of<T: HasWasi>(data: &mut T) -> WasiClocksCtxView<'_> {
    let Wasi { context, table } = data.wasi();
    let ctx = context.clocks();
    WasiClocksCtxView { ctx, table }
}

fn random_of<T: HasWasi>(data: &mut T) -> &mut WasiRandomCtx {
    data.wasi().context.random()
}

struct StoppedClock;

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

impl HostMonotonicClock for StoppedClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        0
    }
}
