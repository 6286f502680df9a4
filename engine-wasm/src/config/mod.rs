//! Go Nexus's config format: YAML text in, typed settings and located problems out.

#[macro_use]
mod declare;

mod redact;
mod sections;
mod typed;
mod values;
mod yaml;

pub use nexus_contract::text::suggestion;
pub use redact::{inline_keys, normal_form, without_keys};
pub use sections::Config;
pub use typed::{Findings, read};
pub use values::{Count, Open, Span, Strings};
pub use yaml::parse;
