//! Everything that a run can do to the world, and the checks on it. The engine is not trusted:
//! each capability here consults the operator's [`Policy`] itself.

mod commands;
mod endpoint;
mod files;
mod grants;
mod http;
mod policy;
mod secrets;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use commands::{KEEPER_MODE, confinement, keep};
pub use grants::NetGrant;
pub use policy::{Limits, Policy, variable};

use self::commands::{Commands, Spec};
use self::endpoint::Endpoint;
use self::files::Files;
use self::secrets::Secrets;
use crate::deadline::Deadline;
use crate::wasm::wit::clock::Surroundings;
use crate::wasm::wit::commands::{Command, Finished};
use crate::wasm::wit::files::{Chunk, FileError};
use crate::wasm::wit::grants::Refusal;
use crate::wasm::wit::providers::{KeySource, Reply, TransportFault, Vendor};
use crate::wire::{ErrorCode, Failure};

const MAX_ENDPOINTS: usize = 64;
/// Requests that may go out for each allowed model call, on average, retries included.
const SENDS_PER_STEP: u64 = 10;

/// The folder in a session where the tools work.
pub const WORKSPACE_FOLDER: &str = "files";

pub struct Sandbox {
    pub files: Files,
    policy: Arc<Policy>,
    deadline: Deadline,
    /// `None` makes the sandbox inert: it reads what is granted, and neither writes, sends, runs nor waits.
    session: Option<PathBuf>,
    secrets: Secrets,
    endpoints: Vec<Endpoint>,
    sends: u64,
    commands: Commands,
}

impl Sandbox {
    pub fn new(policy: &Arc<Policy>, deadline: Deadline, session: Option<PathBuf>) -> Self {
        Self {
            files: Files::new(
                Arc::clone(policy),
                session
                    .as_ref()
                    .map(|session| session.join(WORKSPACE_FOLDER)),
            ),
            policy: Arc::clone(policy),
            deadline,
            session,
            secrets: Secrets::of(policy),
            endpoints: Vec::new(),
            sends: 0,
            commands: Commands::default(),
        }
    }

    pub fn read_text(&self, path: &str) -> Result<String, Refusal> {
        self.files
            .read_text(path)
            .map(|text| self.secrets.scrub(text))
    }

    pub fn read(
        &mut self,
        root: u32,
        path: &str,
        offset: u64,
        length: u64,
    ) -> Result<Chunk, FileError> {
        self.files
            .read(root, path, offset, length)
            .map(|chunk| Chunk {
                text: self.secrets.scrub(chunk.text),
                ..chunk
            })
    }

    pub fn connect(
        &mut self,
        vendor: Vendor,
        base_url: Option<&str>,
        key: KeySource,
        warning: &mut Option<String>,
    ) -> Result<u32, Vec<Refusal>> {
        if self.endpoints.len() == MAX_ENDPOINTS {
            return Err(vec![Refusal::Failed(format!(
                "a config may use {MAX_ENDPOINTS} providers at most"
            ))]);
        }
        let (endpoint, key) = Endpoint::resolve(&self.policy, vendor, base_url, key, warning)?;
        let endpoint = match key {
            Ok(key) => endpoint.with_key(key.inspect(|key| self.secrets.add(key))),
            // Whoever reviews a config need not hold its keys.
            Err(_) if self.session.is_none() => endpoint,
            Err(missing) => return Err(vec![Refusal::Missing(missing)]),
        };
        self.endpoints.push(endpoint);
        Ok(self.endpoints.len() as u32 - 1)
    }

    pub fn send(
        &mut self,
        endpoint: u32,
        model: &str,
        body: String,
    ) -> Result<Result<Reply, TransportFault>, Failure> {
        self.policy.limits.admit_step(self.sends / SENDS_PER_STEP)?;
        self.sends += 1;
        let Some(endpoint) = self
            .endpoints
            .get(endpoint as usize)
            .filter(|_| self.session.is_some())
        else {
            return Ok(Err(TransportFault {
                message: "no provider is connected".to_owned(),
                retryable: false,
            }));
        };
        Ok(match http::post(endpoint, model, body, &self.deadline)? {
            Ok(reply) => Ok(Reply {
                body: self.secrets.scrub(reply.body),
                ..reply
            }),
            Err(fault) => Err(TransportFault {
                message: self.secrets.scrub(fault.message),
                ..fault
            }),
        })
    }

    pub fn commands_available(&self) -> Result<(), String> {
        if self.policy.allow_all || self.session.is_none() {
            return Ok(());
        }
        confinement::support().map(drop).map_err(|cause| {
            format!("commands cannot be confined here: {cause}. Run `nexus doctor`, or pass --allow-all if you trust the config")
        })
    }

    pub fn start(&mut self, command: &Command) -> Result<u32, Failure> {
        let spec = self.commands_available().and_then(|()| {
            let session = self.session.as_deref().ok_or("commands do not run here")?;
            Spec::new(
                command,
                &self.policy,
                &mut self.files,
                session,
                &self.secrets,
            )
        });
        self.commands
            .start(spec, Duration::from_millis(command.timeout_ms))
    }

    pub fn wait(&mut self) -> Result<Finished, Failure> {
        let finished = self.commands.wait(&self.deadline)?;
        let finished = finished.ok_or_else(|| {
            Failure::new(
                ErrorCode::Internal,
                "the engine waited with no command running",
            )
        })?;
        Ok(Finished {
            stdout: self.secrets.scrub(finished.stdout),
            stderr: self.secrets.scrub(finished.stderr),
            ..finished
        })
    }

    /// Runs one of the operator's own commands in the workspace, confined like any other.
    pub fn run(&mut self, line: &str, timeout: Duration) -> Result<Finished, Failure> {
        let timeout_ms = nexus_contract::duration::millis(timeout);
        self.start(&Command {
            line: line.to_owned(),
            working_dir: 0,
            path_dirs: Vec::new(),
            bare_env: false,
            timeout_ms,
        })?;
        self.wait()
    }

    pub fn sleep(&self, length: Duration) -> Result<(), Failure> {
        if self.session.is_some() {
            self.deadline.sleep(length)
        } else {
            Ok(())
        }
    }

    pub fn look_around(&self) -> Surroundings {
        let now = jiff::ZonedDateTime::now();
        // Go's names, which prompts written for Go Nexus expect.
        let os = std::env::consts::OS.replace("macos", "darwin");
        let arch = std::env::consts::ARCH
            .replace("x86_64", "amd64")
            .replace("aarch64", "arm64");
        Surroundings {
            date: now.strftime("%F").to_string(),
            time: now.strftime("%T").to_string(),
            timezone: now.strftime("%Z").to_string(),
            cwd: std::env::current_dir()
                .unwrap_or_default()
                .display()
                .to_string(),
            session_dir: self
                .session
                .clone()
                .unwrap_or_default()
                .display()
                .to_string(),
            os: format!("{os}/{arch}"),
        }
    }
}
