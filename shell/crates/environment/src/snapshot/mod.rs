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
pub use self::inventory::Inventory;
pub use self::layer::{Layer, can_hold};
pub use self::pack::{PackError, Packing, blank_header};
pub use self::usage::Marks;
