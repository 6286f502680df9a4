//! The precompiled components, run where they lie in our own executable. Nothing is copied, and
//! only the pages that a run touches are read from disk.

use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, OnceLock};

use wasmtime::component::Component;
use wasmtime::{CustomCodeMemory, Engine, Result, format_err};

use super::config::config;
use super::pool::strategy;

/// A call runs on a stack of its own, and so do the effects that it asks for.
const STACK_BYTES: usize = 4 << 20;

/// Aligned to the largest page size of any platform we run on.
#[repr(C, align(65536))]
pub struct Compiled<Bytes: ?Sized = [u8]>(pub Bytes);

/// What the binary embeds. It hands them down, so that an edit to the engine rebuilds no library.
pub struct Components {
    pub agent: &'static Compiled,
    pub patterns: &'static Compiled,
    /// Names the engine, by the release and a hash of its sources.
    pub engine_id: &'static str,
}

static COMPONENTS: OnceLock<Components> = OnceLock::new();

/// Comes before the first run.
///
/// # Safety
///
/// The code will be run, so wasmtime must have compiled it with the configuration in `config.rs`.
pub unsafe fn install(components: Components) {
    COMPONENTS.get_or_init(|| components);
}

pub fn components() -> &'static Components {
    COMPONENTS.get().expect("`main` installs the components")
}

pub fn engine_id() -> &'static str {
    components().engine_id
}

static RUNTIME: LazyLock<Result<Engine>> = LazyLock::new(|| {
    let mut config = config();
    config
        .allocation_strategy(strategy())
        .async_stack_size(STACK_BYTES);
    if cfg!(target_os = "linux") {
        config.with_custom_code_memory(Some(Arc::new(InPlace)));
    }
    Engine::new(&config)
});

pub fn load(compiled: &'static Compiled) -> Result<Component> {
    let runtime = RUNTIME.as_ref().map_err(|error| format_err!("{error:#}"))?;
    // Elsewhere, signed executables may not change the protection of their own pages.
    if !cfg!(target_os = "linux") {
        // SAFETY: `install` was promised that these bytes are of the same configuration.
        return unsafe { Component::deserialize(runtime, &compiled.0) };
    }
    // SAFETY: `install` was promised that these bytes are of the same configuration, and being static
    // they outlive the component and never change.
    unsafe { Component::deserialize_raw(runtime, NonNull::from(&compiled.0)) }
}

struct InPlace;

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        rustix::param::page_size()
    }

    fn publish_executable(&self, start: *const u8, length: usize) -> Result<()> {
        // SAFETY: wasmtime passes whole pages of a component's code. They stay readable, and nothing writes them.
        match unsafe {
            libc::mprotect(
                start.cast_mut().cast(),
                length,
                libc::PROT_READ | libc::PROT_EXEC,
            )
        } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error().into()),
        }
    }

    fn unpublish_executable(&self, _: *const u8, _: usize) -> Result<()> {
        Ok(())
    }
}
