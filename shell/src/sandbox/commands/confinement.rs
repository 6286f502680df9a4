//! Confines a command with what needs no privilege: Landlock, seccomp and dropped capabilities.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::seccomp;
use super::spec::{CommandAccess, MAX_FILE_BYTES};

/// Under an older Landlock, a command could truncate any file that its user may write.
const MIN_ABI: i64 = 3;
const FIRST_ABI_WITH_SIGNAL_SCOPE: i64 = 6;

/// Read beneath `/`, `/usr` and `/usr/local`. All of `/usr` would include `/usr/src/app`.
const TOOLCHAIN: [&str; 9] = [
    "bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share",
];
/// Read beneath `/etc`. A trailing `*` matches the rest of a name.
const SETTINGS: [&str; 28] = [
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "gai.conf",
    "group",
    "host.conf",
    "hosts",
    "java*",
    "ld.so*",
    "ld-musl*",
    "locale.alias",
    "localtime",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "perl",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "python*",
    "resolv.conf",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];
const KERNEL: [&str; 5] = [
    "/proc",
    "/sys/devices/system/cpu",
    "/dev/zero",
    "/dev/random",
    "/dev/urandom",
];

pub struct Support {
    pub landlock_abi: i64,
    pub scopes_signals: bool,
}

pub fn support() -> Result<Support, String> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes a null pointer, touches no memory and returns a number.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0_usize,
            ASK_VERSION,
        )
    };
    match abi {
        ..0 => Err(format!(
            "Landlock is not available ({})",
            io::Error::last_os_error()
        )),
        0..MIN_ABI => Err(format!(
            "Landlock has ABI {abi}, and {MIN_ABI} is needed (Linux 6.2)"
        )),
        _ => seccomp::architecture().map(|_| Support {
            landlock_abi: abi,
            scopes_signals: abi >= FIRST_ABI_WITH_SIGNAL_SCOPE,
        }),
    }
}

/// What every command may read and execute.
pub fn system_paths() -> &'static [PathBuf] {
    static PATHS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let toolchain = ["", "/usr", "/usr/local"]
            .into_iter()
            .flat_map(|top| TOOLCHAIN.map(|name| format!("{top}/{name}")));
        let in_etc = std::fs::read_dir("/etc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let by_prefix = in_etc.filter(|name| {
            SETTINGS
                .iter()
                .filter_map(|setting| setting.strip_suffix('*'))
                .any(|start| name.starts_with(start))
        });
        let settings = SETTINGS
            .map(String::from)
            .into_iter()
            .chain(by_prefix)
            .map(|name| format!("/etc/{name}"));
        toolchain
            .chain(settings)
            .chain(KERNEL.map(String::from))
            .map(PathBuf::from)
            .filter(|path| path.exists())
            .collect()
    });
    &PATHS
}

/// Makes `command` confine itself between fork and exec. If any step fails, it does not run.
pub fn apply(command: &mut Command, access: &CommandAccess) -> io::Result<()> {
    let mut ruleset = Some(ruleset(access).map_err(io::Error::other)?);
    let filter = seccomp::filter(access.network)?;
    let confine = move || {
        close_on_exec_from(3)?;
        for (resource, limit) in [(Resource::Core, 0), (Resource::Fsize, MAX_FILE_BYTES)] {
            let limit = Some(limit.min(getrlimit(resource).current.unwrap_or(limit)));
            setrlimit(
                resource,
                Rlimit {
                    current: limit,
                    maximum: limit,
                },
            )?;
        }
        // With no new privileges, not even root regains a capability at exec.
        rustix::thread::set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(
            None,
            CapabilitySets {
                effective: none,
                permitted: none,
                inheritable: none,
            },
        )?;
        ruleset
            .take()
            .ok_or(io::ErrorKind::NotFound)?
            .restrict_self()
            .map_err(io::Error::other)?;
        seccompiler::apply_filter(&filter).map_err(io::Error::other)
    };
    // SAFETY: the keeper has one thread when it forks, so the child may allocate and take locks.
    unsafe { command.pre_exec(confine) };
    Ok(())
}

fn ruleset(access: &CommandAccess) -> Result<RulesetCreated, landlock::RulesetError> {
    let newest = ABI::V6;
    let writing = AccessFs::from_all(newest) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    // Grants were resolved at start-up, so a link in one now was planted by an earlier command.
    let unmoved = |path: &&PathBuf| path.canonicalize().is_ok_and(|real| real == **path);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(newest))?
        .scope(Scope::from_all(newest))?
        .create()?
        .add_rules(landlock::path_beneath_rules(
            access
                .system
                .iter()
                .chain(access.read.iter().filter(unmoved)),
            AccessFs::from_read(newest),
        ))?
        .add_rules(landlock::path_beneath_rules(
            access.write.iter().filter(unmoved),
            writing,
        ))?
        .add_rules(landlock::path_beneath_rules(["/dev/null"], writing))
}

/// The harness may have left descriptors open in us.
fn close_on_exec_from(first: u32) -> io::Result<()> {
    // SAFETY: the call takes plain numbers, and with this flag it closes nothing before exec.
    match unsafe {
        libc::syscall(
            libc::SYS_close_range,
            first,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
