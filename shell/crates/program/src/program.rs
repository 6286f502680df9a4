//! A description, with what it names on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{fingerprint, paths, stderr, text};
use nexus_contract::json;
use nexus_environment::is_system_path;
use nexus_gateway::{api_name, serves, vendor_of};
use nexus_grants::{Grants, ModelName};
use nexus_record::ProgramName;
use nexus_record::effects::grants::Grant;

use crate::description::{Description, MAX_BYTES};
use crate::installed::Installation;
use crate::template::Placeholder;

const BUNDLED: [(&str, &str); 3] = [
    ("claude-code", include_str!("../bundled/claude-code.yaml")),
    ("codex", include_str!("../bundled/codex.yaml")),
    (
        "mini-swe-agent",
        include_str!("../bundled/mini-swe-agent.yaml"),
    ),
];

pub struct Program {
    /// A bundled one's name, or the file as it was given.
    pub given: String,
    pub text: String,
    pub(crate) description: Description,
    /// The file's folder, with links resolved. A bundled description has none.
    pub(crate) folder: Option<PathBuf>,
    /// What `installed` names, or why it cannot be had. A replay does without.
    pub(crate) installation: Option<Result<Installation, String>>,
}

/// Whether `--agent-program` means a bundled one by this.
pub fn is_bundled(name: &Path) -> bool {
    BUNDLED.iter().any(|(known, _)| name.as_os_str() == *known)
}

impl Program {
    pub fn load(name: &Path) -> Result<Self> {
        let (text, folder) = match BUNDLED.iter().find(|(known, _)| name.as_os_str() == *known) {
            Some((_, text)) => ((*text).to_owned(), None),
            None => {
                let path = paths::expand_home(name);
                let bundled = BUNDLED.map(|(name, _)| name).join(", ");
                ensure!(
                    path.is_file(),
                    "{} is no file, and none of the bundled programs: {bundled}",
                    name.display()
                );
                (
                    text::read_file(&path, MAX_BYTES)?,
                    Some(paths::resolve(path.with_file_name("."))),
                )
            }
        };
        let description = Description::parse(&text, name)?;
        let find = |installed| Installation::find(installed).map_err(|error| format!("{error:#}"));
        Ok(Self {
            given: name.display().to_string(),
            installation: description.installed.as_ref().map(find),
            text,
            description,
            folder,
        })
    }

    pub fn is_bundled(&self) -> bool {
        self.folder.is_none()
    }

    pub fn name(&self) -> ProgramName {
        let stem = || {
            Path::new(&self.given)
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        ProgramName {
            name: stem(),
            version: self
                .installation()
                .ok()
                .flatten()
                .map(|it| it.version.clone()),
        }
    }

    /// That of what the description means, whatever its comments and its layout.
    pub fn digest(&self) -> String {
        fingerprint::<12>(&json::to_text(&self.description))
    }

    pub(crate) fn installation(&self) -> Result<Option<&Installation>> {
        let found = self.installation.as_ref().map(Result::as_ref).transpose();
        found.map_err(|cause| anyhow::anyhow!("{cause}"))
    }

    /// What its installation needs of the host, if that was found.
    pub(crate) fn installed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.installation.iter().flatten().flat_map(|it| &it.paths)
    }

    /// Each mount's place in the container, and its path on the host with links resolved.
    pub(crate) fn mounts(&self) -> impl Iterator<Item = (&Path, PathBuf)> {
        let source = |path| {
            paths::resolve(
                self.folder
                    .clone()
                    .unwrap_or_default()
                    .join(paths::expand_home(path)),
            )
        };
        self.description
            .mounts
            .iter()
            .map(move |(target, path)| (target.as_path(), source(path)))
    }

    /// The entries of the description's folder that start with a dot, which is where keys are kept. A
    /// Python environment is not among them.
    pub(crate) fn private_entries(&self) -> Vec<PathBuf> {
        let entries = self.folder.iter().flat_map(|folder| paths::entries(folder));
        let dotted = entries
            .filter(|it| it.file_name().as_encoded_bytes().starts_with(b"."))
            .map(|it| it.path());
        dotted
            .filter(|path| !path.join("pyvenv.cfg").exists())
            .collect()
    }

    /// The flags that it lacks, each with the key that needs it. A replay reads no installation.
    fn needs(&self, grants: &Grants, is_live: bool) -> Vec<(String, &'static str)> {
        let Some(folder) = &self.folder else {
            return Vec::new();
        };
        let private = self.private_entries();
        let is_own = |path: &Path| {
            path.starts_with(folder) && !private.iter().any(|it| path.starts_with(it))
        };
        let installed = self
            .installed_paths()
            .filter(|path| is_live && !is_system_path(path))
            .map(|path| (path.clone(), "installed"));
        let all = self
            .mounts()
            .map(|(_, path)| (path, "mounts"))
            .chain(installed);
        let lacking =
            all.filter(|(path, _)| !is_own(path) && !grants.may_read(&path.to_string_lossy()));
        lacking
            .map(|(path, key)| (Grant::Read(path.display().to_string()).flag(), key))
            .collect()
    }

    /// Fails for what no trial could get past.
    pub fn verify(&self, grants: &Grants, is_live: bool) -> Result<()> {
        let flags = Vec::from_iter(
            self.needs(grants, is_live)
                .into_iter()
                .map(|(flag, _)| flag),
        );
        ensure!(
            flags.is_empty(),
            "{} names files that are not its own; pass {}",
            self.given,
            flags.join(" ")
        );
        self.verify_parts()
    }

    fn verify_parts(&self) -> Result<()> {
        let Description { command, env, .. } = &self.description;
        if !command
            .iter()
            .chain(env.values())
            .any(|it| it.has(Placeholder::Instruction))
        {
            stderr::warn(format_args!(
                "{}: the program is not told its task; put \"{{{{instruction}}}}\" in `command` or `env`",
                self.given
            ));
        }
        match self
            .mounts()
            .find(|(_, path)| !path.is_dir() && !path.is_file())
        {
            Some((_, path)) => bail!(
                "{}: mounts: {} is no file or folder",
                self.given,
                path.display()
            ),
            None => Ok(()),
        }
    }

    /// Reads `--model`, whose provider must have one of the program's APIs.
    pub fn model(&self, name: Option<&str>) -> Result<ModelName> {
        let name =
            name.context("an agent program needs --model VENDOR/MODEL, such as openai/gpt-5")?;
        let model: ModelName = name
            .parse()
            .map_err(|cause| anyhow::anyhow!("--model {name}: for an agent program, {cause}"))?;
        let apis = &self.description.api;
        ensure!(
            apis.is_empty() || apis.iter().any(|api| serves(vendor_of(&model), *api)),
            "{} speaks the {} API, which the provider of {model} lacks, and the gateway translates nothing",
            self.given,
            self.api_names().join(" or ")
        );
        Ok(model)
    }

    fn api_names(&self) -> Vec<String> {
        self.description
            .api
            .iter()
            .map(|api| api_name(*api).to_owned())
            .collect()
    }

    /// What it would do, under headings, for people to review. A missing installation or mount is an error.
    pub fn outline(&self, grants: &Grants) -> Result<[(&'static str, Vec<String>); 6]> {
        self.verify_parts()?;
        let Description { command, env, .. } = &self.description;
        let installed = self
            .installation()?
            .map(|it| format!("{}, version {}", it.program.display(), it.version));
        let mounts = self
            .mounts()
            .map(|(target, source)| format!("{} at {}", source.display(), target.display()));
        let of_installed = self.installed_paths().map(|it| it.display().to_string());
        Ok([
            (
                "Command",
                command.iter().map(|it| it.written.clone()).collect(),
            ),
            ("Installed", Vec::from_iter(installed)),
            ("Mounts, read-only", mounts.chain(of_installed).collect()),
            (
                "Variables",
                env.iter()
                    .map(|(name, value)| format!("{name}={}", value.written))
                    .collect(),
            ),
            ("APIs named", self.api_names()),
            (
                "Grants needed",
                self.needs(grants, true)
                    .iter()
                    .map(|(flag, key)| format!("{flag}  # {key}"))
                    .collect(),
            ),
        ])
    }
}
