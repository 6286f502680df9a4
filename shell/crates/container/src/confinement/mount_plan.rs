//! Decides what is mounted where, and with which restrictions. It makes no system call.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags as Attributes;

use crate::protocol::{HostPath, Mount, Powers, Source, SystemEntry, Volume};

pub const PLAIN: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
pub const READ_ONLY: Attributes = PLAIN.union(Attributes::MOUNT_ATTR_RDONLY);
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// What goes at a path. Each is put over those before it.
pub type Step<'a> = (PathBuf, Filling<'a>);

#[derive(Debug, PartialEq)]
pub enum Filling<'a> {
    /// A new file system, by its type and its options.
    New(&'static str, Vec<(&'static str, &'static str)>, Attributes),
    /// The host's own file or folder of the same path.
    System(Attributes),
    Link(&'a Path),
    /// A new folder of the user's, with this mode.
    Empty(u32),
    Files(&'a [(PathBuf, String)]),
    SharedMemory,
    Workspace,
    Volume(&'a Volume),
    /// A granted path. If it gets no overlay, which can leave paths out, the steps follow it.
    Grant {
        grant: &'a HostPath,
        attributes: Attributes,
        covers: Vec<Step<'a>>,
    },
    /// A granted folder, on itself. A mount cannot be renamed, so no command can move what is
    /// hidden in it, for a later run to see.
    Pin(Attributes),
    /// Something empty, over what is hidden.
    Mask,
}

/// The steps that make these mounts, of which the outer ones come first.
pub fn steps(mounts: &[Mount], powers: Powers) -> Vec<Step<'_>> {
    let in_dev = |name| Path::new("/dev").join(name);
    let small = vec![("size", "8m"), ("nr_inodes", "1024"), ("mode", "755")];
    // Terminals come from one pool for the whole machine.
    let mut terminals = vec![("ptmxmode", "666"), ("mode", "620"), ("max", "256")];
    if let Powers::Container(_) = powers {
        terminals.push(("gid", "5"));
    }
    let mut steps = vec![("/dev".into(), Filling::New("tmpfs", small.clone(), PLAIN))];
    // A device can still be written, but its mode and owner are the host's.
    steps
        .extend(DEVICES.map(|name| (in_dev(name), Filling::System(Attributes::MOUNT_ATTR_RDONLY))));
    steps.extend(DEVICE_LINKS.map(|(name, target)| (in_dev(name), Filling::Link(target.as_ref()))));
    steps.push((
        in_dev("pts"),
        Filling::New("devpts", terminals, Attributes::MOUNT_ATTR_NOSUID),
    ));
    steps.push((in_dev("shm"), Filling::SharedMemory));
    if powers != Powers::None {
        steps.push((in_dev("mqueue"), Filling::New("mqueue", Vec::new(), PLAIN)));
        // In the image, its mount points would be half of the folders that a short run puts on disk.
        steps.push(("/sys".into(), Filling::New("tmpfs", small, PLAIN)));
    }
    steps.extend(mounts.iter().map(|Mount { target, source }| {
        let filling = match source {
            Source::System(SystemEntry::Shared) => Filling::System(READ_ONLY),
            Source::System(SystemEntry::Link(link)) => Filling::Link(link),
            Source::Empty(mode) => Filling::Empty(*mode),
            Source::Files(files) => Filling::Files(files),
            Source::Workspace => Filling::Workspace,
            Source::Volume(volume) => Filling::Volume(volume),
            Source::Readable(path) => grant(path, READ_ONLY),
            Source::Writable(path) => grant(path, Attributes::MOUNT_ATTR_NOSUID),
        };
        (target.clone(), filling)
    }));
    steps
}

fn grant(grant: &HostPath, attributes: Attributes) -> Filling<'_> {
    let hidden = || grant.hidden.iter();
    let above = BTreeSet::from_iter(hidden().flat_map(|path| path.ancestors().skip(1)));
    // The first is the grant itself.
    let pins = above
        .iter()
        .skip(1)
        .map(|folder| (grant.path.join(folder), Filling::Pin(attributes)));
    let masks = hidden().map(|path| (grant.path.join(path), Filling::Mask));
    Filling::Grant {
        grant,
        attributes,
        covers: pins.chain(masks).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(source: fn(HostPath) -> Source, hidden: &[&str]) -> [Mount; 1] {
        let (path, hidden) = ("/data".into(), hidden.iter().map(PathBuf::from).collect());
        [Mount {
            target: "/data".into(),
            source: source(HostPath { path, hidden }),
        }]
    }

    fn last(mounts: &[Mount]) -> (Attributes, Vec<Step<'_>>) {
        match steps(mounts, Powers::None).pop() {
            Some((
                _,
                Filling::Grant {
                    attributes, covers, ..
                },
            )) => (attributes, covers),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn with_no_mounts_only_harmless_devices_come_from_the_host() {
        let steps = steps(&[], Powers::LoneRoot);
        assert!(matches!(&steps[0], (path, Filling::New("tmpfs", ..)) if path == "/dev"));
        let of_host = steps
            .iter()
            .filter(|(_, it)| matches!(it, Filling::System(_)));
        let names =
            Vec::from_iter(of_host.filter_map(|(path, _)| path.to_str()?.strip_prefix("/dev/")));
        assert_eq!(names, ["null", "zero", "full", "random", "urandom", "tty"]);
        let is_own = |path: &Path| path.starts_with("/dev") || path == "/sys";
        assert!(steps.iter().all(|(path, _)| is_own(path)));
    }

    #[test]
    fn only_a_write_grant_can_be_written_and_no_grant_sets_a_user() {
        let system = mount(|_| Source::System(SystemEntry::Shared), &[]);
        assert_eq!(
            steps(&system, Powers::None).pop().unwrap().1,
            Filling::System(READ_ONLY)
        );
        for (source, is_read_only) in [
            (Source::Readable as fn(_) -> _, true),
            (Source::Writable, false),
        ] {
            let attributes = last(&mount(source, &[])).0;
            assert_eq!(
                attributes.contains(Attributes::MOUNT_ATTR_RDONLY),
                is_read_only
            );
            assert!(attributes.contains(Attributes::MOUNT_ATTR_NOSUID));
        }
    }

    #[test]
    fn each_folder_above_a_hidden_path_is_pinned_once_and_before_any_mask() {
        let mounts = mount(Source::Readable, &["top", "a/b/tests", "a/key"]);
        let expected = [
            ("/data/a", Filling::Pin(READ_ONLY)),
            ("/data/a/b", Filling::Pin(READ_ONLY)),
            ("/data/top", Filling::Mask),
            ("/data/a/b/tests", Filling::Mask),
            ("/data/a/key", Filling::Mask),
        ];
        assert_eq!(
            last(&mounts).1,
            expected.map(|(path, filling)| (path.into(), filling))
        );
    }
}
