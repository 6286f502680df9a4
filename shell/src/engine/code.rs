//! The precompiled engine, run where it lies in our own executable. Nothing is copied, and only
//! the pages that a run touches are read from disk.

use std::ptr::NonNull;
use std::sync::Arc;

use wasmtime::component::Component;
use wasmtime::{CustomCodeMemory, Engine};

/// The largest page size of any platform we run on.
#[repr(C, align(65536))]
struct PageAligned<Bytes: ?Sized>(Bytes);

static COMPILED: &PageAligned<[u8]> =
    &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/engine.cwasm")));

pub fn load() -> wasmtime::Result<Component> {
    let mut config = super::config::config();
    #[cfg(test_guests)]
    if let Ok(name) = std::env::var("NEXUS_TEST_GUEST") {
        let path = format!("{}/{}.cwasm", env!("OUT_DIR"), name.replace(['/', '.'], ""));
        // SAFETY: the build script wrote this file with the same configuration.
        return unsafe { Component::deserialize_file(&Engine::new(&config)?, path) };
    }
    // Elsewhere, signed executables may not change the protection of their own pages.
    if !cfg!(target_os = "linux") {
        // SAFETY: the build script produced these bytes with the same configuration.
        return unsafe { Component::deserialize(&Engine::new(&config)?, &COMPILED.0) };
    }
    config.with_custom_code_memory(Some(Arc::new(InPlace)));
    // SAFETY: the build script produced these bytes with the same configuration, and being static
    // they outlive the component and never change.
    unsafe { Component::deserialize_raw(&Engine::new(&config)?, NonNull::from(&COMPILED.0)) }
}

struct InPlace;

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        rustix::param::page_size()
    }

    fn publish_executable(&self, start: *const u8, length: usize) -> wasmtime::Result<()> {
        // SAFETY: wasmtime passes whole pages of `COMPILED`. They stay readable and were never writable.
        match unsafe { libc::mprotect(start.cast_mut().cast(), length, libc::PROT_READ | libc::PROT_EXEC) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error().into()),
        }
    }

    fn unpublish_executable(&self, _: *const u8, _: usize) -> wasmtime::Result<()> {
        Ok(())
    }
}
