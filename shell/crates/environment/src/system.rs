//! What of the host every command may read and run, when there is no image.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nexus_container::protocol::SystemEntry;

/// Beneath `/`, `/usr` and `/usr/local`. All of `/usr` would include `/usr/src/app`.
const TOOLCHAIN: [&str; 9] = [
    "bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share",
];
/// Beneath `/etc`. A trailing `*` matches the rest of a name.
const SETTINGS: [&str; 23] = [
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "debian_version",
    "fonts",
    "java*",
    "ld.so*",
    "ld-musl*",
    "locale.alias",
    "localtime",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "perl",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "python*",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
    "timezone",
];
pub const PROCESSORS: &str = "/sys/devices/system/cpu";
/// A machine of the run's own has its own accounts.
pub const ACCOUNTS: [&str; 2] = ["/etc/passwd", "/etc/group"];
/// The resolver's files, for commands that share the host's network.
pub const RESOLVER: [&str; 5] = [
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
];

/// Maven stops at a file of its own that it can see and not read, as under Landlock. So it gets
/// these, unless they hold a secret.
pub fn maven_settings() -> impl Iterator<Item = PathBuf> {
    let is_public = |text: String| {
        let private = ["<server>", "<password>", "<properties>"];
        let mut uncommented = text.split("-->").filter_map(|it| it.split("<!--").next());
        !uncommented.any(|part| private.iter().any(|tag| part.contains(tag)))
    };
    let paths = ["/etc/maven/settings.xml", "/etc/maven/toolchains.xml"].map(PathBuf::from);
    paths
        .into_iter()
        .filter(move |path| std::fs::read_to_string(path).is_ok_and(is_public))
}

pub fn entries() -> &'static [(PathBuf, SystemEntry)] {
    static ENTRIES: LazyLock<Vec<(PathBuf, SystemEntry)>> = LazyLock::new(|| {
        let in_etc = std::fs::read_dir("/etc").into_iter().flatten().flatten();
        let starts: Vec<_> = SETTINGS
            .iter()
            .filter_map(|setting| setting.strip_suffix('*'))
            .collect();
        let by_prefix = in_etc.filter(|entry| {
            let name = entry.file_name().into_encoded_bytes();
            starts.iter().any(|it| name.starts_with(it.as_bytes()))
        });
        let toolchain: Vec<_> = ["/", "/usr", "/usr/local"]
            .iter()
            .flat_map(|top| TOOLCHAIN.map(|name| Path::new(top).join(name)))
            .collect();
        let settings = SETTINGS
            .iter()
            .filter(|name| !name.ends_with('*'))
            .map(|name| Path::new("/etc").join(name));
        let paths = toolchain.iter().cloned().chain(settings);
        let paths = paths
            .chain(by_prefix.map(|entry| entry.path()))
            .chain([PROCESSORS.into()]);
        paths
            .filter_map(|path| entry(&path, &toolchain).map(|entry| (path, entry)))
            .collect()
    });
    &ENTRIES
}

/// Whether any command may read it. The path has its links resolved.
pub fn is_system_path(path: &Path) -> bool {
    entries().iter().any(|(entry, _)| path.starts_with(entry))
}

fn entry(path: &Path, toolchain: &[PathBuf]) -> Option<SystemEntry> {
    if !path.symlink_metadata().ok()?.is_symlink() {
        return Some(SystemEntry::Shared);
    }
    let target = path.canonicalize().ok()?;
    let is_in_view = toolchain.iter().any(|folder| target.starts_with(folder));
    Some(if is_in_view {
        SystemEntry::Link(target)
    } else {
        SystemEntry::Shared
    })
}
