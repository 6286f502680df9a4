//! What an agent left in a trial's containers, taken before the tests. Processes are no part of it.

mod recorded_tests;
pub mod stored;
mod taken;

pub use self::taken::{Snapshot, explain, inventory_of, pack};
