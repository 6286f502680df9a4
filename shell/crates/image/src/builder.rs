//! Has docker, podman or buildah build or pull an image, and save it as an archive.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nexus_base::{Deadline, Folder, SLICE, SMALL_FILE, paths, scratch, signals, stderr};
use nexus_contract::duration;
use nexus_grants::KEY_VARIABLES;
use rustix::process::{Pid, Signal, kill_process_group};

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

#[derive(Clone, Copy)]
pub enum Made {
    Built,
    Pulled,
}

pub const DOCKERFILE: &str = "Dockerfile";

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
                Ok(()) => return Ok(builder),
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

    /// Pulls the image of this `name`, or else builds the folder `context` of the task. Writes a new file at `archive`.
    pub fn export(
        self,
        task: &Folder,
        name: Option<&str>,
        context: Option<&str>,
        timeout: Duration,
        archive: &Path,
    ) -> Result<Made> {
        let tag = format!("localhost/nexus-task:{}", scratch::random_id()?);
        let pulled = name.map(|name| self.pull(name, &tag, timeout));
        let made = match (pulled, context) {
            (Some(Ok(())), _) => Made::Pulled,
            (Some(Err(error)), None) => return Err(error),
            (pulled, context) => {
                if let Some(Err(error)) = pulled {
                    stderr::warn(format_args!(
                        "{}: building its Dockerfile, since {error:#}",
                        task.path().display()
                    ));
                }
                let context = context.context("it has no Dockerfile")?;
                self.build(&task.join(context), &tag, timeout)
                    .map(|()| Made::Built)?
            }
        };
        let archive = archive
            .to_str()
            .context("the image cache's path is not UTF-8")?;
        let saved = match self {
            Self::Docker => self.run(&["save", "-o", archive, &tag], TO_SAVE),
            // An OCI archive has no place for a `HEALTHCHECK`.
            Self::Podman | Self::Buildah => self.run(
                &["push", &tag, &format!("docker-archive:{archive}")],
                TO_SAVE,
            ),
        };
        // A pulled image keeps its own name, and so stays.
        drop(self.run(&["rmi", &tag], TO_ANSWER));
        saved.map(|()| made)
    }

    fn pull(self, name: &str, tag: &str, timeout: Duration) -> Result<()> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter);
        ensure!(
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(is_plain),
            "docker_image {name:?} is not the name of an image"
        );
        // As in Harbor, an image that is here already is not pulled again.
        if self.run(&["tag", name, tag], TO_ANSWER).is_ok() {
            return Ok(());
        }
        let name = with_registry(name);
        // Without the prefix, these two would take `dir:/path` and the like for files on the host.
        let transport = if self == Self::Docker {
            ""
        } else {
            "docker://"
        };
        self.run(&["pull", &format!("{transport}{name}")], timeout)?;
        self.run(&["tag", &name, tag], TO_ANSWER)
    }

    fn build(self, context: &Folder, tag: &str, timeout: Duration) -> Result<()> {
        // The builder would follow a link out of the task, or wait on a pipe.
        let ignore_files = [
            ".dockerignore",
            ".containerignore",
            "Dockerfile.dockerignore",
            "Dockerfile.containerignore",
        ];
        for name in ignore_files
            .into_iter()
            .filter(|name| context.has(name))
            .chain([DOCKERFILE])
        {
            context.file(name, SMALL_FILE)?;
        }
        let folder = paths::resolve(context.path());
        let folder = folder.to_str().context("its path is not UTF-8")?;
        let command: &[&str] = match self {
            Self::Docker => &["build"],
            // In their own format, these two pass over `SHELL`.
            Self::Podman => &["build", "--format", "docker"],
            Self::Buildah => &["bud", "--format", "docker"],
        };
        let rest = ["-t", tag, "-f", &format!("{folder}/{DOCKERFILE}"), folder];
        self.run(&[command, &rest].concat(), timeout)
    }

    /// Runs the builder, with all of the operator's variables but the models' keys.
    fn run(self, arguments: &[&str], timeout: Duration) -> Result<()> {
        let what = format!("`{} {}`", self.name(), arguments.first().unwrap_or(&""));
        let log = tempfile::tempfile_in(scratch::temp_folder())?;
        let mut command = Command::new(self.name());
        for name in KEY_VARIABLES {
            command.env_remove(name);
        }
        command.args(arguments).process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {what}"))?;
        match wait(&mut child, Deadline::after(timeout))? {
            Some(true) => return Ok(()),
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
        std::thread::sleep(SLICE);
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

/// Tasks are written for Docker, to which a name with no registry means Docker Hub.
fn with_registry(name: &str) -> String {
    match name.split_once('/') {
        Some((host, _)) if host == "localhost" || host.contains(['.', ':']) => name.to_owned(),
        Some(_) => format!("docker.io/{name}"),
        None => format!("docker.io/library/{name}"),
    }
}
