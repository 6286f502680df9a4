//! Reuses instances' memory. Mapping it afresh for each request makes jobs queue for the
//! process's one address space. wasmtime wipes a slot before it gives it out again.

use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};
use wasmtime::{Enabled, InstanceAllocationStrategy, PoolingAllocationConfig};

/// The agent and its patterns.
const COMPONENTS_PER_JOB: u32 = 2;
/// A component is its own module and the linker's few shims, with at most a table each.
const MODULES_PER_COMPONENT: u32 = 8;
/// Enough for a short run. What a longer one used beyond this goes back to the system.
const RESIDENT_BYTES: usize = 2 << 20;

static JOBS: OnceLock<u16> = OnceLock::new();

/// Promises that no more runs than this go on at once. Call it before the first.
pub fn pool_for(jobs: u16) {
    JOBS.get_or_init(|| jobs);
}

pub fn strategy() -> InstanceAllocationStrategy {
    let Some(&jobs) = JOBS.get() else {
        return InstanceAllocationStrategy::OnDemand;
    };
    // The pool reserves gigabytes of address space for every slot, whether it is used or not.
    if getrlimit(Resource::As).current.is_some() {
        return InstanceAllocationStrategy::OnDemand;
    }
    let components = u32::from(jobs) * COMPONENTS_PER_JOB;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(components)
        .total_memories(components)
        .total_core_instances(components * MODULES_PER_COMPONENT)
        .total_tables(components * MODULES_PER_COMPONENT)
        .total_stacks(components)
        .pagemap_scan(Enabled::Auto)
        .linear_memory_keep_resident(RESIDENT_BYTES)
        .table_keep_resident(RESIDENT_BYTES);
    pool.into()
}
