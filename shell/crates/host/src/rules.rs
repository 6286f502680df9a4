//! The rules of the interface, which the engine is not trusted to keep.

use nexus_base::{Cause, Failure};

/// The engine broke a rule of the interface.
pub fn broken_rule(what: &str) -> Failure {
    Failure::new(Cause::Internal, format!("the engine {what}"))
}
