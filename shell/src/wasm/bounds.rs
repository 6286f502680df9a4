//! What holds every store in check: the deadline, fuel and a cap on memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wasmtime::{Engine, Store, Trap, UpdateDeadline};

use crate::deadline::Deadline;
use crate::sandbox::Limits;
use crate::wire::{ErrorCode, Failure};

const MAX_TABLE_ELEMENTS: usize = 1 << 20;
/// The most that one call may hand to the shell: a 64 MiB input, escaped.
const MAX_BYTES_PER_CALL: usize = 256 << 20;

/// Clones share one allowance of memory.
#[derive(Clone)]
pub struct Bounds {
    pub deadline: Deadline,
    pub limits: Limits,
    memory_used: Arc<AtomicU64>,
}

impl Bounds {
    pub fn new(deadline: Deadline, limits: Limits) -> Self {
        Self {
            deadline,
            limits,
            memory_used: Arc::default(),
        }
    }

    pub fn store<T>(runtime: &Engine, data: T, bounds_of: fn(&mut T) -> &mut Self) -> Store<T> {
        let mut store = Store::new(runtime, data);
        let Self {
            deadline, limits, ..
        } = *bounds_of(store.data_mut());
        store.limiter(move |data| bounds_of(data));
        store.set_hostcall_fuel(MAX_BYTES_PER_CALL);
        store
            .set_fuel(limits.fuel)
            .expect("the configuration turns fuel on");
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| {
            Ok(deadline.check().map(|()| UpdateDeadline::Continue(1))?)
        });
        store
    }

    /// Names the bound that was hit, if the error comes from one.
    pub fn explain(&self, error: &wasmtime::Error) -> Option<Failure> {
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Some(Failure::new(
                ErrorCode::Timeout,
                format!(
                    "the engine ran out of fuel ({}); raise --fuel",
                    self.limits.fuel
                ),
            )),
            Some(Trap::StackOverflow) => Some(Failure::new(
                ErrorCode::RunFailed,
                "the engine ran out of stack memory",
            )),
            _ => error.downcast_ref::<Failure>().cloned(),
        }
    }
}

impl wasmtime::ResourceLimiter for Bounds {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let (more, max) = ((desired - current) as u64, self.limits.max_memory);
        if self
            .memory_used
            .fetch_add(more, Ordering::Relaxed)
            .saturating_add(more)
            > max
        {
            let message = format!(
                "the engine needs more than {} MiB of memory; raise --max-memory",
                max >> 20
            );
            return Err(Failure::new(ErrorCode::RunFailed, message).into());
        }
        Ok(true)
    }

    fn table_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ELEMENTS)
    }
}
