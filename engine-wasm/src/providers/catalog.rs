//! The providers that a config activates.

use super::provider::Provider;
use crate::plugin::{Boot, Invalid, Plugin};

#[derive(Default)]
pub struct Catalog {
    pub(super) providers: Vec<Provider>,
    pub(super) fallback: bool,
}

settings! {
    /// Tries the next model of a role's chain when one fails for good.
    pub struct Fallback {}
}

impl Plugin for Fallback {
    type Part = Catalog;

    fn install(self, _: &mut Boot, catalog: &mut Catalog) -> Result<(), Invalid> {
        catalog.fallback = true;
        Ok(())
    }
}
