//! Has docker, podman or buildah build an image, and takes from it the layers that the store lacks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nexus_base::{Deadline, Folder, SLICE, SMALL_FILE, paths, scratch, signals};
use nexus_container::confinement;
use nexus_contract::duration;
use nexus_grants::KEY_VARIABLES;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::blob::Blob;
use crate::digest::Digest;
use crate::source::Source;
use crate::store::Store;
use crate::{load, unpack};

const TO_ANSWER: Duration = Duration::from_secs(30);
const TO_SAVE: Duration = Duration::from_secs(3600);
/// The time for a builder to remove its containers, once it is told to stop.
const GRACE: Duration = Duration::from_secs(3);
const QUOTED_BYTES: u64 = 1200;

#[derive(Clone, Copy, PartialEq)]
pub enum Builder {
    Docker,
    Podman,
    Buildah,
}

/// How a task's image is built. The paths are in the task.
#[derive(Clone, PartialEq)]
pub struct Build {
    pub context: String,
    pub dockerfile: String,
    pub arguments: BTreeMap<String, String>,
    /// The stage to stop at.
    pub target: Option<String>,
}

pub enum Input<'a> {
    /// The name of an image that the builder has.
    Own(&'a str),
    Build(&'a Folder, &'a Build, Duration),
}

pub const DOCKERFILE: &str = "Dockerfile";

impl Build {
    /// A folder with a Dockerfile.
    pub fn of(context: &str) -> Self {
        Self {
            context: context.to_owned(),
            dockerfile: format!("{context}/{DOCKERFILE}"),
            arguments: BTreeMap::new(),
            target: None,
        }
    }
}

impl Builder {
    /// Every builder, in the order in which they are tried.
    pub const ALL: [Self; 3] = [Self::Docker, Self::Podman, Self::Buildah];

    /// Finds a builder that works. Docker's client is often installed where its daemon does not run, so
    /// each is tried.
    pub fn find(wanted: Option<Self>) -> Result<Self> {
        let mut causes = Vec::new();
        for builder in Self::ALL
            .into_iter()
            .filter(|it| wanted.is_none_or(|wanted| wanted == *it))
        {
            match builder.run(&["info"], TO_ANSWER) {
                Ok(_) => return Ok(builder),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        bail!(
            "there is no working image builder; install docker, podman or buildah ({})",
            causes.join("; ")
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Buildah => "buildah",
        }
    }

    /// Adds an image to the store, and gives its digest. The caller holds the lock to add.
    pub(crate) fn add(self, store: &Store, input: Input) -> Result<Digest> {
        let work = store.work_folder()?;
        let tag = format!("localhost/nexus-task:{}", scratch::random_id()?);
        match input {
            Input::Own(name) => drop(self.run(&["tag", name, &tag], TO_ANSWER)?),
            Input::Build(task, build, timeout) => self.build(task, build, &tag, timeout)?,
        }
        let saved = self.save(store, &tag, work.path());
        // The builder's own image keeps its name, and so stays.
        drop(self.run(&["rmi", &tag], TO_ANSWER));
        let source = Source::find(&saved?);
        let source = source.with_context(|| format!("{} saved no image", self.name()))?;
        load::add_source(store, &source).context("its image cannot be used")
    }

    fn save(self, store: &Store, tag: &str, folder: &Path) -> Result<PathBuf> {
        let path = folder.join("image");
        let place = path.to_str();
        let place = place.context("the image cache's path is not UTF-8")?;
        let (inspect, push): (&[&str], &[&str]) = match self {
            Self::Docker => return self.run(&["save", "-o", place, tag], TO_SAVE).map(|_| path),
            Self::Podman => (
                &["image", "inspect", "--format", "{{.RootFS.Layers}}"],
                &["push"],
            ),
            Self::Buildah => (
                &[
                    "inspect",
                    "--type",
                    "image",
                    "--format",
                    "{{.OCIv1.RootFS.DiffIDs}}",
                ],
                &["push", "--disable-compression"],
            ),
        };
        let listed = io::read_to_string(self.run(&[inspect, &[tag]].concat(), TO_ANSWER)?)?;
        let words = listed.split(['[', ']', ' ']);
        let digests = Vec::from_iter(words.filter_map(|it| Digest::try_from(it.to_owned()).ok()));
        let chains = unpack::chains(&digests);
        let count = chains
            .iter()
            .take_while(|it| store.layer(it).exists())
            .count();
        // These two write no blob that a layout seems to have.
        let (stored, new) = digests.split_at(count);
        fs::create_dir_all(path.join("blobs/sha256"))?;
        for digest in stored.iter().filter(|it| !new.contains(it)) {
            File::create(path.join(Blob::of_digest(digest).name))?;
        }
        // OCI's own config has no place for a `HEALTHCHECK`.
        let rest = ["--format", "v2s2", tag, &format!("oci:{place}")];
        self.run(&[push, &rest].concat(), TO_SAVE).map(|_| path)
    }

    fn build(self, task: &Folder, build: &Build, tag: &str, timeout: Duration) -> Result<()> {
        let Build {
            context,
            dockerfile,
            ..
        } = build;
        // The builder would follow a link out of the task, or wait on a pipe.
        task.dir(format!("./{context}"))?;
        task.file(dockerfile, SMALL_FILE)?;
        for kind in ["dockerignore", "containerignore"] {
            let names = [
                format!("./{context}/.{kind}"),
                format!("{dockerfile}.{kind}"),
            ];
            for name in names.iter().filter(|name| task.has(name)) {
                task.file(name, SMALL_FILE)?;
            }
        }
        let top = paths::resolve(task.path());
        let top = top.to_str().context("its path is not UTF-8")?;
        let command: &[&str] = match self {
            Self::Docker => &["build"],
            // In their own format, these two pass over `SHELL`.
            Self::Podman => &["build", "--format", "docker"],
            Self::Buildah => &["bud", "--format", "docker"],
        };
        let arguments = build.arguments.iter();
        let options = arguments.map(|(name, value)| format!("--build-arg={name}={value}"));
        let target = build.target.iter().map(|stage| format!("--target={stage}"));
        let options = Vec::from_iter(options.chain(target));
        let options = Vec::from_iter(options.iter().map(String::as_str));
        let [file, folder] = [dockerfile, context].map(|it| format!("{top}/{it}"));
        let rest = ["-t", tag, "-f", &file, &folder];
        self.run(&[command, &options, &rest].concat(), timeout)
            .map(drop)
    }

    /// Runs the builder, with all of the operator's variables but the models' keys. Gives its output.
    fn run(self, arguments: &[&str], timeout: Duration) -> Result<File> {
        let what = format!("`{} {}`", self.name(), arguments.first().unwrap_or(&""));
        let mut log = tempfile::tempfile_in(scratch::temp_folder())?;
        let mut command = Command::new(self.name());
        for name in KEY_VARIABLES {
            command.env_remove(name);
        }
        confinement::end_with_caller(command.args(arguments).process_group(0));
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {what}"))?;
        match wait(&mut child, Deadline::after(timeout))? {
            Some(true) => return Ok(log.rewind().map(|()| log)?),
            Some(false) => bail!("{what} failed: {}", last_words(log)?),
            None => {}
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = kill_process_group(Pid::from_child(&child), signal);
            wait(&mut child, Deadline::despite_signals(GRACE))?;
        }
        match signals::caught() {
            Some(signal) => bail!("{what} was stopped by {signal}"),
            None => bail!(
                "{what} took over {}; a task sets that in environment.build_timeout_sec",
                duration::format(timeout)
            ),
        }
    }
}

/// Says whether it succeeded, or gives `None` if it is still running.
fn wait(child: &mut Child, deadline: Deadline) -> Result<Option<bool>> {
    while deadline.check().is_ok() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status.success()));
        }
        confinement::exits_within(Pid::from_child(child), SLICE);
    }
    Ok(None)
}

fn last_words(mut log: File) -> Result<String> {
    let start = log.metadata()?.len().saturating_sub(QUOTED_BYTES);
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(start))?;
    log.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}
