//! Model calls: which model a role means, how each API spells a request, and what to do when one
//! fails. Where a request goes, and with what credentials, is the shell's to decide.

mod advice;
mod apis;
mod call;
mod canned;
mod catalog;
mod cause;
mod completion;
mod effort;
mod families;
mod fault;
mod fixups;
mod models;
mod plugins;
mod pricing;
mod provider;
mod refused_media;
mod reply_limit;
mod retry;
mod roles;
mod rules;
mod stop;
mod tools;

pub use call::Answered;
pub use canned::CannedReplies;
pub use catalog::{Catalog, Fallback};
pub use cause::deciding_cause;
pub use models::Models;
pub use plugins::{Anthropic, Gemini, OpenAi};
pub use pricing::{Prices, price_of};
#[cfg(test)]
pub use roles::Role;
pub use roles::{Requested, Roles, Target};
pub use rules::{STRICTEST, short_hash};
