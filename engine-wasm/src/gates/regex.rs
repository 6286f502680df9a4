//! A regular expression from a config, which the patterns component runs.

use std::rc::Rc;

use crate::host::{Host, RegexId};
use crate::plugin::{Boot, Invalid};

pub struct Regex(Rc<dyn Host>, RegexId);

impl Regex {
    pub fn new(boot: &Boot, key: &str, source: &str) -> Result<Self, Invalid> {
        let compiled = boot
            .host
            .compile_regex(source)
            .map_err(|cause| Invalid::new(key, cause))?;
        Ok(Self(Rc::clone(boot.host), compiled))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(self.1, text)
    }

    /// The start and end of each match.
    pub fn find_all(&self, text: &str) -> impl Iterator<Item = (usize, usize)> + use<> {
        self.0
            .find_all(self.1, text)
            .into_iter()
            .map(|(start, end)| (start as usize, end as usize))
    }
}
