//! `assertions.yaml`: its kinds, and what applying one gives.

mod answer;
mod assertion;
mod budgets;
mod events;
mod file;
mod list;
mod result;
mod schema;
mod tools;
mod written;

pub use self::assertion::Evidence;
pub use self::budgets::{LatencyFigures, TokenFigures};
pub use self::list::Assertions;
pub use self::result::AssertionResult;
