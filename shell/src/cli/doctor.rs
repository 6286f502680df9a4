//! `nexus doctor`: tries the sandbox on this machine, and says what to do if it does not hold.

use std::fmt::Write as _;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanBytes;
use nexus_base::{Deadline, Scratch, Warnings, output, scratch};
use nexus_container::confinement;
use nexus_environment::{Capacity, Container, ContainerSpec, Isolation, commands, network};
use nexus_grants::Grants;
use nexus_host::run;
use nexus_record::effects::commands::{CommandStatus, Shell, Tier};
use nexus_record::{Keep, RunFolder};

use super::{environment, namespace_advice};

const TIMEOUT: Duration = Duration::from_secs(20);
const CONFIG: &str =
    "plugins: {active: [nexus.agent.react], nexus.io.test: {mock_responses: [{content: ok}]}}";
const NEEDED_BY_COMMANDS: [&str; 3] = ["/proc/self/exe", "/dev/null", "/bin/sh"];
const ADVICE: &str = "
Configs with nexus.tool.shell are refused here; all others work. To run commands:
  - allow namespaces, as above;
  - or use Linux 6.2 or later, with `landlock` in the kernel's lsm= list. In a container, allow
    the landlock_* system calls (Docker 23 and later do), and do not use gVisor;
  - or pass --allow-all, which runs commands unconfined, for configs that you trust.
";

type Finding = Result<String, String>;

#[derive(Default)]
struct Findings {
    text: String,
    has_failure: bool,
}

impl Findings {
    fn add(&mut self, mark: &str, what: &str, detail: &str) {
        let _ = writeln!(self.text, "{mark:<5}{what}: {detail}");
    }

    fn require(&mut self, what: &str, finding: &Finding) {
        self.has_failure |= finding.is_err();
        self.mention(what, finding, "FAIL");
    }

    fn mention(&mut self, what: &str, finding: &Finding, mark_if_bad: &str) {
        let (Ok(detail) | Err(detail)) = finding;
        self.add(
            if finding.is_ok() { "ok" } else { mark_if_bad },
            what,
            detail,
        );
    }
}

pub fn run() -> Result<bool> {
    let (isolation, system) = (environment::isolation(None)?, rustix::system::uname());
    let name = system.sysname().to_string_lossy();
    let release = system.release().to_string_lossy();
    let mut findings = Findings {
        text: format!("nexus {} on {name} {release}\n", env!("CARGO_PKG_VERSION")),
        has_failure: false,
    };

    let deadline = Deadline::after(TIMEOUT);
    let report = run::review(CONFIG, Arc::default(), deadline, Warnings::silent()).report;
    let booted = report.map(|_| "boots a config inside WebAssembly".to_owned());
    findings.require("engine", &booted.map_err(|failure| failure.message));
    let session = RunFolder::create(&Keep::No).map_err(|failure| failure.message);
    findings.require(
        "sessions",
        &session.map(|_| format!("under {}", scratch::temp_folder().display())),
    );

    match NEEDED_BY_COMMANDS.iter().find(|path| !Path::new(path).exists()) {
        Some(path) if cfg!(target_os = "linux") => findings.require("commands", &Err(format!(
            "not tried, since there is no {path}. Commands need /proc and /dev to be mounted, and a shell, which may be that of an --image"
        ))),
        _ => try_the_tiers(isolation, &mut findings),
    }
    output::stdout(findings.text.as_bytes())?;
    Ok(!findings.has_failure)
}

fn try_the_tiers(isolation: Isolation, findings: &mut Findings) {
    let namespaces = try_a_command(Isolation::Namespaces, Grants::default())
        .map(|()| "each run gets a machine of its own".to_owned());
    let support = confinement::support();
    let landlock = support.as_ref().map_err(String::clone).and_then(|support| {
        try_a_command(Isolation::Landlock, Grants::default())
            .map(|()| format!("ABI {}", support.landlock_abi))
    });
    findings.mention("namespaces", &namespaces, "no");
    if namespaces.is_ok() {
        findings.mention("users", &users(), "no");
        findings.mention("network", &try_the_network(), "no");
        findings.mention("disk", &disk(), "no");
    }
    findings.mention("Landlock", &landlock, "no");

    let tier = match (isolation, &namespaces, &landlock) {
        (Isolation::Auto | Isolation::Namespaces, Ok(_), _) => Some(Tier::Namespaces),
        (Isolation::Auto | Isolation::Landlock, _, Ok(_)) => Some(Tier::Landlock),
        _ => None,
    };
    let chosen = if isolation == Isolation::Auto {
        ""
    } else {
        ", as NEXUS_EVAL_ISOLATION asks"
    };
    let in_use = match tier {
        Some(Tier::Namespaces) => Ok(format!("the tier in use is namespaces{chosen}")),
        Some(_) => Ok(format!("the tier in use is landlock{chosen}")),
        None => Err(format!("no tier works{chosen}")),
    };
    findings.require("commands", &in_use);
    if tier == Some(Tier::Landlock) && support.is_ok_and(|support| !support.scopes_signals) {
        findings.add(
            "note",
            "signals",
            "a command can signal this user's other processes; Linux 6.12 prevents that",
        );
    }
    if namespaces.is_err() {
        findings.text += &namespace_advice::for_this_machine();
    }
    if namespaces.is_err() && landlock.is_err() {
        findings.text += ADVICE;
    }
}

fn users() -> Finding {
    match confinement::id_range() {
        Ok(range) => Ok(format!(
            "images have real users, with ids up to {}",
            range.count
        )),
        Err(fix) => Err(format!(
            "an image has one user, so a task that needs more is an error. To mend that, {fix}"
        )),
    }
}

fn disk() -> Finding {
    let cache = environment::CacheFlag::default()
        .resolve()
        .map_err(|misuse| misuse.0)?;
    let folder = cache.path().display().to_string();
    match Capacity::with(cache).room_on_disk() {
        Ok(bytes) => Ok(format!(
            "runs write in {folder}, which has room for {}",
            HumanBytes(bytes)
        )),
        Err(cause) => Err(format!(
            "what runs write is held in memory, since {cause}. To mend that, set --image-cache to a folder on a local disk, or on a Docker volume"
        )),
    }
}

fn try_the_network() -> Finding {
    network::tun_device().map_err(|cause| format!(
        "{cause}. So only programs that obey $https_proxy can use a grant of the network. To mend that, run `sudo modprobe tun && sudo chmod 666 /dev/net/tun`, or give Docker `--device /dev/net/tun`"
    ))?;
    let grants = Grants {
        command_net: true,
        ..Grants::default()
    };
    try_a_command(Isolation::Namespaces, grants)?;
    Ok("each run gets its own, which any program can use".to_owned())
}

fn try_a_command(isolation: Isolation, grants: Grants) -> Result<(), String> {
    let session = RunFolder::create(&Keep::No).map_err(|failure| failure.message)?;
    let outside = Scratch::create().map_err(|failure| failure.message)?;
    let forbidden = outside.path().join("forbidden");
    let spec = ContainerSpec {
        isolation,
        ..ContainerSpec::default()
    };
    let mut container = Container::new(Arc::new(grants), spec, Arc::new(session));
    if isolation == Isolation::Namespaces {
        container
            .probe_namespaces(Deadline::after(TIMEOUT))
            .map_err(|failure| failure.message)??;
    }
    std::fs::write(&forbidden, "").map_err(|error| error.to_string())?;
    let forbidden = shlex::try_quote(&forbidden.to_string_lossy())
        .map_err(|error| error.to_string())?
        .into_owned();
    let script = format!(
        "echo x > mine && ! cat {forbidden} 2>/dev/null && ! chmod 600 {forbidden} 2>/dev/null"
    );
    let output = commands::run(&mut container, Shell::Sh, &script, TIMEOUT)
        .map_err(|failure| failure.message)?;
    match output.status {
        CommandStatus::Exited(0) => Ok(()),
        CommandStatus::NotStarted(cause) => Err(cause),
        _ => Err(format!("the test command failed: {}", output.stderr.trim())),
    }
}
