//! A container's place among the others of its trial: its addresses, and the volumes that they share.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use nexus_container::protocol::{HOST_NAME, MAIN_ADDRESS};

#[derive(Clone)]
pub struct Site {
    pub address: Ipv4Addr,
    pub host_name: String,
    /// The addresses of the containers that it is linked to.
    pub peers: Vec<Ipv4Addr>,
    /// What its `/etc/hosts` has beside loopback.
    pub names: Vec<(String, IpAddr)>,
    /// The service whose network it is in, if it has none of its own.
    pub beside: Option<String>,
    pub mounts: Vec<VolumeMount>,
}

impl Default for Site {
    fn default() -> Self {
        Self {
            address: MAIN_ADDRESS,
            host_name: HOST_NAME.to_owned(),
            peers: Vec::new(),
            names: Vec::new(),
            beside: None,
            mounts: Vec::new(),
        }
    }
}

#[derive(Clone)]
pub struct VolumeMount {
    pub source: VolumeSource,
    pub target: PathBuf,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub enum VolumeSource {
    /// A path of the host that no container writes to.
    Original(PathBuf),
    /// One of the trial's volumes by its index, and a path in that.
    Volume(usize, PathBuf),
    /// The same, and while it is empty it is filled with what the image has at its place.
    Seeded(usize),
}

/// What one of a trial's volumes begins as.
#[derive(Clone)]
pub enum Volume {
    /// A folder with this mode.
    Empty(u32),
    /// A copy of this file or folder of the host.
    Copy(PathBuf),
}
