//! Harbor's task format, in which Terminal-Bench and many other benchmarks ship.

mod compose;
mod container;
mod definition;
pub mod downloads;
mod layout;
pub mod leaks;
mod machine;
mod manifest;
mod program;
mod soundness;
mod step;
mod task;
mod trial;

pub use self::container::{Shortfall, TaskHost};
pub use self::definition::ImageSource;
pub use self::layout::{TASK_FILE, bears_on_trial, is_of_tests};
pub use self::soundness::Soundness;
pub use self::step::TaskStep;
pub use self::task::{HarborTask, about, parts};
pub use self::trial::{Lacks, Worker, spec};
