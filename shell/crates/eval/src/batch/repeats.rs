//! Counts a batch's identical requests, such as its epochs, so that each has a recording of its own.

use std::collections::HashMap;

use nexus_base::fingerprint;
use nexus_contract::json;
use nexus_trial::Repeat;
use serde_json::Value;

#[derive(Default)]
pub struct Repeats {
    so_far: HashMap<String, usize>,
    /// How often each request comes, from an earlier pass over the input.
    totals: Option<HashMap<String, usize>>,
}

impl Repeats {
    /// A counter for another pass, which knows the totals.
    pub fn again(self) -> Self {
        Self {
            so_far: HashMap::new(),
            totals: Some(self.so_far),
        }
    }

    pub fn count(&mut self, request: &[u8]) -> Repeat {
        // Spacing and the order of the fields make no other request.
        let mut fields: Value =
            json::from_python(&String::from_utf8_lossy(request)).unwrap_or_default();
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            fields.sort_keys();
        }
        let key = fingerprint::<12>(&fields.to_string());
        let total = self
            .totals
            .as_ref()
            .and_then(|totals| totals.get(&key).copied());
        let number = self.so_far.entry(key).or_default();
        *number += 1;
        Repeat {
            number: *number,
            total,
        }
    }
}
