//! Model calls: which model a role means, how each vendor spells a request, and what to do when
//! one fails.

#[macro_use]
mod provider;

mod anthropic;
mod chat;
mod fault;
mod gemini;
mod models;
mod openai;
mod pricing;
mod retry;
mod roles;

pub use anthropic::Anthropic;
pub use chat::{Message, Outcome, Prompt, Said, ToolChoice};
pub use gemini::Gemini;
pub use models::{Catalog, Fallback, Models};
pub use openai::OpenAi;
pub use pricing::{Price, Prices, price_of};
#[cfg(test)]
pub use roles::Role;
pub use roles::Roles;
