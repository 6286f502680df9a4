//! What holds every store in check: the deadline, fuel and a cap on memory.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use nexus_base::{Cause, Deadline, Failure};
use nexus_record::Limits;
use wasmtime::{CallHook, Engine, Store, Trap};

/// Well under a millisecond's work. A bulk copy costs fuel for each byte, so none outlasts that by much.
const FUEL_PER_SLICE: u64 = 250_000;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
/// The most that one call may hand to the shell: a 64 MiB input, escaped.
const MAX_BYTES_PER_CALL: usize = 256 << 20;

/// Clones share one allowance of memory.
#[derive(Clone)]
pub struct EngineLimits {
    deadline: Deadline,
    limits: Limits,
    memory_used: Arc<AtomicU64>,
}

impl EngineLimits {
    pub fn new(deadline: Deadline, limits: Limits) -> Self {
        Self {
            deadline,
            limits,
            memory_used: Arc::default(),
        }
    }

    pub fn check_deadline(&self) -> Result<(), Failure> {
        self.deadline.check()
    }

    pub fn store<T>(runtime: &Engine, data: T, limits_of: fn(&mut T) -> &mut Self) -> Store<T> {
        let mut store = Store::new(runtime, data);
        let Self {
            deadline, limits, ..
        } = *limits_of(store.data_mut());
        store.limiter(move |data| limits_of(data));
        store.set_hostcall_fuel(MAX_BYTES_PER_CALL);
        store
            .set_fuel(limits.fuel)
            .expect("the configuration turns fuel on");
        store
            .fuel_async_yield_interval(Some(FUEL_PER_SLICE))
            .expect("the configuration turns fuel on");
        // An import may take long for little fuel, and WASI's do not look at the deadline.
        store.call_hook(move |_, transition| match transition {
            CallHook::CallingHost => Ok(deadline.check()?),
            _ => Ok(()),
        });
        store
    }

    /// Runs a call into one of these stores, and looks at the deadline after each slice of fuel.
    pub fn drive<T>(&self, call: impl Future<Output = wasmtime::Result<T>>) -> wasmtime::Result<T> {
        let (mut call, mut context) = (pin!(call), Context::from_waker(Waker::noop()));
        loop {
            match call.as_mut().poll(&mut context) {
                Poll::Ready(result) => return result,
                Poll::Pending => self.deadline.check()?,
            }
        }
    }

    /// Names the limit that was hit, if the error comes from one, be it ours or the machine's.
    pub fn explain(&self, error: &wasmtime::Error) -> Option<Failure> {
        match error.downcast_ref::<Trap>() {
            Some(Trap::OutOfFuel) => Some(Failure::new(
                Cause::FuelLimit,
                format!(
                    "the engine ran out of fuel ({}); raise --fuel",
                    self.limits.fuel
                ),
            )),
            Some(Trap::StackOverflow) => Some(Failure::new(
                Cause::SizeLimit,
                "the engine ran out of stack memory",
            )),
            _ => error
                .downcast_ref::<Failure>()
                .cloned()
                .or_else(|| host_fault(error)),
        }
    }
}

/// The fault of the machine behind an error. Nothing that the engine does fails with an error of the system.
fn host_fault(error: &wasmtime::Error) -> Option<Failure> {
    let code = error
        .chain()
        .find_map(|cause| match cause.downcast_ref::<rustix::io::Errno>() {
            Some(errno) => Some(errno.raw_os_error()),
            None => cause.downcast_ref::<std::io::Error>()?.raw_os_error(),
        })?;
    let what = match code {
        libc::ENOMEM => {
            "cannot map the engine's memory, which takes a little over 4 GiB of address space, and as much again with patterns"
        }
        _ => "cannot start the engine",
    };
    Some(Failure::host_fault(
        what,
        &std::io::Error::from_raw_os_error(code),
    ))
}

impl wasmtime::ResourceLimiter for EngineLimits {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let (more, max) = ((desired - current) as u64, self.limits.max_memory);
        let used = self.memory_used.fetch_add(more, Ordering::Relaxed);
        if used.saturating_add(more) > max {
            let max = max >> 20;
            let message =
                format!("the engine needs more than {max} MiB of memory; raise --max-memory");
            return Err(Failure::new(Cause::SizeLimit, message).into());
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
