//! What a container holds at one moment that it did not begin with, and the packing of that.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use nexus_base::scratch;
use nexus_environment::snapshot::{Files, Inventory, Layer, PackError, Packing};
use nexus_environment::{Container, Environment, MAIN_SERVICE};

use super::taken::Snapshot;

pub type Paths = BTreeSet<PathBuf>;

pub struct Scene {
    pub files: Files,
    pub inventory: Inventory,
    /// The paths that an agent has changed, and not the set-up.
    pub work: Paths,
    pub has_processes: bool,
    /// Where its layers are written.
    disk: PathBuf,
}

impl Scene {
    /// Gives `None` if the container has not started. Nothing in it is an agent's work yet.
    pub fn of(container: &Container) -> io::Result<Option<Self>> {
        // First, so that no process can change a file unseen and end.
        let has_processes = container.has_processes();
        let Some(files) = Files::of(container)? else {
            return Ok(None);
        };
        let disk = container.spec().capacity.folder_on_disk();
        Ok(Some(Self {
            inventory: files.as_root(|| files.inventory())?,
            files,
            work: Paths::new(),
            has_processes,
            disk: disk.unwrap_or_else(scratch::temp_folder),
        }))
    }

    /// Takes for an agent's work what is `known` to be, and what has changed since `before`.
    pub fn credit(&mut self, known: Paths, before: Option<&Inventory>) {
        let new = before
            .iter()
            .flat_map(|it| self.inventory.changed_since(it));
        self.work = new.cloned().chain(known).collect();
        self.work
            .retain(|path| self.inventory.changes.contains_key(path));
    }

    /// Packs this, which is the agent's container, and each sidecar.
    pub fn snapshot(
        &self,
        environment: &Environment,
        max_bytes: u64,
    ) -> Result<Snapshot, PackError> {
        let mut snapshot = Snapshot {
            had_processes: self.has_processes,
            ..Snapshot::default()
        };
        let mut add = |service: &str, scene: &Self| {
            let taken = snapshot.bytes();
            if !scene.inventory.changes.is_empty() {
                let layer = scene
                    .pack(&|_| true, max_bytes - taken)
                    .map_err(|it| it.after(taken))?;
                snapshot.layers.insert(service.to_owned(), layer);
            }
            Ok(())
        };
        add(MAIN_SERVICE, self)?;
        for (service, container) in &environment.sidecars {
            let scene = Self::of(container).map_err(PackError::Failed)?;
            scene.iter().try_for_each(|scene| add(service, scene))?;
        }
        Ok(snapshot)
    }

    /// Packs only these paths of the agent's container.
    pub fn part<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
        max_bytes: u64,
    ) -> Option<Snapshot> {
        let wanted = with_folders(paths);
        let layer = self.pack(&|path| wanted.contains(path), max_bytes).ok()?;
        Some(Snapshot {
            layers: [(MAIN_SERVICE.to_owned(), layer)].into(),
            had_processes: self.has_processes,
        })
    }

    /// The layer's file has no name, so even a kill leaves nothing.
    fn pack(&self, is_wanted: &dyn Fn(&Path) -> bool, max_bytes: u64) -> Result<Layer, PackError> {
        let file = tempfile::tempfile_in(&self.disk).map_err(PackError::Failed)?;
        let packing = Packing {
            inventory: &self.inventory,
            is_wanted,
            work: &self.work,
            max_bytes,
        };
        let packed = self.files.as_root(|| self.files.pack(&packing, file));
        packed.map_err(PackError::Failed)?
    }
}

/// These paths, and the folders that lead to them.
pub fn with_folders<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<&'a Path> {
    paths.flat_map(|path| path.ancestors()).collect()
}
