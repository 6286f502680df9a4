//! A snapshot in hand: a layer for each container that has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nexus_base::{Deadline, over};
use nexus_environment::snapshot::{Files, Layer, PackError};
use nexus_environment::{Container, Environment, MAIN_SERVICE};

#[derive(Default)]
pub struct Snapshot {
    /// By service.
    pub layers: BTreeMap<String, Layer>,
    /// Whether anything still ran in the agent's container.
    pub had_processes: bool,
}

/// Why there is no snapshot, as a clause.
pub fn explain(error: PackError, max_bytes: u64) -> String {
    match error {
        PackError::TooLarge(bytes) => format!(
            "what its agent left has {} MiB, and is {}; raise --max-snapshot",
            bytes.div_ceil(1 << 20),
            over(max_bytes as usize)
        ),
        PackError::Failed(error) => format!("what its agent left could not be packed: {error}"),
    }
}

impl Snapshot {
    pub fn bytes(&self) -> u64 {
        let sizes = self.layers.values().flat_map(|it| it.archive.metadata());
        sizes.map(|it| it.len()).sum()
    }

    /// Lays the sidecars' layers over them.
    pub fn restore_sidecars(&self, environment: &mut Environment) -> Result<()> {
        for (service, layer) in self.layers.iter().filter(|(name, _)| *name != MAIN_SERVICE) {
            let container = environment.service(service);
            let container =
                container.with_context(|| format!("the task has no service {service:?}"))?;
            restore(layer, container, |_| true).with_context(|| format!("service {service}"))?;
        }
        Ok(())
    }

    /// Lays what is wanted of the agent's layer over its container, and gives the agent's own paths.
    pub fn restore_main(
        &self,
        main: &mut Container,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<BTreeSet<PathBuf>> {
        let layer = self.layers.get(MAIN_SERVICE);
        layer.map_or(Ok(BTreeSet::new()), |layer| restore(layer, main, is_wanted))
    }
}

fn restore(
    layer: &Layer,
    container: &mut Container,
    is_wanted: impl Fn(&Path) -> bool,
) -> Result<BTreeSet<PathBuf>> {
    container.init(Deadline::after(std::time::Duration::MAX))?;
    let files = Files::of(container)?.context("its container has not started")?;
    let restored = files.as_root(|| files.restore(layer, is_wanted))?;
    restored.map_err(|error| anyhow!("cannot restore its snapshot: {error}"))
}
