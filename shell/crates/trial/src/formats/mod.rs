//! The three ways to ask for a trial. Each is read into a [`TrialSpec`](crate::TrialSpec).

mod case;
pub mod harbor;
pub mod request;

pub use self::case::{CaseFiles, Places};
