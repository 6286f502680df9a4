//! The plan for a machine of the run's own: what is where, and who runs its commands.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use super::{Environment, Root, phases, system, workspace};
use crate::sandbox::confinement;
use crate::sandbox::keeper::protocol::{
    HOST_NAME, HostPath, Layout, Mount, Network, Powers, Source, SystemEntry, User,
};

pub const STATE_FOLDER: &str = "/dev/.shell";
/// Where there is no image.
pub const HOME: &str = "/sandbox/home";
pub const TEMP: &str = "/tmp";
const WORKDIR: &str = "/workspace";
/// For a host that has something granted at the usual place.
const SPARE_WORKDIR: &str = "/sandbox/workspace";

pub struct Places {
    pub workdir: PathBuf,
    /// The workspace's path on the host, if it appears there too.
    pub own_path: Option<PathBuf>,
    /// If not, the workdir is the image's own folder.
    has_workspace: bool,
    grants: Vec<Root>,
    /// The folder of cases, if a grant holds it. It starts empty, and what is shown is mounted in it.
    suite: Option<PathBuf>,
}

/// Whether a grant of it cannot be mounted.
pub fn is_own_place(path: &Path) -> bool {
    path.starts_with("/proc") || path == Path::new("/dev") || path == Path::new("/sandbox")
}

impl Environment {
    pub(super) fn network(&self) -> Network {
        match (self.policy.has_host_network(), self.policy.has_proxy()) {
            (true, _) => Network::Host,
            (false, true) => Network::Proxied,
            (false, false) => Network::Loopback,
        }
    }

    pub(super) fn places(&self) -> Places {
        let ((grants, suite), image) = (self.mounted_grants(), self.policy.image.as_deref());
        let has_workspace = image.is_none() || self.workspace.is_some();
        let named = self
            .policy
            .workdir
            .as_ref()
            .or(image.and_then(|image| image.facts.workdir.as_ref()));
        let workdir = match named {
            Some(named) if named.parent().is_some() || !has_workspace => named.clone(),
            _ if grants.iter().any(|grant| grant.path.starts_with(WORKDIR)) => SPARE_WORKDIR.into(),
            _ => WORKDIR.into(),
        };
        let is_free = |path: &PathBuf| {
            !path.starts_with(&workdir)
                && ![
                    &workdir,
                    Path::new(TEMP),
                    Path::new(HOME),
                    Path::new("/usr/bin"),
                ]
                .iter()
                .any(|place| place.starts_with(path))
                && !grants.iter().any(|grant| {
                    *path == grant.path || grant.writable && path.starts_with(&grant.path) })
// With a mount on it, the workspace's own copy of that file could not be replaced.
&& !grants.iter().any(|grant| grant.path.starts_with(path) && grant.path.is_file())
        };
        let own_path = self
            .workspace
            .as_ref()
            .map(|workspace| workspace.path().to_owned())
            .filter(is_free);
        Places {
            workdir,
            own_path,
            has_workspace,
            grants,
            suite,
        }
    }

    /// Leaves out a grant that a wider one includes. Also gives the suite, if one holds that.
    fn mounted_grants(&self) -> (Vec<Root>, Option<PathBuf>) {
        let granted = [(&self.policy.write, true), (&self.policy.read, false)];
        let mut all: Vec<_> = granted
            .iter()
            .flat_map(|&(paths, writable)| {
                paths.iter().map(move |path| Root {
                    path: path.clone(),
                    writable,
                })
            })
            .collect();
        if self.policy.allow_all {
            all.extend(self.roots.iter().map(|root| Root {
                path: root.path.clone(),
                writable: true,
            }));
        }
        let mut suite = None;
        for Root { path, writable } in all.clone() {
            if let Some((folder, shown)) = self.policy.hidden.suite_under(&path) {
                all.retain(|grant| grant.path != folder);
                all.extend(shown.iter().map(|path| Root {
                    path: path.clone(),
                    writable,
                }));
                suite = Some(folder.to_owned());
            }
        }
        all.sort_by_key(|grant| (grant.path.as_os_str().len(), !grant.writable));
        let is_in_suite = |grant: &Root| {
            suite
                .as_ref()
                .is_some_and(|suite| grant.path.starts_with(suite))
        };
        let mut widest = Vec::<Root>::new();
        for grant in all {
            if !widest.iter().any(|wider| {
                grant.path.starts_with(&wider.path)
                    && wider.writable >= grant.writable
                    && is_in_suite(wider) == is_in_suite(&grant)
            }) {
                widest.push(grant);
            }
        }
        let mounted = widest
            .into_iter()
            .flat_map(|grant| self.around_own_places(grant));
        (mounted.collect(), suite)
    }

    /// A grant of `/` or `/tmp` would cover what the machine must have, so it shows as its entries.
    fn around_own_places(&self, Root { path, writable }: Root) -> Vec<Root> {
        if is_own_place(&path) {
            return Vec::new();
        }
        if path.parent().is_some() && (writable || path != Path::new(TEMP)) {
            return vec![Root { path, writable }];
        }
        let hidden = self.hidden_in(&path);
        let entries = path.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| {
                !entry.path().is_symlink() && !hidden.contains(&entry.file_name().into())
            })
            .flat_map(|entry| {
                self.around_own_places(Root {
                    path: entry.path(),
                    writable,
                })
            })
            .collect()
    }

    pub(super) fn layout(&self, places: &Places) -> Layout {
        let (user, network, image) = (self.user(), self.network(), self.policy.image.as_deref());
        let mut sources = Vec::new();
        if image.is_none() {
            let resolver = system::RESOLVER
                .iter()
                .map(Path::new)
                .filter(|path| network == Network::Host && path.exists());
            let shared = system::entries()
                .iter()
                .cloned()
                .chain(resolver.map(|path| (path.to_owned(), SystemEntry::Shared)));
            let ungranted = shared.filter(|(path, _)| {
                !places
                    .grants
                    .iter()
                    .any(|grant| path.starts_with(&grant.path))
            });
            sources.extend(ungranted.map(|(path, entry)| (path, Source::System(entry))));
            sources.extend([
                (TEMP.into(), Source::Empty(0o1777)),
                (HOME.into(), Source::Empty(0o700)),
            ]);
            if self.has_phases {
                // The root is read-only by the time that the checks need these.
                let places = [phases::TESTS, phases::CHECKS];
                sources.extend(places.map(|path| (path.into(), Source::Empty(0o555))));
            }
        } else if Path::new(system::PROCESSORS).exists() {
            sources.push((
                system::PROCESSORS.into(),
                Source::System(SystemEntry::Shared),
            ));
        }
        if places.has_workspace {
            sources.extend(
                [&places.workdir]
                    .into_iter()
                    .chain(&places.own_path)
                    .map(|path| (path.clone(), Source::Workspace)),
            );
        }
        sources.extend(
            places
                .grants
                .iter()
                .map(|grant| (grant.path.clone(), self.source_of(grant, places))),
        );
        sources.extend(
            places
                .suite
                .clone()
                .map(|suite| (suite, Source::Empty(0o555))),
        );
        sources.sort_by_key(|(target, _)| target.components().count());
        Layout {
            image_root: image.map(|image| image.root.clone()),
            beneath_workspace: self.workspace_to_overlay(&user),
            workdir: places.workdir.clone(),
            mounts: sources
                .into_iter()
                .map(|(target, source)| Mount { target, source })
                .collect(),
            files: self.generated_files(&user),
            network,
            user,
            has_phases: self.has_phases,
        }
    }

    fn source_of(&self, Root { path, writable }: &Root, places: &Places) -> Source {
        let mut hidden = self.hidden_in(path);
        if !writable {
            // It must be there, for an empty folder to be mounted on.
            hidden.retain(|hidden| places.suite != Some(path.join(hidden)));
            return Source::Readable(HostPath {
                path: path.clone(),
                hidden,
            });
        }
        // A daemon behind a socket would act for the command.
        let sockets = workspace::first_entries(path, &hidden)
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
        let sockets: Vec<_> = sockets
            .filter_map(|entry| Some(entry.path().strip_prefix(path).ok()?.to_owned()))
            .collect();
        hidden.extend(sockets);
        Source::Writable(HostPath {
            path: path.clone(),
            hidden,
        })
    }

    pub(super) fn user(&self) -> User {
        let Some(image) = &self.policy.image else {
            return User {
                uid: geteuid().as_raw(),
                gid: getegid().as_raw(),
                groups: Vec::new(),
                powers: Powers::None,
            };
        };
        let account = self.actor.account_in(image);
        let powers = match account.uid {
            _ if confinement::maps_many_ids() => Powers::Container,
            0 => Powers::LoneRoot,
            _ => Powers::None,
        };
        User {
            uid: account.uid,
            gid: account.gid,
            groups: account.groups.clone(),
            powers,
        }
    }

    pub(super) fn generated_files(
        &self,
        &User {
            uid, gid, powers, ..
        }: &User,
    ) -> Vec<(PathBuf, String)> {
        let of_host = |path| {
            if self.policy.has_host_network() {
                std::fs::read_to_string(path).unwrap_or_default()
            } else {
                String::new()
            }
        };
        let mut files = vec![(
            "/etc/hosts",
            format!(
                "127.0.0.1 localhost {HOST_NAME}\n::1 localhost ip6-localhost\n{}",
                of_host("/etc/hosts")
            ),
        )];
        match &self.policy.image {
            None => {
                let name = if uid == 0 { "root" } else { "user" };
                files.push((
                    "/etc/passwd",
                    format!(
                        "{name}:x:{uid}:{gid}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
                    ),
                ));
                files.push(("/etc/group", format!("{name}:x:{gid}:\nnogroup:x:65534:\n")));
            }
            Some(image) => {
                files.push(("/etc/resolv.conf", of_host("/etc/resolv.conf")));
                // apt checks that it has really become another user, and there is none.
                if powers == Powers::LoneRoot
                    && image.root.join("etc/apt").symlink_metadata().is_ok()
                {
                    files.push((
                        "/etc/apt/apt.conf.d/99-single-user",
                        "APT::Sandbox::User \"root\";\n".to_owned(),
                    ));
                }
            }
        }
        files
            .into_iter()
            .map(|(path, text)| (path.into(), text))
            .collect()
    }
}
