//! A conversation with a model, in no vendor's format.

mod history;
mod message;
mod prompt;

pub use history::History;
pub use message::{Message, Native, Reply, ToolOutcome};
pub use prompt::{Prompt, ToolChoice, ToolSpec};
