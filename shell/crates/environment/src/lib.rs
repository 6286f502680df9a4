//! The shell's side of a trial's containers: what each one sees, its states, its commands and its
//! files.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod blueprint;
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
mod host_plan;
mod layout;
mod namespaces;
mod spec;
mod support;
mod system;
mod variables;
mod view;
mod workspace;

pub use self::blueprint::image_owners;
pub use self::changes::Audience;
pub use self::commands::{MAX_ARGUMENT_BYTES, StartedCommand, output_pipe};
pub use self::connection::Init;
pub use self::container::Container;
pub use self::description::describe;
pub use self::environment::{Environment, copy_between, open_to_all};
pub use self::spec::{Actor, ContainerSpec, Isolation, NetworkUse};
pub use self::view::{HostView, Opened, Root, open_granted};
pub use self::workspace::Workspace;
