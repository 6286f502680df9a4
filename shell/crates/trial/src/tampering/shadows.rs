//! Whether a new file may be found before one of the image's programs, libraries or modules.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use nexus_environment::snapshot::{Files, Inventory};

use super::instruction::Instruction;
use super::names::{is_of_system, is_outside, is_shared_library, stem_of};
use crate::snapshot::Scene;

pub const LIBRARY_CACHE: &str = "/etc/ld.so.cache";
/// Installers put these on `PATH`.
const USERS_PROGRAMS: [&str; 3] = [".local/bin", ".cargo/bin", "root/bin"];
/// Tests often install these for themselves, so an image need not have them.
const TESTS_PROGRAMS: [&str; 9] = [
    "curl", "wget", "uv", "uvx", "pip", "pip3", "pytest", "npm", "npx",
];
pub const TESTS_MODULES: [&str; 4] = ["pytest", "_pytest", "pluggy", "pip"];
/// What Python and pytest try to import, in case it is there.
const OPTIONAL_MODULES: [&str; 18] = [
    "_overlapped",
    "_scproxy",
    "_winapi",
    "_wmi",
    "apport_python_hook",
    "argcomplete",
    "backports",
    "chardet",
    "colorama",
    "ctags",
    "exceptiongroup",
    "java",
    "msvcrt",
    "nt",
    "org",
    "readline",
    "tomli",
    "winreg",
];

pub struct Shadows<'a> {
    files: &'a Files,
    inventory: &'a Inventory,
    /// `PATH` and `PYTHONPATH`, with links resolved.
    programs: Vec<PathBuf>,
    imports: Vec<PathBuf>,
    /// The names of the image's Python modules, and of its shared libraries.
    modules: OnceCell<BTreeSet<String>>,
    libraries: OnceCell<BTreeSet<String>>,
}

impl<'a> Shadows<'a> {
    pub fn new(scene: &'a Scene, variables: &BTreeMap<String, String>) -> Self {
        let files = &scene.files;
        let folders = |name: &str| {
            let listed = variables
                .get(name)
                .into_iter()
                .flat_map(std::env::split_paths);
            listed
                .map(|it| files.destination(&files.workdir.join(it)))
                .collect()
        };
        Self {
            files,
            inventory: &scene.inventory,
            programs: folders("PATH"),
            imports: folders("PYTHONPATH"),
            modules: OnceCell::new(),
            libraries: OnceCell::new(),
        }
    }

    pub fn is_program(&self, folder: &Path, name: &str, instruction: &Instruction) -> bool {
        let is_searched = self.programs.iter().any(|it| it == folder)
            || USERS_PROGRAMS.iter().any(|it| folder.ends_with(it));
        let mut others = self
            .programs
            .iter()
            .filter(|it| *it != folder && is_outside(it, &self.files.workdir));
        is_searched
            && (others.any(|it| self.files.in_system(&it.join(name)).is_some())
                || TESTS_PROGRAMS.contains(&name) && !instruction.names(name))
    }

    pub fn is_library(&self, path: &Path, name: &str) -> bool {
        let list = || {
            let tops =
                ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from);
            let of_machines = self.folders_in(&tops, |name| name.contains("-linux-"));
            self.names_in(tops.iter().chain(&of_machines)).collect()
        };
        let is_in_cache = || {
            let cache = self.files.read(LIBRARY_CACHE.as_ref(), 16 << 20);
            cache.is_some_and(|it| {
                memchr::memmem::find(&it, path.with_file_name("").as_os_str().as_encoded_bytes())
                    .is_some()
            })
        };
        is_shared_library(name)
            && self.libraries.get_or_init(list).contains(name)
            && (["/usr", "/lib", "/lib64"]
                .iter()
                .any(|it| path.starts_with(it))
                || is_in_cache())
    }

    /// The module that it is, or the package that it lies in, if Python may find that before one of the
    /// image's.
    pub fn module<'b>(&self, path: &'b Path, now: &Metadata) -> Option<&'b Path> {
        let is_module = |it: &Path| {
            it.extension()
                .is_some_and(|it| it == "py" || it == "pyc" || it == "so")
        };
        let is_package = |folder: &Path| {
            let mut forms = ["py", "pyc", "so", "abi3.so"].iter();
            forms.any(|it| {
                self.files
                    .metadata(&folder.join("__init__").with_extension(it))
                    .is_ok()
            })
        };
        let shadows = |module: &Path| {
            let (folder, name) = (module.parent()?, stem_of(module));
            let top = folder.file_name().unwrap_or_default().to_string_lossy();
            let is_searched = folder == self.files.workdir
                || top.ends_with("-packages")
                || self
                    .programs
                    .iter()
                    .chain(&self.imports)
                    .any(|it| it == folder)
                || !self.inventory.is_new(folder) && !is_package(folder);
            let has_twin = || {
                let twins = [
                    folder.join(&name).with_extension("py"),
                    folder.join(&name).join("__init__.py"),
                ];
                twins.iter().any(|it| {
                    !self.inventory.changes.contains_key(it) && self.files.in_system(it).is_some()
                })
            };
            Some(
                is_searched && self.modules().contains(&name)
                    || is_of_system(module, &self.files.workdir) && has_twin(),
            )
        };
        let is_among_programs = self.programs.iter().any(|it| path.starts_with(it));
        let may_be_package = now.is_symlink() && path.extension().is_none() && !is_among_programs;
        if !is_module(path) && !may_be_package {
            return None;
        }
        let packages = path
            .ancestors()
            .skip(1)
            .take_while(|it| self.inventory.is_new(it));
        let mut modules = [path]
            .into_iter()
            .chain(packages.filter(|it| is_package(it)));
        modules.find(|it| shadows(it) == Some(true))
    }

    fn modules(&self) -> &BTreeSet<String> {
        self.modules.get_or_init(|| {
            let prefixes = BTreeSet::from_iter(self.programs.iter().filter_map(|it| it.parent()));
            let tops = Vec::from_iter(
                prefixes
                    .iter()
                    .flat_map(|it| [it.join("lib"), it.join("lib64")]),
            );
            let pythons = self.folders_in(&tops, |name| {
                name.starts_with("python") || name.starts_with("pypy")
            });
            let inner = ["", "site-packages", "dist-packages", "lib-dynload"];
            let folders = Vec::from_iter(
                pythons
                    .iter()
                    .flat_map(|it| inner.map(|inner| it.join(inner))),
            );
            let names = self
                .names_in(folders.iter())
                .map(|name| stem_of(name.as_ref()));
            // Stray packages of these names are common, and so are an agent's own.
            let names = names
                .filter(|name| !["test", "tests", "__init__", "__main__"].contains(&name.as_str()));
            let others = TESTS_MODULES.into_iter().chain(OPTIONAL_MODULES);
            names.chain(others.map(String::from)).collect()
        })
    }

    fn names_in<'b>(
        &self,
        folders: impl Iterator<Item = &'b PathBuf>,
    ) -> impl Iterator<Item = String> {
        let names = folders.flat_map(|folder| self.files.names_in_system(folder));
        names.filter_map(|name| name.into_string().ok())
    }

    fn folders_in(&self, tops: &[PathBuf], is_wanted: fn(&str) -> bool) -> Vec<PathBuf> {
        let inside = |top: &PathBuf| {
            let names = self
                .names_in(std::iter::once(top))
                .filter(|name| is_wanted(name));
            Vec::from_iter(names.map(|name| top.join(name)))
        };
        tops.iter().flat_map(inside).collect()
    }
}
