//! The shell's side of a trial's containers: what each one sees, its states, its commands and its
//! files.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod allotment;
mod blueprint;
mod capacity;
mod cgroup;
pub mod changes;
pub mod checks;
pub mod commands;
mod connection;
mod container;
mod copy;
mod description;
pub mod disk;
mod environment;
pub mod files;
mod filling;
mod folders;
mod hand_back;
mod host_plan;
mod in_place;
mod layout;
mod listener;
mod namespaces;
pub mod network;
mod observed;
pub mod program_files;
mod services;
mod site;
pub mod snapshot;
mod spec;
mod support;
mod system;
pub mod users;
mod variables;
mod view;
mod workspace;

pub use self::capacity::{Capacity, Reservation};
pub use self::changes::Audience;
pub use self::commands::{MAX_ARGUMENT_BYTES, StartedCommand, output_pipe};
pub use self::connection::Init;
pub use self::container::Container;
pub use self::copy::is_excluded;
pub use self::description::describe;
pub use self::environment::{
    Environment, MAIN_SERVICE, Sidecars, copy_between, shares_host_network,
};
pub use self::layout::clash_with_program;
pub use self::observed::Observed;
pub use self::site::{Site, Volume, VolumeMount, VolumeSource};
pub use self::spec::{Actor, ContainerSpec, Isolation};
pub use self::system::is_system_path;
pub use self::view::{HostView, Opened, Root, open_granted};
pub use self::workspace::Workspace;
