//! Harbor's task format, in which Terminal-Bench and many other benchmarks ship.

mod container;
mod layout;
mod machine;
mod manifest;
mod soundness;
mod step;
mod task;
mod trial;

pub use self::container::{Shortfall, TaskHost};
pub use self::layout::{PARTS, TASK_FILE, is_of_solution};
pub use self::machine::ImageSource;
pub use self::soundness::Soundness;
pub use self::task::{HarborTask, about};
pub use self::trial::{Worker, spec};
