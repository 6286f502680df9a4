//! A conversation with a model, in no vendor's format.

pub mod excerpt;
mod folding;
mod history;
pub mod media;
mod message;
mod outcome;
mod prompt;

pub use folding::{Keep, Progress};
pub use history::History;
pub use message::{Message, Native, Reply};
pub use outcome::ToolOutcome;
pub use prompt::{Prompt, Route, ToolChoice, ToolSpec};
