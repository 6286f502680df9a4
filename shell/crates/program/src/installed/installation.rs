//! One installed program: a binary, or a script of Node's or Python's.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use nexus_environment::Container;

use super::loader::Loader;
use super::place::{existing, word_for};
use super::{node, python, version};
use crate::description::Installed;

const MAX_LINE_BYTES: u64 = 512;
const NODE_MODULES: &str = "node_modules";

pub struct Installation {
    /// Its file, with links resolved.
    pub program: PathBuf,
    pub version: String,
    /// All that it needs of the host. None of these lies in another.
    pub paths: Vec<PathBuf>,
    loader: Option<Loader>,
    /// What the kernel starts, which for a script is its interpreter.
    binary: PathBuf,
    arguments: Vec<String>,
    is_script: bool,
}

enum Kind {
    Binary,
    /// Node or Python itself, for a script among the mounts.
    Interpreter,
    /// Each has its interpreter.
    Node(PathBuf),
    Python(PathBuf),
}

impl Installation {
    /// Takes the first of that name on `PATH` that it can use, since a version manager's shim may come before.
    pub fn find(installed: &Installed) -> Result<Self> {
        let (name, package) = (&installed.program, installed.package());
        let missing = || {
            anyhow!("there is no `{name}` on PATH; install {package}, or add its folder to PATH")
        };
        first_usable(name, |program| Self::at(program, installed)).unwrap_or_else(|| Err(missing()))
    }

    fn at(named: &Path, installed: &Installed) -> Result<Self> {
        let package = installed.package();
        let mut version = version::of_npm_package(package, named);
        let started = started_by(named, &installed.starts).filter(|_| version.is_some());
        let program = &started.unwrap_or_else(|| named.to_owned());
        let kind = Kind::of(program)?;
        let mut paths = existing(installed.also.iter().map(|it| program.with_file_name(it)));
        let (binary, arguments) = match &kind {
            Kind::Binary | Kind::Interpreter => (program, Vec::new()),
            Kind::Node(node) => {
                let modules = program.ancestors().filter(|it| it.ends_with(NODE_MODULES));
                paths.extend(modules.map(PathBuf::from));
                (node, vec![word_for(program)])
            }
            Kind::Python(python) => {
                let folders = python::package_folders(program, python);
                let listed = Vec::from_iter(folders.iter().map(|it| word_for(it))).join(":");
                version = version::of_python_package(package, &folders);
                paths.extend(folders);
                let words = ["-ISBc", python::BOOTSTRAP, &listed, &word_for(program)];
                (python, words.map(String::from).into())
            }
        };
        let is_script = !matches!(kind, Kind::Binary);
        let beside = ["lib", "lib64"].map(|name| python::prefix_of(binary).join(name));
        let libraries = existing(beside.into_iter().filter(|_| is_script));
        let loader = Loader::of(binary, libraries.clone())?;
        paths.extend(
            loader
                .iter()
                .flat_map(|it| it.libraries.clone())
                .chain(libraries),
        );
        paths.extend([binary, program].map(PathBuf::from));
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self {
            program: program.to_owned(),
            version: version.map_or_else(|| version::of_file(program), Ok)?,
            is_script,
            paths,
            loader,
            binary: binary.clone(),
            arguments,
        })
    }

    /// What stands for its name in a command. A binary may start itself again, so it gets the image's
    /// own loader where there is one.
    pub fn words(&self, container: &mut Container) -> Vec<String> {
        let loader = self
            .loader
            .as_ref()
            .filter(|it| self.is_script || !container.has(&it.named));
        let mut words = Vec::from_iter(loader.into_iter().flat_map(Loader::words));
        words.push(word_for(&self.binary));
        if loader.is_some() && self.binary.ends_with("node") {
            node::make_restartable(&mut words, container);
        }
        [words, self.arguments.clone()].concat()
    }
}

impl Kind {
    fn of(program: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(program)?
            .take(MAX_LINE_BYTES)
            .read_to_end(&mut start)?;
        let start = String::from_utf8_lossy(&start);
        let Some(line) = start
            .strip_prefix("#!")
            .and_then(|rest| rest.lines().next())
        else {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            let is_interpreter = name == "node" || name.starts_with("python");
            return Ok(if is_interpreter {
                Self::Interpreter
            } else {
                Self::Binary
            });
        };
        if let Some(python) = python::of_environment(program) {
            return python.map(Self::Python);
        }
        let mut words = line
            .split_whitespace()
            .filter(|it| !it.ends_with("/env") && !it.starts_with('-'));
        let interpreter = words.next().unwrap_or_default();
        let find = || {
            let found = first_usable(interpreter, |binary| {
                Loader::of(binary, Vec::new()).map(|_| binary.to_owned())
            });
            found.with_context(|| format!("it needs {interpreter}, which is not there"))?
        };
        match interpreter.rsplit('/').next().unwrap_or_default() {
            "node" => find().map(Self::Node),
            name if name.starts_with("python") => find().map(Self::Python),
            _ => bail!(
                "it is a script for {interpreter}, as a version manager's shim is; put the program's own folder on PATH"
            ),
        }
    }
}

/// The first of the binaries that Node would find from the launcher.
fn started_by(launcher: &Path, binaries: &[PathBuf]) -> Option<PathBuf> {
    let folders = launcher.ancestors().map(|it| it.join(NODE_MODULES));
    let paths = folders.flat_map(|folder| binaries.iter().map(move |it| folder.join(it)));
    existing(paths).into_iter().next()
}

/// Tries each program of this name on `PATH`. If none will do, gives what is wrong with the first.
fn first_usable<T>(name: &str, take: impl Fn(&Path) -> Result<T>) -> Option<Result<T>> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let programs = existing(std::env::split_paths(&search_path).map(|folder| folder.join(name)));
    let mut tries = programs
        .into_iter()
        .filter(is_program)
        .map(|it| take(&it).with_context(|| format!("cannot use {}", it.display())));
    let first = tries.next()?;
    Some(first.or_else(|error| tries.find(Result::is_ok).unwrap_or(Err(error))))
}
