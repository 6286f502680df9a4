//! What a program sees of the host.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nexus_base::MAX_ENTRIES;
use nexus_environment::program_files::ProgramMount;
use nexus_grants::HiddenPaths;

use crate::installed::place_of;
use crate::program::Program;

impl Program {
    /// Those of its `mounts`, less the tests, recordings and reports that lie in them.
    pub fn own_mounts(&self, hidden: &HiddenPaths) -> Result<Vec<ProgramMount>> {
        let mount = |(target, source): (&Path, PathBuf)| {
            ensure!(
                !hidden.covers(&source, "".as_ref()),
                "{}: mounts: {} lies among tests, recordings or reports, which no agent may see; give the program a folder of its own",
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
        };
        self.mounts().map(mount).collect()
    }

    pub(crate) fn installed_mounts(&self, hidden: &HiddenPaths) -> Result<Vec<ProgramMount>> {
        let paths = self.installation()?.into_iter().flat_map(|it| &it.paths);
        let mounts = paths.map(|source| ProgramMount {
            target: place_of(source),
            source: source.clone(),
            hidden: hidden.inside(source),
        });
        Ok(mounts.collect())
    }
}
