//! From a config to a session: which plugins exist, and how the active ones are put together.

mod assembly;
mod boot;
mod dynvars;
mod human;
mod io_test;
mod memory;
#[cfg(test)]
mod reference;
mod registry;

pub use assembly::boot;
pub use boot::{Boot, Invalid};
pub use human::{Choice, Human, Mode, Question};

/// A plugin is its typed settings, and what they add to the session.
pub trait Plugin: serde::de::DeserializeOwned {
    fn install(self, boot: &mut Boot) -> Result<(), Invalid>;
}
