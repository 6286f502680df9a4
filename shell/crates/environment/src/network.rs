//! Which network a container gets, and the shell's end of it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock};

use nexus_container::confinement;
use nexus_container::protocol::{Descriptor, Network, TUN_DEVICE, Uplink};
use nexus_grants::{Grants, Hosts};
use nexus_net::Egress;
use nexus_record::connections::{Connection, Phase};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use crate::spec::ContainerSpec;

/// The error says why this machine gives none.
pub fn tun_device() -> Result<(), String> {
    static FOUND: LazyLock<Result<(), String>> = LazyLock::new(|| {
        let opened = File::options().read(true).write(true).open(TUN_DEVICE);
        opened
            .map(drop)
            .map_err(|error| format!("cannot open {TUN_DEVICE}: {error}"))
    });
    FOUND.clone()
}

/// The network that it has under namespaces.
pub(crate) fn plan(spec: &ContainerSpec, grants: &Grants) -> Network {
    let is_granted = grants.has_some_network() && !spec.is_offline;
    let wants_tun = is_granted || spec.is_task && !spec.is_offline;
    let uplink = if wants_tun && tun_device().is_ok() {
        Uplink::Tun
    } else {
        Uplink::Tap
    };
    let reaches_loopback = loopback_names(grants, &Hosts::AllGranted)
        .iter()
        .any(|it| it.1);
    let has_proxy = is_granted && (uplink == Uplink::Tap || reaches_loopback);
    Network {
        uplink,
        has_proxy,
        address: spec.site.address,
        has_peers: !spec.site.peers.is_empty(),
    }
}

/// The names of loopback, each with whether a grant makes it mean the host's.
pub(crate) fn loopback_names(grants: &Grants, hosts: &Hosts) -> [(&'static str, bool); 3] {
    let all = || grants.command_hosts.iter();
    let holds = |address| all().any(|it| it.holds(address)) && hosts.admits_address(address);
    let names = |name| all().any(|it| it.names(name)) && hosts.admits_name(name);
    [
        ("localhost", names("localhost")),
        ("127.0.0.1", holds(Ipv4Addr::LOCALHOST.into())),
        ("::1", holds(Ipv6Addr::LOCALHOST.into())),
    ]
}

/// An address of loopback that no grant makes the host's.
pub(crate) const SPARE_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// The way out of a running container.
pub(crate) struct Exit {
    egress: Egress,
    /// No phase lets it reach anything.
    is_offline: bool,
    /// With no tun device: the init process, and how often its network had lacked a route.
    unrouted: Option<(Pid, u64)>,
}

impl Exit {
    pub fn open(
        spec: &ContainerSpec,
        init: Pid,
        descriptors: &mut BTreeMap<Descriptor, OwnedFd>,
        grants: &Arc<Grants>,
        hosts: Hosts,
    ) -> io::Result<Self> {
        let (uplink, is_offline) = (plan(spec, grants).uplink, spec.is_offline);
        let hosts = if is_offline { Hosts::NONE } else { hosts };
        Ok(Self {
            is_offline,
            egress: Egress::start(descriptors, Arc::clone(grants), hosts, max_flows)?,
            unrouted: (uplink == Uplink::Tap).then_some((init, 0)),
        })
    }

    pub fn narrow_to(&self, hosts: &Hosts) {
        if !self.is_offline {
            self.egress.narrow_to(hosts.clone());
        }
    }

    pub fn take_connections(&mut self, phase: Phase) -> Vec<Connection> {
        if let Some((init, before)) = &mut self.unrouted
            && let Some(now) = count_unrouted(*init)
        {
            self.egress
                .note_unrouted(now.saturating_sub(std::mem::replace(before, now)));
        }
        self.egress.take_connections(phase)
    }
}

fn count_unrouted(init: Pid) -> Option<u64> {
    let counters = fs::read_to_string(format!("/proc/{init}/net/snmp")).ok()?;
    let mut rows = counters.lines().map(str::split_whitespace);
    let (_, count) = rows
        .next()?
        .zip(rows.next()?)
        .find(|(name, _)| *name == "OutNoRoutes")?;
    count.parse().ok()
}

/// A flow takes two of the shell's descriptors, and no container may use up what the others need.
pub fn max_flows() -> usize {
    const SHARE: u64 = 16;
    static MAX: LazyLock<u64> = LazyLock::new(|| {
        let maximum = confinement::inherited_descriptors().maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / SHARE
    });
    (*MAX).clamp(2, 1024) as usize
}
