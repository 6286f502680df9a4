//! Tells whether an agent earned its grade by changing what the tests run. Its files are watched while
//! the tests run, and a trial that used suspect ones is graded again with them and without.

mod helpers;
mod loaders;
mod rules;
mod suspicion;
mod watch;

pub use self::suspicion::Suspicion;
pub use self::watch::{Scene, Watch};
