//! Harbor's task format, in which Terminal-Bench and many other benchmarks ship.

mod compose;
mod container;
mod definition;
mod layout;
mod machine;
mod manifest;
mod program;
mod soundness;
mod step;
mod task;
mod trial;

pub use self::container::{Shortfall, TaskHost};
pub use self::definition::ImageSource;
pub use self::layout::{TASK_FILE, is_of_solution};
pub use self::soundness::Soundness;
pub use self::task::{HarborTask, about, parts};
pub use self::trial::{Lacks, Worker, spec};
