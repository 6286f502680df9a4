//! The plan for a machine of the run's own: what is where, and who runs its commands.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nexus_base::paths;
use nexus_container::Quota;
use nexus_container::protocol::{
    HostPath, ImageFiles, Layout, Mount, Powers, Source, SystemEntry, Uplink, User, Writes,
};
use nexus_grants::Grants;

use crate::blueprint::Blueprint;
use crate::spec::ContainerSpec;
use crate::view::Root;
use crate::workspace::{self, Workspace, WorkspaceSize};
use crate::{cgroup, system};

pub const STATE_FOLDER: &str = "/dev/.shell";
/// Where there is no image.
pub const HOME: &str = "/sandbox/home";
pub const TEMP: &str = "/tmp";
pub const TESTS: &str = "/tests";
/// Holds the checks' own home and temp folder, where there is no image.
pub const CHECKS: &str = "/sandbox/checks";
pub const MOUNT_TABLE: &str = "/etc/mtab";
const WORKDIR: &str = "/workspace";
/// The workspace's place on a host that has something granted at the usual one.
const SPARE_WORKDIR: &str = "/sandbox/workspace";

pub struct Places {
    pub workdir: PathBuf,
    /// The workspace's path on the host, if it appears there too.
    pub own_path: Option<PathBuf>,
    /// Whether the workdir is a workspace, and not the image's own folder.
    has_workspace: bool,
    grants: Vec<Root>,
    /// The folder of cases, if a grant holds it. It starts empty, and what is shown is mounted in it.
    suite: Option<PathBuf>,
}

/// Whether a grant of it cannot be mounted.
pub fn is_own_place(path: &Path) -> bool {
    path.starts_with("/proc") || path == Path::new("/dev") || path == Path::new("/sandbox")
}

pub fn places(blueprint: &Blueprint) -> Places {
    let ((grants, suite), image) = (mounted_grants(blueprint), blueprint.spec.image.as_deref());
    let has_workspace = image.is_none() || blueprint.spec.workspace.is_some();
    let named = blueprint
        .spec
        .workdir
        .as_ref()
        .or(image.and_then(|image| image.facts.workdir.as_ref()));
    let workdir = match named {
        Some(named) if named.parent().is_some() || !has_workspace => named.clone(),
        _ if grants.iter().any(|grant| grant.path.starts_with(WORKDIR)) => SPARE_WORKDIR.into(),
        _ => WORKDIR.into(),
    };
    let is_free = |path: &PathBuf| {
        let own = [
            &workdir,
            Path::new(TEMP),
            Path::new(HOME),
            Path::new("/usr/bin"),
        ];
        let is_in_the_way = |grant: &Root| {
            let holds = path.starts_with(&grant.path);
            *path == grant.path
                || holds && (grant.writable || blueprint.view.hidden.covers(path, &grant.path))
                // With a mount on it, the workspace's own copy of that file could not be replaced.
                || grant.path.starts_with(path) && grant.path.is_file()
        };
        !path.starts_with(&workdir)
            && !own.iter().any(|place| place.starts_with(path))
            && !grants.iter().any(is_in_the_way)
    };
    let workspace = blueprint.spec.workspace.as_ref();
    let own_path = workspace.map(|it| it.path().to_owned()).filter(is_free);
    Places {
        workdir,
        own_path,
        has_workspace,
        grants,
        suite,
    }
}

/// A place of an agent program's at which the container has something else. Covering that would
/// change the task, unseen.
pub fn clash_with_program(spec: &ContainerSpec, grants: &Grants) -> Option<PathBuf> {
    let image = spec.image.as_deref();
    let workdir = spec
        .workdir
        .as_ref()
        .or(image.and_then(|it| it.facts.workdir.as_ref()));
    let volumes = spec.site.mounts.iter().map(|it| &it.target);
    let named = grants.path_grants(false).chain(workdir).chain(volumes);
    let mut taken = Vec::from_iter(
        named
            .map(PathBuf::as_path)
            .filter(|it| it.parent().is_some()),
    );
    taken.extend(
        spec.workspace
            .iter()
            .map(Workspace::path)
            .chain([Path::new(WORKDIR)]),
    );
    let overlaps = |place: &Path| {
        taken
            .iter()
            .any(|it| it.starts_with(place) || place.starts_with(it))
    };
    let is_in_image = |place: &Path| {
        let layers = image.iter().flat_map(|it| &it.layers);
        let mut paths =
            layers.map(|layer| PathBuf::from_iter(layer.iter().chain(place.iter().skip(1))));
        paths.any(|it| it.parent().is_some_and(Path::is_symlink) || it.symlink_metadata().is_ok())
    };
    let mut places = spec.program.as_ref()?.places().into_iter();
    places.find(|place| overlaps(place) || is_in_image(place))
}

/// Leaves out a grant that a wider one includes. Also gives the suite, if one holds that.
fn mounted_grants(blueprint: &Blueprint) -> (Vec<Root>, Option<PathBuf>) {
    let granted = [
        (&blueprint.view.grants.write, true),
        (&blueprint.view.grants.read, false),
    ];
    let paths = granted.iter().flat_map(|&(paths, writable)| {
        paths
            .iter()
            .cloned()
            .map(move |path| Root { path, writable })
    });
    let mut all = Vec::from_iter(paths);
    if blueprint.view.grants.allow_all {
        all.extend(blueprint.view.roots.iter().map(|root| Root {
            path: root.path.clone(),
            writable: true,
        }));
    }
    let mut suite = None;
    for Root { path, writable } in all.clone() {
        if let Some((folder, shown)) = blueprint.view.hidden.suite_under(&path) {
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
        .flat_map(|grant| around_own_places(blueprint, grant));
    (mounted.collect(), suite)
}

/// A grant of `/` or `/tmp` would cover what the machine must have, so it shows as its entries.
fn around_own_places(blueprint: &Blueprint, Root { path, writable }: Root) -> Vec<Root> {
    if is_own_place(&path) {
        return Vec::new();
    }
    if path.parent().is_some() && (writable || path != Path::new(TEMP)) {
        return vec![Root { path, writable }];
    }
    let hidden = blueprint.view.hidden_in(&path);
    let entries = paths::entries(&path);
    let shown = entries.filter(|entry| !hidden.contains(&entry.file_name().into()));
    let paths = shown.map(|it| it.path()).filter(|path| !path.is_symlink());
    Vec::from_iter(paths.flat_map(|path| around_own_places(blueprint, Root { path, writable })))
}

/// `writes` is the host's folder for those, if they go to disk.
pub fn layout(
    blueprint: &Blueprint,
    places: &Places,
    user: User,
    may_overlay: bool,
    writes: Option<&Path>,
) -> Layout {
    let (spec, image) = (&blueprint.spec, blueprint.spec.image.as_deref());
    let mut sources = Vec::new();
    if image.is_none() {
        let shared = system::entries().iter().cloned();
        let is_granted = |path: &Path| places.grants.iter().any(|it| path.starts_with(&it.path));
        let ungranted = shared.filter(|(path, _)| !is_granted(path));
        sources.extend(ungranted.map(|(path, entry)| (path, Source::System(entry))));
        sources.extend([
            (TEMP.into(), Source::Empty(0o1777)),
            (HOME.into(), Source::Empty(0o700)),
        ]);
        if blueprint.spec.first_actor.is_some() {
            // The root is read-only by the time that the checks need these.
            let places = [TESTS, CHECKS];
            sources.extend(places.map(|path| (path.into(), Source::Empty(0o555))));
        }
    } else {
        let processors = Some(Path::new(system::PROCESSORS)).filter(|path| path.exists());
        sources.extend(processors.map(|path| (path.into(), Source::System(SystemEntry::Shared))));
        let mounts = SystemEntry::Link("/proc/mounts".into());
        sources.push((MOUNT_TABLE.into(), Source::System(mounts)));
    }
    let is_covered = places
        .grants
        .iter()
        .any(|it| Path::new(cgroup::FOLDER).starts_with(&it.path));
    if (image.is_some() || blueprint.spec.quotas.memory.is_some()) && !is_covered {
        sources.push((
            cgroup::FOLDER.into(),
            Source::Files(cgroup::files(&blueprint.spec)),
        ));
    }
    if places.has_workspace {
        let workspaces = [&places.workdir].into_iter().chain(&places.own_path);
        sources.extend(workspaces.map(|path| (path.clone(), Source::Workspace)));
    }
    let granted = |grant: &Root| (grant.path.clone(), source_of(blueprint, grant, places));
    sources.extend(places.grants.iter().map(granted));
    let volumes = spec.site.mounts.iter();
    sources.extend(volumes.map(|it| (it.target.clone(), Source::Volume(blueprint.volume(it)))));
    sources.extend(spec.program.iter().flat_map(|it| it.sources()));
    let suite = places.suite.clone();
    sources.extend(suite.map(|suite| (suite, Source::Empty(0o555))));
    sources.sort_by_key(|(target, _)| target.components().count());
    let is_overlaid = may_overlay && blueprint.workspace_size() == Some(WorkspaceSize::Large);
    let overlaid = blueprint.spec.workspace.as_ref().filter(|_| is_overlaid);
    Layout {
        image: image.map(|image| ImageFiles {
            layers: blueprint
                .id_range()
                .map_or(&image.layers, |_| &image.owned_layers)
                .clone(),
            labels: image.facts.labels.clone(),
            is_compared: spec.is_compared,
        }),
        beneath_workspace: overlaid.map(|workspace| HostPath {
            path: workspace.path().to_owned(),
            hidden: blueprint.view.hidden_in(workspace.path()),
        }),
        workdir: places.workdir.clone(),
        mounts: sources
            .into_iter()
            .map(|(target, source)| Mount { target, source })
            .collect(),
        program_places: spec.program.iter().flat_map(|it| it.places()).collect(),
        files: generated_files(blueprint, &user),
        network: spec.site.beside.is_none().then(|| blueprint.network()),
        host_name: spec.site.host_name.clone(),
        writes: Writes {
            folder: writes.map(Path::to_owned),
            memory_bytes: spec.allotment().tmpfs_bytes(),
            private_bytes: spec
                .limit(Quota::Disk)
                .min(spec.capacity.usual(Quota::Memory)),
            bytes_of_others: blueprint.disk_of_others,
        },
        shown_memory: spec.quotas.memory,
        user,
        has_phases: blueprint.spec.first_actor.is_some(),
    }
}

fn source_of(blueprint: &Blueprint, Root { path, writable }: &Root, places: &Places) -> Source {
    let mut hidden = blueprint.view.hidden_in(path);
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

pub fn generated_files(
    blueprint: &Blueprint,
    &User {
        uid, gid, powers, ..
    }: &User,
) -> Vec<(PathBuf, String)> {
    let (uplink, site) = (blueprint.network().uplink, &blueprint.spec.site);
    let host_name = &site.host_name;
    let own = if uplink == Uplink::Tun || !site.peers.is_empty() {
        format!("\n{}", site.address)
    } else {
        String::new()
    };
    let mut hosts = format!("127.0.0.1 localhost{own} {host_name}\n::1 localhost ip6-localhost\n");
    hosts.extend(
        site.names
            .iter()
            .map(|(name, address)| format!("{address} {name}\n")),
    );
    let resolver = format!("nameserver {}\n", uplink.name_server());
    let mut files = vec![("/etc/hosts", hosts), ("/etc/resolv.conf", resolver)];
    match &blueprint.spec.image {
        None => {
            let name = if uid == 0 { "root" } else { "user" };
            let nobody = "nobody:x:65534:65534::/:/bin/false";
            let users = format!("{name}:x:{uid}:{gid}::{HOME}:/bin/sh\n{nobody}\n");
            files.push(("/etc/passwd", users));
            files.push(("/etc/group", format!("{name}:x:{gid}:\nnogroup:x:65534:\n")));
        }
        Some(image) => {
            files.push(("/etc/hostname", format!("{host_name}\n")));
            files.push(("/.dockerenv", String::new()));
            // apt checks that it has really become another user, and there is none.
            if powers == Powers::LoneRoot && image.facts.has_apt {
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
