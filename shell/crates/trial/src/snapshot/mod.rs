//! What an agent left in a trial's containers, taken before the tests. Processes are no part of it.

mod recorded_tests;
mod scene;
pub mod stored;
mod taken;

pub use self::scene::{Paths, Scene, with_folders};
pub use self::taken::{Snapshot, explain};
