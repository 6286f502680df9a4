//! The providers that a config activates.

use super::provider::Provider;
use crate::plugin::{Boot, Invalid, Plugin};

#[derive(Default)]
pub struct Catalog {
    pub(super) providers: Vec<Provider>,
    pub(super) fallback: bool,
}

impl Catalog {
    pub fn ask_for_schema(&mut self, schema: &str) {
        for provider in &mut self.providers {
            provider.options.reply_schema = serde_json::from_str(schema).ok();
        }
    }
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
