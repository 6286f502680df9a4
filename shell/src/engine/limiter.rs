//! The cap on the engine's memory.

use crate::wire::{ErrorCode, Failure};

const MAX_TABLE_ELEMENTS: usize = 1 << 20;

pub struct Limiter {
    max_bytes: u64,
    /// Over all of the component's memories.
    used_bytes: u64,
}

impl Limiter {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, used_bytes: 0 }
    }
}

impl wasmtime::ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.used_bytes = self.used_bytes.saturating_add((desired - current) as u64);
        if self.used_bytes > self.max_bytes {
            let message = format!(
                "the engine needs more than {} MiB of memory; raise --max-memory",
                self.max_bytes >> 20
            );
            return Err(Failure::new(ErrorCode::RunFailed, message).into());
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }
}
