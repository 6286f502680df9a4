//! Grades what an agent has left: by assertions, or by a script that leaves a reward.

pub mod assertions;
pub mod script;
