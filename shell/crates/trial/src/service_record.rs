//! What became of a service that is not the agent's.

use serde::{Deserialize, Serialize};

const QUOTED_LOG_BYTES: usize = 600;

#[derive(Serialize, Deserialize)]
pub struct ServiceRecord {
    pub name: String,
    /// How it ended, if it did and was not meant to.
    pub death: Option<String>,
    pub log: String,
}

impl ServiceRecord {
    pub fn remark(&self) -> Option<String> {
        let death = self.death.as_ref()?;
        Some(format!(
            "the service {} {death}{}",
            self.name,
            quoted(&self.log)
        ))
    }
}

/// The end of a log, as a clause.
pub fn quoted(log: &str) -> String {
    match tail(log.trim_end(), QUOTED_LOG_BYTES) {
        "" => String::new(),
        end => format!(" (its log ends {end:?})"),
    }
}

pub fn tail(log: &str, bytes: usize) -> &str {
    &log[log.ceil_char_boundary(log.len().saturating_sub(bytes))..]
}
