//! YAML that may be built to exhaust its reader, with aliases or with nesting.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nexus_contract::json::{decode_surrogates, from_python};
use serde::Deserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use crate::deadline::Deadline;
use crate::text::over;

/// How much larger than its text a document may be, once its aliases are expanded.
const MAX_GROWTH_BYTES: usize = 32 << 20;
const BYTES_PER_NODE: usize = 64;
/// The parser takes time in the square of the nesting, which a text this short cannot make felt.
const HARMLESS_BYTES: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Parses a file of a case. `path` is for the message. An agent's config never comes through here.
pub fn parse_yaml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    let parse = || {
        let is_json =
            || text.trim_start().starts_with('{') && from_python::<de::IgnoredAny>(text).is_ok();
        if (text.len() > HARMLESS_BYTES || text.contains('*')) && !is_json() {
            check_size(decode_surrogates(text).into_owned())?;
        }
        anyhow::Ok(nexus_contract::yaml::read(text, |text| {
            serde_yaml::from_str(text)
        })?)
    };
    parse().with_context(|| path.display().to_string())
}

fn check_size(text: String) -> Result<()> {
    let checked = Deadline::after(TIMEOUT).race(move || {
        let mut room = text.len() + MAX_GROWTH_BYTES;
        SizeCheck(&mut room).deserialize(serde_yaml::Deserializer::from_str(&text))
    });
    Ok(checked
        .ok()
        .context("it was not parsed within 10 s; it may be nested too deeply")??)
}

/// Holds the bytes that are left.
struct SizeCheck<'a>(&'a mut usize);

impl SizeCheck<'_> {
    fn add<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        let too_large = || E::custom(format!("aliases expand it by {}", over(MAX_GROWTH_BYTES)));
        *self.0 = self
            .0
            .checked_sub(bytes + BYTES_PER_NODE)
            .ok_or_else(too_large)?;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for SizeCheck<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<(), D::Error> {
        node.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty)?))*) => {
        $(fn $method<E: de::Error>(mut self $(, _: $type)?) -> Result<(), E> {
            self.add(0)
        })*
    };
}

impl<'de> Visitor<'de> for SizeCheck<'_> {
    type Value = ();

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("any value")
    }

    scalars! {
        visit_unit() visit_none() visit_bool(bool) visit_f64(f64)
        visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128)
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(SizeCheck(self.0))?.is_some() {}
        self.add(0)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_key_seed(SizeCheck(self.0))?.is_some() {
            entries.next_value_seed(SizeCheck(self.0))?;
        }
        self.add(0)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        let ((), value) = tagged.variant_seed(SizeCheck(self.0))?;
        value.newtype_variant_seed(self)
    }
}
