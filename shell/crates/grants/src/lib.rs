//! What the operator allows, and what stays hidden inside it. Nothing here acts: the other crates
//! ask, and the default allows nothing.

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod command_hosts;
mod hidden;
mod model_name;
mod operator;
mod path;
mod servers;
mod trusted;

pub use self::command_hosts::{HostGrant, Hosts, is_public};
pub use self::hidden::{HiddenPaths, SNAPSHOTS_FOLDER};
pub use self::model_name::{ModelName, Provider};
pub use self::operator::{Grants, KEY_VARIABLES};
pub use self::path::Granted;
pub use self::servers::NetGrant;
pub use self::trusted::Trusted;
