//! Runs the real binary in an empty folder, with a clean environment and a temp folder of its own.

#[path = "ran.rs"]
mod ran;

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

pub use self::ran::*;
use crate::agent::Agent;
use crate::server::Server;

pub const KEY: &str = "sk-test-5e1f0c7a9b";
/// Catches a hang. It measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

const URL_VARIABLES: [&str; 8] = [
    "OPENAI_BASE_URL",
    "ANTHROPIC_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "AZURE_OPENAI_ENDPOINT",
    "AZURE_AUTHORITY_HOST",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
];
const ORDINARY_USER: u32 = 61_999;
/// An ordinary user to whom `machine::own` gives a range of ids.
pub const USER_WITH_RANGE: u32 = 61_998;

pub struct Lab {
    root: tempfile::TempDir,
    binary: PathBuf,
    variables: Vec<(String, String)>,
    limits: Vec<(Resource, u64)>,
    /// The user's id, and the binary, whose folder that user may not be able to reach.
    for_ordinary_user: Option<(u32, fs::File)>,
}

impl Drop for Lab {
    /// What a run left in the cache's trash may be nested too deeply for the standard library.
    fn drop(&mut self) {
        let cache = self.root.path().join("work/.cache");
        if cache.exists() {
            drop(Command::new("rm").arg("-rf").arg(cache).output());
        }
    }
}

impl Lab {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        ["work", "tmp"]
            .iter()
            .for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        Self {
            root,
            binary: binary(),
            limits: Vec::new(),
            for_ordinary_user: None,
            variables: Vec::new(),
        }
    }

    /// Points every provider at the server.
    pub fn served_by(server: &Server) -> Self {
        let lab = Self::new().env("OPENAI_BASE_URL", server.url() + "/v1");
        let lab = lab
            .env("ANTHROPIC_BASE_URL", server.url())
            .env("GOOGLE_GEMINI_BASE_URL", server.url());
        lab.env("OPENAI_API_KEY", KEY)
            .env("ANTHROPIC_API_KEY", KEY)
            .env("GEMINI_API_KEY", KEY)
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    /// As `ulimit` does.
    pub fn limit(mut self, resource: Resource, max: u64) -> Self {
        self.limits.push((resource, max));
        self
    }

    pub fn with_binary(mut self, binary: PathBuf) -> Self {
        self.binary = binary;
        self
    }

    /// If the tests run as root, the binary does not, and owns all that is in the lab.
    pub fn with_ordinary_user(self) -> Self {
        self.with_user(ORDINARY_USER)
    }

    pub fn with_user(mut self, id: u32) -> Self {
        if rustix::process::geteuid().is_root() {
            self.for_ordinary_user = Some((id, fs::File::open(&self.binary).unwrap()));
        }
        self
    }

    pub fn runs_as_root(&self) -> bool {
        rustix::process::geteuid().is_root() && self.for_ordinary_user.is_none()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables
            .iter()
            .rfind(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    fn as_its_user(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if let Some((id, _)) = self.for_ordinary_user {
            let mut chown = Command::new("chown");
            chown
                .args(["-fhR", "--from=0", &format!("{id}:{id}")])
                .arg(self.root.path())
                .status()
                .unwrap();
            command.uid(id).gid(id);
        }
        command
    }

    pub fn without_variables(mut self) -> Self {
        self.variables.clear();
        self
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root
            .path()
            .canonicalize()
            .unwrap()
            .join("work")
            .join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn make_pipe(&self, name: impl AsRef<Path>) {
        let made = Command::new("mkfifo").arg(self.path(name)).status();
        assert!(made.unwrap().success());
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn edit(&self, name: impl AsRef<Path>, change: impl FnOnce(String) -> String) {
        fs::write(self.path(&name), change(self.read(&name))).unwrap();
    }

    /// Copies a folder of the repository here.
    pub fn import(&self, source: &str, name: &str) -> &Self {
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(repository().join(source))
                .arg(self.path(name))
                .status()
                .unwrap()
                .success()
        );
        self
    }

    pub fn list(&self, name: &str) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(self.path(name))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        paths.sort();
        paths
    }

    /// Runs a shell script here, in which git has an author.
    #[track_caller]
    pub fn sh(&self, script: &str) -> &Self {
        let git = "git() { command git -c user.name=n -c user.email=n@example.com -c safe.directory='*' \"$@\"; }";
        let output = Command::new("sh")
            .args(["-ec", &format!("{git}\n{script}")])
            .current_dir(self.path(""))
            .env("HOME", self.path(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        self
    }

    /// Whether any file beneath the folder holds the text.
    pub fn holds(&self, folder: &str, text: &str) -> bool {
        let status = Command::new("grep")
            .args(["-rqF", "--", text])
            .arg(self.path(folder))
            .status()
            .unwrap();
        assert_ne!(status.code(), Some(2), "cannot search {folder}");
        status.success()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = match &self.for_ordinary_user {
            Some((_, binary)) => {
                self.other_command(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            }
            None => self.other_command(&self.binary),
        };
        // No test can reach a public registry.
        if arguments.iter().any(|it| ["prepare", "pull"].contains(it))
            && self.variable("all_proxy").is_none()
        {
            command.env("all_proxy", "unset://");
        }
        command.args(arguments);
        command
    }

    /// Any program, with the lab's user, folder, variables and limits.
    pub fn other_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.as_its_user(program.as_ref());
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.path(""));
        // A test that forgets its server fails, instead of reaching a vendor.
        command.envs(URL_VARIABLES.map(|name| (name, "unset://")));
        command
            .env("TMPDIR", self.path("../tmp"))
            .envs(self.variables.iter().cloned());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for &(resource, max) in &self.limits {
            let (current, maximum) = (Some(max), Some(max));
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe {
                command.pre_exec(move || Ok(setrlimit(resource, Rlimit { current, maximum })?))
            };
        }
        command
    }

    /// Starts the binary, and feeds it all of its input.
    pub fn spawn(&self, arguments: &[&str], stdin: impl Into<Vec<u8>>) -> Child {
        let mut child = self.command(arguments).spawn().unwrap();
        let (mut pipe, stdin) = (child.stdin.take().unwrap(), stdin.into());
        std::thread::spawn(move || pipe.write_all(&stdin));
        child
    }

    /// Also checks that the run left nothing in the temp folder.
    pub fn finish(&self, child: Child) -> Ran {
        let ran = Ran::of(child);
        assert_eq!(self.list("../tmp"), [] as [PathBuf; 0], "{ran}");
        ran
    }

    pub fn nexus(&self, arguments: &[&str]) -> Ran {
        self.finish(self.spawn(arguments, ""))
    }

    pub fn start(&self, flags: &[&str], request: &Value) -> Child {
        self.spawn(
            &[&["eval", "--inspect-mode"], flags].concat(),
            request.to_string(),
        )
    }

    pub fn inspect(&self, flags: &[&str], request: &Value) -> Ran {
        self.finish(self.start(flags, request))
    }

    pub fn run(&self, flags: &[&str], agent: &Agent) -> Ran {
        self.inspect(flags, &agent.request())
    }

    /// Records a run into `tapes`. Its replay, with no variables, must print the same bytes.
    #[track_caller]
    pub fn replayed(&self, flags: &[&str], agent: &Agent) -> Ran {
        self.replayed_request(flags, &agent.request())
    }

    #[track_caller]
    pub fn replayed_request(&self, flags: &[&str], request: &Value) -> Ran {
        drop(fs::remove_dir_all(self.path("tapes")));
        let ran = self.inspect(&[flags, &["--record=tapes"]].concat(), request);
        let tapes = format!("--replay={}", self.path("tapes").display());
        let again = Self::new().inspect(&[&tapes], request);
        assert_eq!(again.stdout, ran.stdout, "{again}");
        ran
    }

    /// The run, and its `report.json` if it wrote one.
    pub fn grade(&self, flags: &[&str]) -> (Ran, Value) {
        let ran = self.nexus(
            &[
                &["eval", "run", "--cases-dir=cases", "--report-dir=reports"],
                flags,
            ]
            .concat(),
        );
        let report = ran
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix("report: "));
        let report = report
            .map(|path| serde_json::from_str(&self.read(path)).unwrap())
            .unwrap_or_default();
        (ran, report)
    }

    pub fn last_report(&self, file: &str) -> String {
        self.read(self.list("reports").pop().unwrap().join(file))
    }

    /// Runs an agent, and gives its journal's lines too.
    pub fn journaled(&self, flags: &[&str], agent: &Agent) -> (Ran, Vec<Value>) {
        let ran = self.run(&[flags, &["--keep-sessions", "kept"]].concat(), agent);
        let journal = self.read(format!("kept/{}/journal/events.jsonl", ran.session_id()));
        (
            ran,
            journal
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
        )
    }
}

/// The binary under test: Cargo's, unless `NEXUS_TEST_BINARY` gives a path from the repository.
pub fn binary() -> PathBuf {
    match std::env::var_os("NEXUS_TEST_BINARY") {
        Some(path) => repository().join(path),
        None => env!("CARGO_BIN_EXE_nexus").into(),
    }
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Runs an agent that needs no files and no server.
pub fn run(agent: &Agent) -> Ran {
    Lab::new().run(&[], agent)
}

/// The value on each line.
pub fn parsed_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn payloads<'a>(journal: &'a [Value], kind: &str) -> Vec<&'a Value> {
    journal
        .iter()
        .filter(|line| line["type"] == kind)
        .map(|line| &line["payload"])
        .collect()
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
