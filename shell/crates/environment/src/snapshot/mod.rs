//! What a container holds that its image or its workspace did not: listed, packed as an OCI layer, put
//! into another container, and watched while the tests run.

mod attributes;
mod files;
mod inventory;
mod layer;
mod links;
mod pack;
mod restore;
mod usage;

pub use self::files::Files;
pub use self::inventory::{Change, Inventory};
pub use self::layer::{Layer, MAX_ENTRIES};
pub use self::pack::{PackError, blank_header};
pub use self::usage::Marks;
