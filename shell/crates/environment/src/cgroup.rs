//! The files in which programs look for a container's limits. There is no cgroup behind them.

use std::path::PathBuf;

use nexus_container::Quota;

use crate::spec::ContainerSpec;

pub const FOLDER: &str = "/sys/fs/cgroup";
const PERIOD_MICROSECONDS: usize = 100_000;

/// Those of cgroup 2, and the two that Node reads on a host with cgroup 1.
pub fn files(spec: &ContainerSpec) -> Vec<(PathBuf, String)> {
    let or_max = |limit: Option<u64>| limit.map_or("max".to_owned(), |limit| limit.to_string());
    let time = spec
        .cpus
        .map(|cpus| cpus.saturating_mul(PERIOD_MICROSECONDS) as u64);
    let mut files = vec![
        ("cgroup.controllers", "cpu memory pids".to_owned()),
        ("cpu.max", format!("{} {PERIOD_MICROSECONDS}", or_max(time))),
        ("memory.high", or_max(None)),
        ("memory.max", or_max(spec.quotas.memory)),
        ("pids.max", spec.limit(Quota::Processes).to_string()),
    ];
    if let Some(bytes) = spec.quotas.memory {
        let names = [
            "memory/memory.limit_in_bytes",
            "memory/memory.soft_limit_in_bytes",
        ];
        files.extend(names.map(|name| (name, bytes.to_string())));
    }
    Vec::from_iter(
        files
            .into_iter()
            .map(|(name, text)| (name.into(), text + "\n")),
    )
}
