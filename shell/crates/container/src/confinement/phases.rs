//! Under namespaces, lets commands run as another user, and checks run out of the agent's reach.
//!
//! Checks share the agent's files, processes and network, but have mounts of their own. The one
//! way into those is through a check's process in `/proc`, which the kernel opens only to whoever
//! could trace it. So checks hold a capability that the agent lacks; and since a check may drop
//! that, the agent also sits in a Landlock domain, out of which nothing can trace.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::mount::{self, MountAttrFlags as Attributes, UnmountFlags};
use rustix::thread::UnshareFlags;

use super::landlock;
use super::mount_calls::{attach, new_mount};
use super::pins::pin;
use super::rights::restrict_thread;
use super::seccomp::Sockets;
use crate::confined::PhaseStart;
use crate::protocol::{Descriptor, Layout, Phase, User};
use crate::restricted_thread::RestrictedThread;

pub struct PhaseThreads {
    sockets: Sockets,
    /// The size of each private folder.
    folder_bytes: u64,
    program_places: Vec<PathBuf>,
    /// The agents' threads, kept so that an agent can look into the processes of its earlier steps.
    of_agents: Vec<(User, RestrictedThread)>,
}

impl PhaseThreads {
    pub fn new(sockets: Sockets, layout: &Layout) -> Self {
        Self {
            sockets,
            folder_bytes: layout.writes.private_bytes,
            program_places: layout.program_places.clone(),
            of_agents: Vec::new(),
        }
    }

    pub fn begin(&mut self, phase: &Phase) -> Result<PhaseStart> {
        if phase.is_checking {
            return self.for_checks(phase);
        }
        Ok(PhaseStart {
            thread: self.for_agent(&phase.user)?,
            folders: Vec::new(),
        })
    }

    pub fn for_agent(&mut self, user: &User) -> Result<RestrictedThread> {
        if let Some((_, thread)) = self.of_agents.iter().find(|(known, _)| known == user) {
            return Ok(thread.clone());
        }
        let (thread, own_user) = (RestrictedThread::spawn()?, user.clone());
        let sockets = self.sockets;
        thread.run(move || {
            landlock::enter_open_domain();
            restrict_thread(&own_user, sockets, false)
        })??;
        self.of_agents.push((user.clone(), thread.clone()));
        Ok(thread)
    }

    fn for_checks(&self, Phase { user, private, .. }: &Phase) -> Result<PhaseStart> {
        // Otherwise the agent could put a folder of its own in the checks' view.
        for folder in private {
            pin(folder).with_context(|| format!("cannot mount {}", folder.display()))?;
        }
        let (thread, user, private) = (RestrictedThread::spawn()?, user.clone(), private.clone());
        let (sockets, bytes, unseen) =
            (self.sockets, self.folder_bytes, self.program_places.clone());
        let folders = thread.run(move || {
            let folders = mount_privately(&private, &user, bytes)?;
            // No snapshot holds these, and no search for tampering looks at them.
            for place in unseen {
                mount::unmount(place, UnmountFlags::DETACH)?;
            }
            restrict_thread(&user, sockets, true).map(|()| folders)
        })??;
        Ok(PhaseStart { thread, folders })
    }
}

fn mount_privately(
    folders: &[PathBuf],
    user: &User,
    bytes: u64,
) -> io::Result<Vec<(Descriptor, OwnedFd)>> {
    // SAFETY: the descriptors stay shared with the other threads, which is all that the call's
    // contract asks.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS)? };
    let [size, uid, gid] = [bytes, user.uid.into(), user.gid.into()].map(|it| it.to_string());
    let options = [
        ("size", &*size),
        ("uid", &uid),
        ("gid", &gid),
        ("mode", "777"),
    ];
    let mount = |folder: &PathBuf| {
        let disk = new_mount("tmpfs", &options, Attributes::MOUNT_ATTR_NODEV)?;
        attach(&disk, folder)?;
        let opened = fs::File::open(folder)?;
        Ok((Descriptor::Private(folder.clone()), opened.into()))
    };
    folders.iter().map(mount).collect()
}
