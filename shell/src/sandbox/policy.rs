//! What the operator allows. The default allows nothing.

use std::path::PathBuf;

use super::NetGrant;
use super::http::usual_key_variables;
use crate::env::variable;
use crate::limits::Limits;

#[derive(Default)]
pub struct Policy {
    pub allow_all: bool,
    /// Absolute, with links resolved, as are the `write` paths.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub net: Vec<NetGrant>,
    pub key_variables: Vec<String>,
    pub command_variables: Vec<String>,
    pub command_net: bool,
    pub limits: Limits,
}

impl Policy {
    /// The variables that hold keys.
    pub(super) fn key_names(&self) -> impl Iterator<Item = &str> {
        usual_key_variables().chain(self.key_variables.iter().map(String::as_str))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        self.key_names().filter_map(variable)
    }
}
