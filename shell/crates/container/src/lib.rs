//! All the code that runs inside a container, and the protocol that the shell speaks to it.
//!
//! It uses no other crate of this project, so it can be audited alone. The shell sends a
//! [`protocol::Plan`], the init process confines itself by it, and every command inherits that.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod any_path;
pub mod channel;
mod confined;
#[cfg_attr(not(target_os = "linux"), path = "unconfinable.rs")]
pub mod confinement;
mod disk;
mod folders;
pub mod init;
pub mod orphans;
mod processes;
pub mod protocol;
mod quotas;
mod restricted_thread;

pub use self::folders::open_folder;
pub use self::quotas::{Quota, Quotas};
