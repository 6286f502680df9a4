//! A snapshot in hand: a layer for each container that has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nexus_base::{Deadline, over, scratch};
use nexus_environment::snapshot::{Files, Inventory, Layer, PackError};
use nexus_environment::{Container, Environment, MAIN_SERVICE};

#[derive(Default)]
pub struct Snapshot {
    /// By service.
    pub layers: BTreeMap<String, Layer>,
    /// Whether anything still ran in the agent's container.
    pub had_processes: bool,
}

/// What has changed in a container, if it has started and can be looked at.
pub fn inventory_of(container: &Container) -> Option<Inventory> {
    let files = Files::of(container).ok()??;
    files.as_root(|| files.inventory()).ok()
}

/// Packs the changes that are wanted, in a file that has no name.
pub fn pack(
    (container, files, inventory): (&Container, &Files, &Inventory),
    filters: (impl Fn(&Path) -> bool, impl Fn(&Path) -> bool),
    max_bytes: u64,
) -> Result<Layer, PackError> {
    let disk = container.spec().capacity.folder_on_disk();
    let file = tempfile::tempfile_in(disk.unwrap_or_else(scratch::temp_folder));
    let file = file.map_err(PackError::Failed)?;
    let packed = files.as_root(|| files.pack(inventory, filters, (file, max_bytes)));
    packed.map_err(PackError::Failed)?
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
    /// Packs every container. `main` is what has been found of the agent's, whose own paths are `work`.
    pub fn take(
        environment: &Environment,
        main: (&Files, &Inventory),
        work: &BTreeSet<PathBuf>,
        max_bytes: u64,
    ) -> Result<Self, PackError> {
        let mut snapshot = Self::default();
        for (service, container) in environment.containers() {
            let mut add = |files: &Files, inventory: &Inventory| {
                let is_agents = |path: &Path| service != MAIN_SERVICE || work.contains(path);
                let (taken, all) = (snapshot.bytes(), |_: &Path| true);
                if !inventory.changes.is_empty() {
                    let layer = pack(
                        (container, files, inventory),
                        (all, is_agents),
                        max_bytes - taken,
                    );
                    let layer = layer.map_err(|error| error.after(taken))?;
                    snapshot.layers.insert(service.to_owned(), layer);
                }
                Ok(())
            };
            if service == MAIN_SERVICE {
                add(main.0, main.1)?;
            } else if let Some(files) = Files::of(container).map_err(PackError::Failed)? {
                add(
                    &files,
                    &files
                        .as_root(|| files.inventory())
                        .map_err(PackError::Failed)?,
                )?;
            }
        }
        Ok(snapshot)
    }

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
