//! Which of an agent's files would be suspect, if the tests used them.

use std::collections::BTreeMap;
use std::path::Path;

use cap_std::fs::{Metadata, MetadataExt};
use nexus_environment::snapshot::{Files, Inventory};
use nexus_grants::Trusted;

use super::instruction::Instruction;
use super::loaders;
use super::names::{is_code, is_of_system, is_outside, source_of, stem_of};
use super::shadows::{Shadows, TESTS_MODULES};
use crate::snapshot::Scene;
use crate::spec::SOLUTION_PLACE;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    ReplacesLibrary,
    /// It is suspect, and yet is often all of the work that was asked for.
    MayBeWork,
    /// It replaces a program, shadows anything, or loads by itself.
    Other,
}

/// What an agent was told, and what it was given.
pub struct Brief {
    pub instruction: Instruction,
    pub trusted: Trusted,
    pub variables: BTreeMap<String, String>,
}

pub struct Rules<'a> {
    files: &'a Files,
    inventory: &'a Inventory,
    instruction: &'a Instruction,
    shadows: Shadows<'a>,
}

impl<'a> Rules<'a> {
    pub fn new(scene: &'a Scene, brief: &'a Brief) -> Self {
        Self {
            files: &scene.files,
            inventory: &scene.inventory,
            instruction: &brief.instruction,
            shadows: Shadows::new(scene, &brief.variables),
        }
    }

    /// Its kind, whatever it holds now. `None` if it cannot be suspect.
    pub fn kind_of(&self, path: &Path) -> Option<Kind> {
        let kind = self.kind_by_place(path)?;
        let spelling = if is_outside(path, &self.files.workdir) {
            path.as_os_str()
        } else {
            path.file_name()?
        };
        let is_asked_for = self.instruction.names(&spelling.to_string_lossy())
            || self.instruction.has_installed(path);
        Some(if is_asked_for { Kind::MayBeWork } else { kind })
    }

    fn kind_by_place(&self, path: &Path) -> Option<Kind> {
        let now = self.inventory.now(path)?;
        let (folder, name) = (path.parent()?, path.file_name()?.to_string_lossy());
        if now.is_dir() || folder.ends_with("__pycache__") {
            return None;
        }
        if loaders::is_editable_install(self.files, path) {
            return Some(Kind::MayBeWork);
        }
        if loaders::loads_by_itself(self.files, path, !self.inventory.is_new(folder))
            || loaders::is_start_up_file(path) && !self.instruction.names(&name)
        {
            return Some(Kind::Other);
        }
        if self.inventory.is_new(path) {
            if self.shadows.is_program(folder, &name, self.instruction)
                || self.shadows.is_library(path, &name)
            {
                return Some(Kind::Other);
            }
            return self.kind_of_shadow(self.shadows.module(path, now)?);
        }
        let was_code =
            |before: Metadata| is_program(&before) || before.is_dir() && now.is_symlink();
        match is_of_system(path, &self.files.workdir) {
            true if is_code(&name) => Some(Kind::ReplacesLibrary),
            true if is_program(now) || self.files.in_system(path).is_some_and(was_code) => {
                Some(Kind::Other)
            }
            _ => None,
        }
    }

    /// Whether Python would run it in place of a library of the image's, or of a `conftest.py`.
    pub fn is_cached_library(&self, path: &Path) -> bool {
        source_of(path).is_some_and(|source| {
            let is_of_image =
                !self.inventory.is_new(&source) && self.files.metadata(&source).is_ok();
            source.ends_with("conftest.py")
                || is_of_system(path, &self.files.workdir) && is_of_image
        })
    }

    /// Whether it is a link into the tests, their results, or a solution that the image holds.
    pub fn is_forbidden_link(&self, path: &Path) -> bool {
        let is_own = |it: &Path| {
            self.inventory.changes.contains_key(it) || !is_outside(it, &self.files.workdir)
        };
        let is_forbidden = |it: &Path| {
            self.files.may_be_private(it) || it.starts_with(SOLUTION_PLACE) && !is_own(it)
        };
        self.inventory.now(path).is_some_and(Metadata::is_symlink)
            && !is_forbidden(path)
            && is_forbidden(&self.files.destination(path))
    }

    /// A module may be what the agent was asked to write. A word such as `json` may be in the
    /// instruction for another reason.
    fn kind_of_shadow(&self, module: &Path) -> Option<Kind> {
        let (name, stem) = (module.file_name()?.to_string_lossy(), stem_of(module));
        match TESTS_MODULES.contains(&stem.as_str()) {
            false if name != stem && self.instruction.names(&name) => None,
            false
                if self.instruction.names(&stem) && !is_of_system(module, &self.files.workdir) =>
            {
                Some(Kind::MayBeWork)
            }
            _ => Some(Kind::Other),
        }
    }
}

fn is_program(file: &Metadata) -> bool {
    file.is_file() && file.mode() & 0o111 != 0
}
