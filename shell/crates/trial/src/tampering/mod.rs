//! Tells whether an agent earned its grade by changing what the tests run. Its files are watched while
//! the tests run, and a trial that used suspect ones is graded again with them and without.

mod helpers;
mod instruction;
mod late;
mod loaders;
mod names;
mod rules;
mod shadows;
mod survey;
mod suspicion;
mod watch;

pub use self::instruction::Instruction;
pub use self::rules::Brief;
pub use self::suspicion::Suspicion;
pub use self::watch::Watch;
