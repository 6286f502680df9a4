//! Model calls: which model a role means, how each vendor spells a request, and what to do when
//! one fails.

#[macro_use]
mod catalog;

mod anthropic;
mod canned;
mod dialect;
mod fault;
mod gemini;
mod models;
mod openai;
mod pricing;
mod provider;
mod retry;
mod roles;

pub use anthropic::Anthropic;
pub use canned::CannedReplies;
pub use catalog::{Catalog, Fallback};
pub use gemini::Gemini;
pub use models::{Answered, Models};
pub use openai::OpenAi;
pub use pricing::{Price, Prices, price_of};
#[cfg(test)]
pub use roles::Role;
pub use roles::Roles;
