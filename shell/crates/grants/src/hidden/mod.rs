//! What stays out of a workspace or a grant that holds it: tests, recordings, reports and the like.
//! To name such a thing itself is to show it on purpose.

mod history;
mod outputs;
mod set;

pub use self::outputs::SNAPSHOTS_FOLDER;
pub use self::set::HiddenPaths;
