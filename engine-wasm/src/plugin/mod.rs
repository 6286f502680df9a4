//! What a plugin is, and what it can use while it installs itself.

mod boot;
mod model_access;
mod prerequisites;

pub use boot::{Boot, Invalid};
pub use model_access::{ModelAccess, OneShotCall, Report, SubagentSpec};
pub use prerequisites::{Prerequisites, Required, Waived};

/// A plugin is its typed settings, and what they add to the session.
pub trait Plugin: serde::de::DeserializeOwned {
    /// The part of the session that plugins of this kind add to, such as its gates or its tools.
    type Part;
    /// The ids of the plugins that are installed before it, whether or not the config lists them.
    const REQUIRES: &[&str] = &[];

    fn install(self, boot: &mut Boot, part: &mut Self::Part) -> Result<(), Invalid>;
}
