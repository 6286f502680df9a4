//! `assertions.yaml`: its kinds, and what applying one gives.

mod answer;
mod assertion;
mod budgets;
mod command;
mod events;
mod file;
mod list;
mod number;
mod result;
mod schema;
mod tools;
mod written;

pub use self::assertion::Evidence;
pub use self::budgets::{LatencyFigures, TokenFigures};
pub use self::file::parse_as_written;
pub use self::list::Assertions;
pub use self::result::AssertionResult;
pub use self::written::Meaning;
