//! A folder with `suite.yaml`, which is one case for each row of a dataset.

mod dataset;
mod file;
mod folder;
mod quoting;
mod row;
mod template;

pub use self::file::{SUITE_FILE, TESTS_KEY, WORKSPACE_KEY};
pub use self::folder::Suite;
pub use self::row::{Row, file_name};
