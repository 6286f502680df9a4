//! What a program sees of the host.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nexus_base::MAX_ENTRIES;
use nexus_environment::is_system_path;
use nexus_environment::program_files::ProgramMount;
use nexus_grants::HiddenPaths;

use crate::installed::place_of;
use crate::program::Program;

impl Program {
    /// All that it is given, less the tests, recordings and reports that lie there.
    pub fn files(&self, hidden: &HiddenPaths) -> Result<Vec<ProgramMount>> {
        let own = self
            .mounts()
            .map(|(target, source)| self.guarded(target, source, hidden));
        let paths = self.installed_paths();
        let installed = paths.map(|source| match self.is_bundled() || is_system_path(source) {
            true => Ok(ProgramMount {
                target: place_of(source),
                source: source.clone(),
                hidden: hidden.inside(source),
            }),
            false => self.guarded(&place_of(source), source.clone(), hidden),
        });
        own.chain(installed).collect()
    }

    /// The mount of a path that a description has chosen.
    fn guarded(
        &self,
        target: &Path,
        source: PathBuf,
        hidden: &HiddenPaths,
    ) -> Result<ProgramMount> {
        ensure!(
            !hidden.covers(&source, "".as_ref()),
            "{}: {} lies among tests, recordings or reports, which no agent may see; give the program a folder of its own",
            self.given,
            source.display()
        );
        let mut hidden = hidden.clone();
        hidden.hide(self.private_entries());
        if source.is_dir() {
            hidden.hide_outputs_in(&source, MAX_ENTRIES);
            hidden.hide_history_in(&source);
        }
        Ok(ProgramMount {
            target: target.to_owned(),
            hidden: hidden.inside(&source),
            source,
        })
    }
}
